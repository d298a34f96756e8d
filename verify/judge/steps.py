"""Where a reference has a step, as in `round` or `argmax`, a last bit decides between two answers. Both are right."""

from typing import Any

import torch

from ..device.operators import COMPARISONS, SELECTIONS, STEPS
from ..device.tensors import EagerMode, Tensors, named_arguments
from .calibration import Trial, jitter
from .compare import distance, scale_of, share_off
from .reference import Reference

# The smaller ones move fewer of the values that one output depends on.
_MOVES = [sign * 2.0**-power for power in range(22, 4, -2) for sign in (1, -1)]
_ALWAYS_ALLOWED = 2.0**-18
"""A quarter of what class fp32 allows."""
_TIMES_THE_NOISE = 32
_FAR_OFF, _MOST_FAR_OFF = 0.01, 0.25


def nearest_right_answer(reference: Reference, trial: Trial, results: Tensors, truth: Tensors) -> Tensors:
    """For each element, the nearest to `results` among float64 runs with values moved a little before each step."""
    if not reference.survey.has_steps or any(
        share_off(results[name], truth[name], trial.scales[name], _FAR_OFF) > _MOST_FAR_OFF for name in truth
    ):
        return truth
    inputs = trial.inputs or reference.draw(trial.distribution, trial.seed)
    if (noise := _noise(reference, trial, inputs)) is None:
        return truth
    nearest, allowed = dict(truth), max(_ALWAYS_ALLOWED, _TIMES_THE_NOISE * noise)
    for move in (move for move in _MOVES if abs(move) <= allowed):
        with MovingBeforeSteps(move):
            others = reference.run_in_float64(trial.weights, inputs)
        for name, best in nearest.items():
            ours, other = results[name].to(best.dtype), others.pop(name).to(best.dtype)
            nearer = (ours - other).abs() < (ours - best).abs() if best.is_floating_point() else ours == other
            nearest[name] = other.where(nearer, best)
    return nearest


def _noise(reference: Reference, trial: Trial, inputs: Tensors) -> float | None:
    """How far the inputs' last bits move the values at the first step, or None if no computed value meets a step."""

    def at_first_step(given: Tensors) -> torch.Tensor | None:
        with _FirstStep() as first:  # Later ones would also see values that crossed it.
            reference.run_in_float64(trial.weights, given)
        return first.values

    if (plain := at_first_step(inputs)) is None:
        return None
    moved = at_first_step(jitter(inputs, reference.discrete_inputs))
    return 0 if moved is None or moved.shape != plain.shape else distance(moved, plain, scale_of(plain)).max


class _FirstStep(EagerMode):
    values: torch.Tensor | None = None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.values is None and _is_computed_step(func, args):
            self.values = args[0].float()
        return func(*args, **(kwargs or {}))


def _is_computed_step(func: Any, args: Any) -> bool:
    """If float32 holds all the values exactly, as it does inputs, a kernel has no rounding to plead."""
    is_step = func._opname.rstrip("_") in STEPS and args[0].dtype == torch.float64
    return is_step and bool((args[0] != args[0].float()).any())


class MovingBeforeSteps(EagerMode):
    """Ties stay ties, and a value that lies exactly on a step stays there. Such cases have one right answer."""

    def __init__(self, move: float) -> None:
        super().__init__()
        self._move = move

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func._opname.rstrip("_"), kwargs or {}
        if _is_computed_step(func, args):
            values = args[0]
            moves = values.abs().add_(scale_of(values)).mul_(self._move).nan_to_num_(0, 0, 0)
            if name in SELECTIONS:
                moves *= _alternating(values, named_arguments(func, args, kwargs).get("dim"))
            else:
                moves = moves * (values != args[1] if name in COMPARISONS else (2 * values).frac() != 0)
            args = (values.add_(moves) if func._schema.is_mutable else values + moves, *args[1:])
        return func(*args, **kwargs)


def _alternating(values: torch.Tensor, axis: int | None) -> torch.Tensor:
    """1 and -1 by rank, so that neighbours in the order move towards each other in one of two runs."""
    along = values.flatten() if axis is None else values
    ordered, places = along.sort(axis or 0)
    ranks = (ordered != ordered.roll(1, axis or 0)).cumsum(axis or 0)  # Equal values share one.
    return torch.empty_like(ranks).scatter_(axis or 0, places, ranks % 2 * 2 - 1).view(values.shape)
