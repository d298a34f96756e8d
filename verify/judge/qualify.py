"""Decides whether a problem can tell a right kernel from a wrong one."""

import functools
import statistics
from collections.abc import Callable, Mapping

import torch

from ...schemas import Qualification, TensorSpec
from ..device.arena import Slot
from ..device.stopwatch import Stopwatch
from ..device.tensors import dtype_name, leaves
from ..refusal import Refusal
from .compare import distance, scale_of
from .distributions import OWN
from .influence import adapt_trials
from .reference import Reference, secret_seed
from .sizes import SizedTrials, naming
from .weight_sets import INITIAL, TRAINED

_REPR_CHARACTERS = 300


def check_verifiable(sized: SizedTrials, qualified: bool) -> None:
    """A problem that has `qualified` on other seeds is not given up for a part that happens to hide on these."""
    trials = sized.usual
    _check_repeatable(trials.reference)
    for each in reversed([*sized]):
        with naming(each.sizes):
            if each.first() is None:
                raise Refusal("unverifiable", f"the reference breaks: {each.why_broken()}")
    # Trials are calibrated as they are reached, and any of them can show that the output's shape varies.
    if trials.reference.survey.values_may_set_shapes:
        list(trials.checks())
    hidden = adapt_trials(trials)
    if not any(map(trials.is_telling, trials.checks())):
        raise Refusal(
            "unverifiable", "its output depends so little on its inputs that another input's output would pass"
        )
    if hidden and not qualified:
        more = f", or any of {len(hidden) - 1} more parts," * (len(hidden) > 1)
        raise Refusal("unverifiable", f"a kernel that ignored {hidden[0]}{more} would pass every trial")


def describe(sized: SizedTrials, hardware: str, stopwatch: Stopwatch) -> Qualification:
    reference = sized.usual.reference
    inputs = reference.draw(OWN, secret_seed())
    with reference.prepared(INITIAL, "eager") as model:
        calls = (functools.partial(model, *reference.arguments_from(reference.own_copies(inputs))) for _ in range(3))
        eager_ms = statistics.median(stopwatch(call).ms for call in calls)
    others = {name: leaf for name, leaf in leaves(reference.arguments).items() if name not in inputs}
    return Qualification(
        problem_id=reference.problem.id,
        hardware=hardware,
        verifiable=True,
        varying=sized.ranges,
        inputs=_specs(sized, lambda one: one.input_slots),
        other_inputs={name: repr(leaf)[:_REPR_CHARACTERS] for name, leaf in others.items()},
        init_inputs=repr(reference.init_inputs)[:_REPR_CHARACTERS],
        outputs=_specs(sized, lambda one: one.output_slots),
        updated_inputs=reference.updated_inputs,
        weights=_specs(sized, lambda one: one.weight_slots),
        operators=tuple(reference.survey.operators),
        has_products=reference.survey.has_products,
        eager_ms=eager_ms,
        floor_bytes=reference.floor_bytes,
        unread_bytes=reference.unread_bytes,
        output_bytes=reference.output_bytes,
        flops=reference.survey.flops or None,
    )


def _check_repeatable(reference: Reference) -> None:
    """Atomic additions may move the last bits; randomness may not show at all."""
    inputs = reference.draw(OWN, secret_seed())
    weights = TRAINED if reference.has_weights else INITIAL
    before = _generators(reference.device)
    first, second = ({n: one.clone() for n, one in reference.run(weights, inputs).items()} for _ in range(2))
    is_random = not torch.equal(before, _generators(reference.device))
    allowed = 2.0**-16 if is_random else 1e-2 if reference.half else 1e-3
    for name, one in first.items():
        if one.shape != second[name].shape or allowed < distance(second[name], one, scale_of(one)).rms < float("inf"):
            cause = "is random" if is_random else "keeps state between calls"
            advice = "; --mode eval turns dropout off" if is_random and reference.settings.mode == "train" else ""
            raise Refusal("unverifiable", f"the reference {cause}: it gives two outputs for one input{advice}")


def _generators(device: str) -> torch.Tensor:
    return torch.cat([torch.get_rng_state(), *([torch.cuda.get_rng_state()] if device == "cuda" else [])])


def _specs(sized: SizedTrials, slots_of: Callable[[Reference], Mapping[str, Slot]]) -> tuple[TensorSpec, ...]:
    def axis(name: str, dim: int) -> str | None:
        found = [slots_of(trials.reference).get(name) for trials in sized]
        lengths = [slot.shape[dim] if slot and dim < len(slot.shape) else None for slot in found]
        equal = (size for size in sized.ranges if lengths == [trials.sizes[size] for trials in sized])
        return next(equal, "*") if len(set(lengths)) > 1 else None

    return tuple(
        TensorSpec(
            name=name,
            shape=slot.shape,
            dtype=dtype_name(slot.dtype),
            strides=slot.strides,
            axes=tuple(axis(name, dim) for dim in range(len(slot.shape))) if sized.ranges else (),
        )
        for name, slot in slots_of(sized.usual.reference).items()
    )
