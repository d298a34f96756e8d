"""Makes every part of a problem matter: a kernel that ignored any one part must fail some trial.

A part is a parameter, an input, or a stretch of an input. It shows in a trial if the reference would fail that trial
with the parameter set to zero, or with the stretch taken from another draw. For parts that no usual trial shows, new
trials are made.
"""

import bisect
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..device.tensors import Tensors
from .bounds import MEANINGLESS
from .calibration import Trial
from .distributions import PLACES, TINY, Distribution, shifted
from .reference import secret_seed
from .trials import OTHER_CAUSES, Option, TrialSet, blaming
from .weight_sets import CALM, carrying, float_parameters, held_gates, scaled

_SHORTEST_AXIS = 8
_MOST_ADAPTED = 5
_FEW_PARAMETERS = 8
_PLAINLY_SHOWN = 2.0
_MOST_RUNS = 24
_FLOAT64_NOISE, _JUMP = 1e-12, 1e-7
_CANCELS = 1e-9
"""A smaller change in a float64 run is rounding, as for a bias before a batch norm."""


@dataclass(frozen=True)
class Part:
    name: str
    is_parameter: bool = False
    axis: int | None = None
    place: str = ""
    length: int | None = None
    """Of the stretch, if it is not an eighth."""

    def __str__(self) -> str:
        stretch = "" if self.axis is None else f"the {self.place} eighth, along axis {self.axis}, of "
        return f"{stretch}{'parameter' if self.is_parameter else 'input'} {self.name}"

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.axis is None:
            return tensor
        size = tensor.shape[self.axis]
        length = self.length or size // 8
        return tensor.narrow(self.axis, (size - length) * PLACES.index(self.place) // 2, length)


Fill = Callable[[Part], torch.Tensor | float]


def adapt_trials(trials: TrialSet) -> list[Part]:
    """Adds trials until each part shows. Returns the parts that the output depends on, and that still don't."""
    reference, first = trials.reference, trials.first()
    assert first is not None
    probe = _Probe(trials, first)
    hidden = probe.used(probe.hidden(_parts(trials, first)))
    del probe
    # On the offset trial, saturated gates can show a stretch that a kernel could still skip.
    usual = (trial for trial in trials.checks() if trial is not first and trial.distribution.name != "offset")
    while hidden and (trial := next(usual, None)):
        hidden = _Probe(trials, trial).hidden(hidden)
    for adaptation in _ADAPTATIONS:
        option = adaptation(trials, first.distribution, hidden) if hidden else None
        if option and len(trials.adapted) < _MOST_ADAPTED and (trial := trials.calibrate(*option, secret_seed())):
            before, hidden = hidden, _Probe(trials, trial).hidden(hidden)
            trials.adapted += [trial] * (hidden != before)
    reference.drop_harsh_weights()
    # Nothing like NaN can show that an integer is read at all.
    hidden = [part for part in hidden if part.is_parameter or part.name not in reference.discrete_inputs]
    return list(itertools.dropwhile(_Probe(trials, first).is_masked_out, hidden)) if hidden else []


def _parts(trials: TrialSet, first: Trial) -> list[Part]:
    reference = trials.reference
    parts = [Part(name, is_parameter=True) for name in float_parameters(reference.model(first.weights))]
    for name, slot in reference.input_slots.items():
        axes = [axis for axis, size in enumerate(slot.shape) if size >= _SHORTEST_AXIS]
        stretches = [Part(name, False, axis, place) for axis in axes for place in PLACES]
        parts += (stretches or [Part(name)]) if slot.size else []
    return parts


class _Probe:
    """Runs the reference on one trial, with parts changed."""

    def __init__(self, trials: TrialSet, trial: Trial) -> None:
        self._trials, self._trial, self._reference = trials, trial, trials.reference
        self._truth = trials.stage(trial)
        self._inputs = trials.staged()
        self._other: Tensors = {}

    def hidden(self, parts: list[Part]) -> list[Part]:
        if not all(part.is_parameter for part in parts):
            with blaming(self._trial.distribution, self._reference.device):
                self._other = self._reference.draw(self._trial.distribution, secret_seed())
        if all(self._widest(name) > MEANINGLESS for name in self._truth):
            return parts
        with self._reference.prepared(self._trial.weights, "strict") as model:
            effects = self._estimated_effects(parts, model, self._reference.call, self._widest)
        parts = [part for part in parts if effects.get(part, 0) < _PLAINLY_SHOWN]
        untried = set(sorted(effects.keys() & parts, key=effects.__getitem__)[:-_MOST_RUNS])
        # What has hidden in one trial mostly hides in the next, and one run can tell that of all stretches.
        stretches = [part for part in parts if not part.is_parameter]
        if self._trial is not self._trials.first() and len(stretches) > 2 and not self._shows(stretches, self._redrawn):
            untried.update(stretches)
        return [part for part in parts if part in untried or not self._matters(part)]

    def used(self, parts: list[Part]) -> list[Part]:
        """Without those that never vary, and those that the output does not depend on at all."""
        discrete = self._reference.discrete_inputs
        inputs = [part for part in parts if not part.is_parameter and self._varies(part)]
        inputs = [part for part in inputs if part.name in discrete or self._shows([part], lambda _: math.nan)]
        self._other = {}
        parameters = [part for part in parts if part.is_parameter]
        if not parameters:
            return inputs
        reference = self._reference
        if effects := self._estimated_effects(parts, reference.widened(self._trial.weights), reference.call_in_float64):
            return inputs + [part for part in parameters if effects.get(part, math.inf) > _CANCELS]
        return inputs + _those_that(lambda group: self._exact_change(group) > _CANCELS, parameters)

    def is_masked_out(self, part: Part) -> bool:
        """NaN gets through a factor of 0 too. As such a stretch grows its effect jumps, where a fading one's creeps."""
        if part.axis is None:
            return False
        size = self._inputs[part.name].shape[part.axis]
        self._other = self._other or self._reference.draw(self._trial.distribution, secret_seed())
        lengths = range(size // 8, size + 1)

        def change(length: int) -> float:
            return self._exact_change([replace(part, length=length)])

        first = bisect.bisect_left(lengths, True, key=lambda length: change(length) > _FLOAT64_NOISE)
        return 0 < first < len(lengths) and change(lengths[first]) > _JUMP

    @functools.cached_property
    def _exact(self) -> Tensors:
        return self._reference.run_in_float64(self._trial.weights, self._inputs)

    def _exact_change(self, parts: Sequence[Part]) -> float:
        exact = self._exact
        with self._changed(parts, self._redrawn):
            results = self._reference.run_in_float64(self._trial.weights, self._inputs)
        return max(found.max for found in self._trial.distances(results, exact).values())

    def _varies(self, part: Part) -> bool:
        return not torch.equal(part.of(self._inputs[part.name]), part.of(self._other[part.name]))

    def _matters(self, part: Part) -> bool:
        """Another draw's values can win a maximum where this trial's own lose, and a kernel could skip those."""
        reference = self._reference
        may_lose = part.axis is not None and part.name not in reference.discrete_inputs
        fills = [self._redrawn, self._levelled] if may_lose and reference.survey.has_few_winners else [self._redrawn]
        return all(self._shows([part], fill) for fill in fills)

    def _redrawn(self, part: Part) -> torch.Tensor | float:
        return 0.0 if part.is_parameter else part.of(self._other[part.name])

    def _levelled(self, part: Part) -> torch.Tensor:
        """The mean along its axis, which wins no maximum and no minimum."""
        values = self._inputs[part.name]
        return (values if values.dtype.itemsize > 1 else values.float()).mean(part.axis, keepdim=True)

    def _shows(self, parts: Sequence[Part], fill: Fill) -> bool:
        with blaming(self._trial.distribution, self._reference.device), self._changed(parts, fill):
            try:
                results = self._reference.run(self._trial.weights, self._inputs)
                return self._trials.would_fail(self._trial, results, self._truth)
            except OTHER_CAUSES:
                raise
            except Exception:
                return True

    @contextlib.contextmanager
    def _changed(self, parts: Sequence[Part], fill: Fill) -> Iterator[None]:
        model = self._reference.model(self._trial.weights)
        with contextlib.ExitStack() as stack:
            for part in parts:
                view = part.of(model.get_parameter(part.name) if part.is_parameter else self._inputs[part.name])
                stack.callback(view.copy_, view.clone())
                view[...] = fill(part)
            yield

    def _widest(self, name: str) -> float:
        return [*self._trials.accepted(self._trial.evidence[name]).values()][-1].rms

    def _estimated_effects(
        self,
        parts: list[Part],
        model: torch.nn.Module,
        call: Callable[[Any, Tensors], Tensors],
        unit: Callable[[str], float] = lambda name: 1,
    ) -> dict[Part, float]:
        """The RMS change in the output for each parameter. One backward pass stands in for hundreds of runs."""
        weights = {part: model.get_parameter(part.name) for part in parts if part.is_parameter}
        if len(weights) <= _FEW_PARAMETERS:
            return {}
        try:
            with torch.enable_grad():
                total = torch.zeros((), device=self._reference.device)
                for name, one in call(model, self._inputs).items():
                    if one.requires_grad:
                        size = (self._truth[name].abs() + self._trial.scales[name]) * one.numel() ** 0.5 * unit(name)
                        total = total + (one * torch.randn_like(one) / size).nan_to_num(0, 0, 0).sum()
                gradients = torch.autograd.grad(total, [*weights.values()], allow_unused=True, materialize_grads=True)
        except RuntimeError:  # Such as an operator with no gradient, or too little memory.
            return {}
        sizes = torch.stack([(g * w).double().norm() for g, w in zip(gradients, weights.values(), strict=True)])
        return {part: size for part, size in zip(weights, sizes.tolist(), strict=True) if math.isfinite(size)}


def _those_that(test: Callable[[Sequence[Part]], bool], parts: list[Part]) -> list[Part]:
    """By halves, since most often none does."""
    if not test(parts):
        return []
    half = len(parts) // 2
    return _those_that(test, parts[:half]) + _those_that(test, parts[half:]) if half else parts


def _amplified(trials: TrialSet, plain: Distribution, hidden: list[Part], gain: float) -> Option | None:
    """For a branch behind a small constant."""
    gains = {part.name: gain for part in hidden if part.is_parameter}
    description = f"{', '.join(list(gains)[:4])}{' and more' * (len(gains) > 4)} {gain:g} times larger"
    return (_named(plain), scaled("amplified", description, gains)) if gains else None


def _calmed(trials: TrialSet, plain: Distribution, hidden: list[Part]) -> Option | None:
    """For a network so deep that it blows up rounding errors until they hide its parts."""
    return (_named(plain), CALM) if sum(part.is_parameter for part in hidden) > _FEW_PARAMETERS else None


def _softened(trials: TrialSet, plain: Distribution, hidden: list[Part]) -> Option | None:
    """For whatever lies behind a saturated activation."""
    gains = dict.fromkeys(_parameters(trials), 0.05)
    return (_named(plain), scaled("quiet", "weights 20 times smaller", gains)) if gains else None


def _gated(trials: TrialSet, plain: Distribution, hidden: list[Part], intake: float) -> Option | None:
    return (_named(plain), held_gates(intake)) if _parameters(trials) else None


def _shifted(trials: TrialSet, plain: Distribution, hidden: list[Part], mean: float) -> Option | None:
    """For gates that are inputs, or that come straight from them."""
    first = trials.first()
    return (shifted(mean), first.weights) if first else None


def _carried(trials: TrialSet, plain: Distribution, hidden: list[Part]) -> Option | None:
    """For a recurrence without gates. Unless its own matrix is known by name, the inputs pass undamped too."""
    wide = [name for name, one in _parameters(trials).items() if one.dim() == 2 and len(one) <= one.shape[1]]
    named = [name for name in wide if "_hh" in name]
    return (_named(plain if named else TINY), carrying(named or wide)) if wide else None


def _winning(trials: TrialSet, plain: Distribution, hidden: list[Part], place: str, gain: float) -> Option | None:
    """For a stretch that can win a maximum or a minimum, and happened not to. One place wins at a time."""
    return _stressed(trials, plain, hidden, place, gain) if trials.reference.survey.has_few_winners else None


def _stressed(
    trials: TrialSet, plain: Distribution, hidden: list[Part], place: str | None, gain: float = 100
) -> Option | None:
    """For a stretch whose effect is faint, such as the first state of a recurrence."""
    discrete, latest = trials.reference.discrete_inputs, trials.adapted[-1] if trials.adapted else trials.first()
    parts = [p for p in hidden if not p.is_parameter and p.name not in discrete and place in (None, p.place)]

    def finish(inputs: Tensors) -> Tensors:
        changed = {part.name: inputs[part.name].clone() for part in parts}
        for part in parts:
            part.of(changed[part.name]).mul_(
                gain ** (1 / len({other.axis for other in parts if other.name == part.name}))
            )
        return changed

    if not parts or latest is None:
        return None
    description = f"inputs with {parts[0]} much {'larger' if gain > 1 else 'smaller'}"
    return Distribution("stressed", description, plain.redraw, finish=finish), latest.weights


def _named(distribution: Distribution) -> Distribution:
    """Should it trip an assertion, the plain trials must not be banned with it."""
    return replace(distribution, name="adapted")


def _parameters(trials: TrialSet) -> Tensors:
    first = trials.first()
    return float_parameters(trials.reference.model(first.weights)) if first else {}


_ADAPTATIONS: tuple[Callable[[TrialSet, Distribution, list[Part]], Option | None], ...] = (
    _calmed,
    *(functools.partial(_amplified, gain=gain) for gain in (8, 100, 1e4, 1e6)),
    *(functools.partial(_gated, intake=intake) for intake in (1, 3.5)),
    functools.partial(_stressed, place=None),
    *(functools.partial(_winning, place=place, gain=gain) for gain in (100, 1e-4) for place in PLACES),
    _carried,
    *(functools.partial(_shifted, mean=mean) for mean in (6, -6) * 2),  # A draw can open gates too far.
    _softened,
    *(functools.partial(_stressed, place=place) for place in PLACES),
)
