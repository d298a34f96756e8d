"""A prompt for each verifiable problem of a source, in the forms that TRL and verl read. No search is needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from ...prompts import PromptSettings, Renderer, load_templates
from ...schemas import Backend, Hardware, InputError, Paused, Problem, Qualification
from ...schemas.problem import EVALUATION_ONLY, license_of
from ..cluster.workers import Tools
from ..driver.admit import admit
from ..driver.choose import choose_problems
from ..driver.context import RunContext, hold_run
from ..driver.progress import Listener
from ..driver.settings import Settings
from ..driver.stopping import StopSignals

Row = dict[str, Any]


@dataclass(frozen=True)
class RlFiles:
    trl: Path
    verl: Path
    rows: int
    unverifiable: int
    """The problems that were left out."""


def write_rl_rows(
    out: str | Path,
    settings: Settings | None = None,
    backend: Backend | None = None,
    *,
    listener: Listener | None = None,
    tools: Tools | None = None,
) -> RlFiles:
    """`out` is a run folder, which keeps what is learnt of the problems. The prompts ask for `backend`."""
    run, settings, listener, tools = Path(out), settings or Settings(), listener or Listener(), tools or Tools()
    chosen, templates = choose_problems(settings, run, listener.say), load_templates()
    if barred := [problem.name for problem in chosen if problem.license == EVALUATION_ONLY]:
        raise InputError(f"the licence of {barred[0]} forbids training on it; leave out such problems ({len(barred)})")
    rows: dict[str, Row | None] = {}

    async def work(context: RunContext) -> None:
        asked = context.settings.model_copy(update={"backend": backend or settings.backend})
        asked = asked.on(context.settings.device or "cpu")

        async def add(problem: Problem) -> None:
            with context.attempt(problem.name):
                hardware, facts = await context.effects.qualify(problem)
                if facts.verifiable:
                    rows[problem.id] = _row(templates, asked, problem, facts, hardware)
                else:
                    listener.say(f"Left out {problem.name}: {facts.reason}")

        problems = await admit(context, tools, chosen)
        rows.update(dict.fromkeys(problem.id for problem in problems))  # In the source's order.
        await context.each(problems, add)

    with StopSignals() as signals:
        hold_run(run, settings, "rl-rows", work, listener, tools, signals)
    if not (kept := list(filter(None, rows.values()))):
        raise InputError(f"none of the {len(rows)} problems can be verified here")
    files = RlFiles(run / "rl/trl.parquet", run / "rl/verl.parquet", len(kept), len(rows) - len(kept))
    _write(files.trl, kept)
    _write(files.verl, [_for_verl(index, row) for index, row in enumerate(kept)])
    return files


def _row(
    templates: dict[str, str], settings: Settings, problem: Problem, facts: Qualification, hardware: Hardware
) -> Row:
    backend = settings.backend or "cpp"
    told = PromptSettings(backend, settings.mode, settings.precision, style="short")
    prompt = Renderer(templates, told, problem, facts, hardware).question("translate", [])
    return {
        "prompt": [message.model_dump() for message in prompt],
        "problem": problem.code,
        "problem_id": problem.id,
        "problem_name": problem.name,
        "origin": problem.origin,
        "problem_license": license_of(problem),
        "hardware": hardware.name,
        "device": hardware.device,
        "backend": backend,
        "mode": settings.mode,
        "accepted_precision": settings.precision,
    }


def _for_verl(index: int, row: Row) -> Row:
    return {
        "data_source": "kernelgrove",
        "prompt": row["prompt"],
        "ability": "code",
        "reward_model": {"style": "rule", "ground_truth": row["problem"]},
        "extra_info": {"index": index} | {name: row[name] for name in row if name not in ("prompt", "problem")},
    }


def _write(file: Path, rows: list[Row]) -> None:
    try:
        file.parent.mkdir(exist_ok=True)
        parquet.write_table(pyarrow.Table.from_pylist(rows), partial := file.with_suffix(".partial"))
        partial.replace(file)
    except OSError as error:
        raise Paused(f"cannot write {file}: {error.strerror}. Mend that, then run again") from None
