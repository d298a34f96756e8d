"""An eval: a run in which each model answers each problem several times, with no ideas and no repairs."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from ...prompts import PromptSettings, Renderer, load_templates
from ...schemas import (
    TRANSLATION_IDEA,
    Author,
    Candidate,
    Idea,
    InputError,
    Problem,
    Request,
    Search,
    SearchEnded,
    content_id,
)
from ...schemas.tree import SearchTree
from ...verify import extract_code
from ..cluster.workers import Tools
from ..driver.admit import admit
from ..driver.choose import choose_problems
from ..driver.context import RunContext, hold_run
from ..driver.progress import Listener, report_progress
from ..driver.settings import Settings
from ..driver.stopping import StopSignals
from ..search.together import together
from .samples import read_samples
from .scores import Evaluation, score


def evaluate(
    out: str | Path, settings: Settings, *, listener: Listener | None = None, tools: Tools | None = None
) -> Evaluation:
    """Draws `settings.samples` answers to each problem from each model, or goes on from the log. May raise `Paused`."""
    out, listener, tools = Path(out), listener or Listener(), tools or Tools()
    if not settings.model:
        raise InputError("name the models to score with --model")
    # A reply that the budget cut short would count against the model.
    settings = settings.model_copy(update={"whole_replies": True})
    if "style" not in settings.model_fields_set:
        earlier = read_samples(out).evals if (out / "log").is_dir() else []
        settings = settings.model_copy(update={"style": earlier[-1].settings["style"] if earlier else "short"})
    with StopSignals() as signals:
        templates = load_templates(settings.prompts)
        named = choose_problems(settings, out, listener.say)
        if not settings.split and any(any(Path(source).glob("rl/train-*.parquet")) for source in settings.sources):
            listener.say("This scores the training problems too. For the held-out ones alone, give --split test.")
        done = 0

        async def work(context: RunContext) -> None:
            async def sample(problem: Problem) -> None:
                nonlocal done
                with context.attempt(problem.name):
                    await _sample(context, problem, templates)
                done += 1

            problems = await admit(context, tools, named)
            context.group.create_task(report_progress(listener, context.log.tally, lambda: done / len(problems)))
            await context.each(problems, sample)

        hold_run(out, settings, "eval", work, listener, tools, signals)
    return score(out)


def translation(search: Search, author: Author) -> Idea:
    """The idea under which an author's independent answers are logged."""
    return Idea(
        id=content_id(search.id, author.name),
        search_id=search.id,
        round=0,
        parent_id=None,
        text=TRANSLATION_IDEA,
        category="translation",
        author=author,
    )


async def time_beside_compile(context: RunContext, samples: Iterable[Candidate]) -> None:
    """Measures each distinct right kernel again, since only that times `torch.compile`."""
    log = context.log

    async def recheck(code_id: str) -> list[None]:
        first = log.verdict_on(code_id)
        if first and first.verdict.status == "verified" and (candidate := log.find(Candidate, first.candidate_id)):
            await context.effects.recheck(candidate)
        return []

    if context.settings.recheck and context.settings.compile_baseline:
        await together(map(recheck, {log.code_id(sample) for sample in samples}))


async def _sample(context: RunContext, problem: Problem, templates: dict[str, str]) -> None:
    log, effects, settings = context.log, context.effects, context.settings
    hardware, facts = await effects.qualify(problem)
    if not facts.verifiable:
        context.listener.say(f"{problem.name} is unverifiable, and is left out: {facts.reason}")
        return
    backend = settings.backend or "cpp"
    # Unlike a search's id it has no salt, so that one --seed sends the same seeds in every eval.
    search_id = content_id("eval", problem.id, settings.seed)
    search = await log.keep(
        Search(id=search_id, problem_id=problem.id, hardware=hardware.name, seed=settings.seed, backend=backend)
    )
    asking = PromptSettings(backend, settings.mode, settings.precision, settings.timeout, settings.style)
    renderer = Renderer(templates, asking, problem, facts, hardware)

    async def draw(model: str, number: int) -> list[Candidate]:
        author = Author(kind="model", name=model)
        idea = await effects.keep(translation(search, author))
        # Every sample gets the same prompt. Only the seed differs, which comes from the id.
        messages = renderer.render("translate", SearchTree(), None, idea=idea, branch=0, failed=None)
        slot = content_id(idea.id, number)
        reply = await effects.ask(
            Request(id=slot, search_id=search.id, purpose="translate", model=model, messages=messages)
        )
        candidate = Candidate(
            id=slot,
            search_id=search.id,
            problem_id=problem.id,
            round=0,
            idea_id=idea.id,
            parent_id=None,
            code=extract_code(reply.text),
            author=author,
            request_id=slot,
            sample=number,
        )
        return [(await effects.judge(candidate))[0]]

    places = itertools.product(range(settings.samples), dict.fromkeys(settings.model))
    await time_beside_compile(context, await together(draw(model, number) for number, model in places))
    await log.keep(SearchEnded(search_id=search.id, rounds=0, reason="sampled"))
