"""Says from runs' logs what their searches reached, what they missed, and what sweeps and edits brought.

    python benchmarks/search_gains.py RUN... [--target 1.5]

Gains are in first verdicts, which every candidate has. The scores are in the winners' second measurements.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean

from bulk import print_scores
from kernelgrove.export.attempts import Attempt
from kernelgrove.export.runs import Runs, load_runs
from kernelgrove.export.winners import best_of, trail
from kernelgrove.generate.authors.model.replies import CHARS_PER_TOKEN
from kernelgrove.schemas.ranking import beats


def by_problem(runs: Runs) -> dict[str, list[Attempt]]:
    attempts: dict[str, list[Attempt]] = {problem_id: [] for problem_id in runs.problems}
    for attempt in runs.attempts.values():
        attempts[attempt.target.problem_id].append(attempt)
    return attempts


def print_problems(runs: Runs, target: float) -> None:
    print(f"\n| Problem | Class | Over eager | Over torch.compile | Worst size | Under {target:g}x torch.compile |")
    print("|---|---|--:|--:|--:|---|")
    reasons = {key.problem_id: facts.reason for key, facts in runs.qualifications.items() if not facts.verifiable}
    for problem_id, attempts in by_problem(runs).items():
        best, cells = best_of(attempts), [""] * 4
        miss = f"unverifiable: {reasons[problem_id]}" if problem_id in reasons else "no verified kernel"
        if best and (timing := best.final.verdict.timing):
            compiled = timing.compiled and timing.compiled.median
            figures = (best.speedup, compiled, best.final.worst_size_speedup)
            cells = [str(best.final.precision), *(f"{figure:.2f}" if figure else "" for figure in figures)]
            ended = runs.endings.get(problem_id, "its search is unfinished")
            miss = "not timed against it" if not compiled else f"miss; {ended}" if compiled < target else ""
        print(f"| {' | '.join((runs.problems[problem_id].name, *cells, ' '.join(miss.split())))} |")


def first_speedup(attempt: Attempt) -> float:
    return attempt.first.standing.speedup


def tuning_gain(attempt: Attempt) -> float:
    """Of the sweeps on the path to it. One within the noise counts as none."""
    steps = (
        step for step in trail(attempt) if step.is_variant and beats(step.first.eager, step.as_written.first.eager)
    )
    return math.prod(first_speedup(step) / first_speedup(step.as_written) for step in steps)


def reached(attempts: Iterable[Attempt]) -> tuple[float, float, float, float] | None:
    """The best translation; the best with every sweep's gain divided out; the best as written; the best."""
    verified = [one for one in attempts if one.verified]
    counted = [one for one in verified if not one.is_variant or beats(one.first.eager, one.as_written.first.eager)]
    if not counted:
        return None
    return (
        max(first_speedup(one) for one in counted if one.parent is None),
        max(first_speedup(one) / tuning_gain(one) for one in counted),
        max(first_speedup(one) for one in counted if not one.is_variant),
        max(map(first_speedup, counted)),
    )


def tokens_saved(edited: Iterable[Attempt]) -> int:
    """What whole files would have taken, less the edits, less all the tokens of replies whose edits did not apply."""
    saved = 0.0
    for attempt in edited:
        if attempt.code:
            saved += (len(attempt.code) - attempt.edit_characters) / CHARS_PER_TOKEN
        elif reply := attempt.reply:
            saved -= reply.prompt_tokens + reply.completion_tokens
    return round(saved)


def print_gains(runs: Runs) -> None:
    solved = [*filter(None, map(reached, by_problem(runs).values()))]
    tokens = sum(spend.tokens for spend in runs.replies.values())
    if not solved or not tokens:
        return
    translated, untuned, written, best = map(geometric_mean, zip(*solved, strict=True))
    edited = [one for one in runs.written if one.edit_characters]
    saved = tokens_saved(edited)
    print(
        f"\nGeometric means over the {len(solved)} solved problems. The best translations: {translated:.2f}x eager.\n"
    )
    print("| | Over eager | Over the translations | Tokens | Doublings per million tokens |\n|---|--:|--:|--:|--:|")
    for name, speedup, spent in (
        ("With sweeps and edits", best, tokens),
        ("Without edits", best, tokens + saved),
        ("Without the last sweep (the best kernel as written)", written, tokens),
        ("Without sweeps (each one's gain divided out)", untuned, tokens),
        ("Without either", untuned, tokens + saved),
    ):
        rate = len(solved) * math.log2(speedup / translated) / spent * 1e6
        print(f"| {name} | {speedup:.2f} | {speedup / translated:.2f} | {spent:,} | {rate:.2f} |")

    sweeps: dict[Attempt, list[Attempt]] = defaultdict(list)
    for variant in (one for one in runs.attempts.values() if one.is_variant):
        sweeps[variant.as_written].append(variant)
    gains = [max(map(tuning_gain, variants)) / tuning_gain(kernel) for kernel, variants in sweeps.items()]
    variants = [variant for each in sweeps.values() for variant in each]
    if variants:
        print(
            f"\n{len(sweeps)} sweeps tried {len(variants)} variants, of which"
            f" {sum(bool(first_speedup(one)) for one in variants)} were verified, in"
            f" {sum(one.first.verdict.device_seconds for one in variants):.0f} s on the device."
            f" {sum(gain > 1 for gain in gains)} beat the kernel as written; the geometric mean gain of all is"
            f" {geometric_mean(gains):.3f}, and the largest {max(gains):.2f}."
        )
    could_edit = sum(one.author.kind == "model" and bool(one.parent or one.repairs) for one in runs.written)
    print(
        f"\n{len(edited)} of {could_edit} replies that could give edits did. {sum(not one.code_id for one in edited)}"
        f" of those did not apply. Edits saved {saved:,} tokens net, at {CHARS_PER_TOKEN} characters a token."
    )
    print("The rows without sweeps or edits are worked out from this log; no second search was run.")
    if runs.tokens_estimated:
        print("Some replies came without a count of their tokens, which is estimated from their length.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--target", type=float, default=1.0, help="the speedup over torch.compile that is no miss")
    options = parser.parse_args()
    runs = load_runs(options.runs)
    print_scores(runs)
    print_problems(runs, options.target)
    print_gains(runs)


if __name__ == "__main__":
    main()
