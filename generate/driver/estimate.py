"""What a run would ask of its models, worked out without starting anything."""

import contextlib
from pathlib import Path

from ...prompts import load_templates
from ...schemas import Frozen
from ..authors.model.replies import CHARS_PER_TOKEN
from .choose import choose_problems
from .indexed_log import LogIndex
from .progress import Listener
from .settings import Settings, continued

# Assumptions, in tokens. A reasoning model's replies are several times longer.
KERNEL_TOKENS = 2500
IDEA_TOKENS = 150
FACTS_TOKENS = 500
HISTORY_TOKENS = 1000
SHORT_PROMPT_TOKENS = 200
FAILING_SHARE = 0.5


class Estimate(Frozen):
    """For the whole run, if no search stops early."""

    problems: int
    searches: int
    candidates: int
    requests: int
    """If half of all candidates need a repair."""
    most_requests: int
    """If all of them do."""
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    """Null without prices."""


def dry_run(out: str | Path, settings: Settings | None = None, *, listener: Listener | None = None) -> Estimate:
    settings, say = settings or Settings(), (listener or Listener()).say
    if Path(out, "log").is_dir():
        with contextlib.closing(LogIndex(Path(out))) as run:
            settings = continued(settings, run.binding_commands(), say)
    problems = choose_problems(settings, Path(out), say)
    templates = load_templates(settings.prompts)
    stable = sum(len(each.code) for each in problems) / len(problems) / CHARS_PER_TOKEN
    if guided := settings.style == "guided":
        parts = ["system", "hardware", settings.backend or "cuda", *["tuning"] * bool(settings.sweep)]
        system = sum(len(templates[f"{name}.jinja"]) for name in parts)
        stable += FACTS_TOKENS + system / CHARS_PER_TOKEN
    else:
        stable += SHORT_PROMPT_TOKENS
    examples = guided * KERNEL_TOKENS * min(settings.examples, len(problems) - 1 + len(settings.bank))
    # A chat holds every kernel from the translation on, which is half of the rounds on average.
    parent_tokens = KERNEL_TOKENS * ((settings.rounds + 1) / 2 if settings.style == "chat" else 1)

    first_parents = min(settings.beam, settings.translations + len(settings.start))
    parents = first_parents + (settings.rounds - 1) * settings.beam if settings.rounds else 0
    suggested = len(settings.suggest) if settings.rounds else 0
    implemented = (parents * settings.ideas + suggested) * settings.branches
    written, repairs = settings.translations + implemented, settings.repairs if settings.model else 0
    repaired = written * sum(FAILING_SHARE**number for number in range(1, repairs + 1))

    # For one search on each problem: the model, and its prompt and completion tokens.
    spending: list[tuple[str, float, float]] = []
    idea_requests = 0
    for number in range(settings.searches if settings.model else 0):
        model = settings.model[number % len(settings.model)]
        thinker = settings.idea_model or model
        # A guided request gives all of a parent's ideas. Else each has its own, or comes in one reply with its kernel.
        asked = parents if guided else parents * settings.ideas * (thinker != model)
        ideas = parents * settings.ideas * (1 if asked else settings.branches)
        to_write = written * (stable + examples) + implemented * parent_tokens + repaired * (stable + KERNEL_TOKENS)
        to_think = asked * (stable + examples + parent_tokens + guided * HISTORY_TOKENS)
        spending.append((model, to_write, (written + repaired) * KERNEL_TOKENS))
        spending.append((thinker, to_think, ideas * IDEA_TOKENS))
        idea_requests += asked * len(problems)
    costs = [settings.of_model(model).cost(round(asked), round(answered)) for model, asked, answered in spending]
    searches = len(problems) * settings.searches
    asking = searches if settings.model else 0
    return Estimate(
        problems=len(problems),
        searches=searches,
        candidates=round(searches * (written + repaired)),
        requests=idea_requests + round(asking * (written + repaired)),
        most_requests=idea_requests + asking * written * (1 + repairs),
        prompt_tokens=round(len(problems) * sum(asked for _, asked, _ in spending)),
        completion_tokens=round(len(problems) * sum(answered for _, _, answered in spending)),
        cost=None if None in costs else round(len(problems) * sum(filter(None, costs)), 2),
    )
