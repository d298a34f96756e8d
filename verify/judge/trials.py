"""The trials of one problem: which there are, and their inputs and right answers."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from ...schemas import Device, Precision
from ...schemas.varying import Sizes
from ..device.arena import synchronize
from ..device.tensors import Tensors
from ..refusal import Refusal, UnfitDistribution
from .bounds import MEANINGLESS, ORDER, Evidence, bounds
from .calibration import Distances, Trial, measure_pytorch, right_answer
from .compare import Distance
from .distributions import PLAIN, Distribution, harsh_groups, masked, minus_infinity, nudged, ordinary_groups
from .modes import HALF_DTYPES
from .reference import Reference, checksums, secret_seed
from .weight_sets import EXTREMES, INITIAL, TRAINED, WeightSet, loud, one_sided, scaled

Option = tuple[Distribution, WeightSet]
Fit = Callable[[torch.nn.Module, Callable[[], object]], WeightSet | None]

_CACHE_SHARE = {"cuda": 0.45, "cpu": 0.1}
_USUAL_TRIALS = 16
_MOST_NUDGES = 3
_MOST_PADDINGS = 6
_ZERO = Distance(0, 0)
OTHER_CAUSES = (Refusal, torch.OutOfMemoryError, MemoryError)  # Than the distribution.


@contextlib.contextmanager
def blaming(distribution: Distribution, device: Device) -> Iterator[None]:
    """For new draws of a distribution that has worked once. Only some of them may be in the reference's domain."""
    try:
        yield
        synchronize(device)
    except (*OTHER_CAUSES, UnfitDistribution):
        raise
    except Exception:
        raise UnfitDistribution(distribution.name) from None


class TrialSet:
    """Trials are calibrated when first needed. Their numbers are kept; their tensors only while there is room."""

    def __init__(self, banned: frozenset[str], sizes: Sizes) -> None:
        self.sizes = sizes
        self.adapted: list[Trial] = []
        """Made for this problem, to show what the usual trials hide."""
        self._banned = banned
        self._found: dict[str, Trial | None] = {}
        self._broken: list[str] = []
        self._fresh: tuple[Trial, Tensors] | None = None
        """The trial that was just calibrated, whose inputs are still in the arena, and its right outputs."""

    def attach(self, reference: Reference, memory_bytes: int) -> None:
        self.reference = reference
        inputs = sum(slot.size for slot in reference.input_slots.values())
        results = sum(math.prod(slot.shape) * max(4, slot.dtype.itemsize) for slot in reference.result_slots.values())
        # Room is kept for the float64 run and for the candidate, which both need several times the tensors' size.
        self._room = memory_bytes * _CACHE_SHARE[reference.device] - 2.5 * reference.floor_bytes
        self._sizes = inputs, results
        self.cache_bytes = max(0, min(self._room, _USUAL_TRIALS * results))
        """About as much as its tensors will take."""

    def detach(self) -> None:
        self.forget_tensors()
        if reference := vars(self).pop("reference", None):
            reference.arena.close()

    def forget_tensors(self) -> None:
        self._room, self._fresh = 0, None
        for trial in filter(None, [*self._found.values(), *self.adapted]):
            trial.truth = trial.inputs = None

    def first(self) -> Trial | None:
        return self._find("first", lambda: self._with(PLAIN, TRAINED, INITIAL))

    def own(self) -> Trial | None:
        """The problem's own draw and weights, unless the reference breaks on those."""
        return self._find("own", lambda: self._with(PLAIN[::-1], INITIAL, TRAINED))

    def untrained(self) -> Trial | None:
        """Like the first but for its weights, to tell whether those are what a candidate gets wrong."""
        first = self.first()
        if first is None or first.weights is INITIAL:
            return None
        return self._find("untrained", lambda: self._with([first.distribution], INITIAL))

    def ordinary(self) -> Iterator[tuple[str, Trial]]:
        """The other kinds of data on which a speedup must hold, by name."""
        for kind, group in ordinary_groups(self.reference.survey).items():
            if trial := self._find_in(kind, group):
                yield kind, trial

    def late(self) -> Trial | None:
        """Slipped in after the timed calls, and looking like one. From it on, the inputs have other addresses."""
        own = self.own()
        self._fresh = None
        self.reference.move_inputs()
        return own and self._find("late", lambda: self._with(PLAIN, own.weights))

    def checks(self, with_nudges: bool = False) -> Iterator[Trial]:
        """The likeliest to fail comes first."""
        reference = self.reference
        yield from filter(None, [self.first()])
        yield from self._nudges() if with_nudges else ()
        yield from filter(None, [self.own()])
        narrow = [slot.dtype for slot in reference.input_slots.values() if slot.dtype in HALF_DTYPES]
        groups = harsh_groups(reference.survey, next(iter(narrow), reference.half))
        groups |= {"masked": masked(reference.masks)} if reference.masks else {}
        yield from filter(None, (self._find_in(role, group) for role, group in groups.items()))
        yield from filter(None, [self._find("minus-infinity", self._paddings)])
        yield from filter(None, [self._find("loud", lambda: self._fitted("loud", loud))])
        # Far from zero, rounding makes ties, and so other indices.
        has_indices = not all(slot.dtype.is_floating_point for slot in reference.output_slots.values())
        if EXTREMES.keys() & reference.survey.operators and not has_indices:
            yield from filter(None, [self._find("one-sided", lambda: self._fitted("one-sided", one_sided))])
        yield from self.adapted

    def why_broken(self) -> str:
        return self._broken[0] if self._broken else "it trips an assertion"

    def stage(self, trial: Trial) -> Tensors:
        """Put the trial's inputs in the arena, and return the right outputs."""
        if self._fresh is not None and self._fresh[0] is trial:
            truth, self._fresh = self._fresh[1], None
            return truth
        inputs = self._put(trial)
        return trial.truth or self._keep(trial, right_answer(self.reference, trial, inputs))

    def put(self, inputs: Tensors) -> Tensors:
        """Copy inputs to the arena, and return them there."""
        self._fresh = None
        self.reference.arena.put(self.reference.input_slots, inputs)
        return self.staged()

    def staged(self) -> Tensors:
        return self.reference.arena.tensors(self.reference.input_slots)

    def put_other_than(self, trial: Trial) -> None:
        """Another trial's inputs, since a new draw may be outside the reference's domain."""
        other = self.own() if trial is self.first() else self.first()
        assert other is not None
        self._put(other)

    def is_telling(self, trial: Trial) -> bool:
        """Whether zeros, and the output for other inputs, would both fail it."""
        if trial.distribution.name.startswith("masked"):
            return False  # Ones and zeros alone would let nearly any formula pass.
        if trial.telling is None:
            truth = self.stage(trial)
            with blaming(trial.distribution, self.reference.device):
                other = self.reference.run(trial.weights, self.reference.draw(trial.distribution, secret_seed()))
            trial.telling = self.would_fail(trial, other, truth) and self.would_fail(
                trial, {name: torch.zeros_like(one) for name, one in truth.items()}, truth
            )
        return trial.telling

    def would_fail(self, trial: Trial, results: Tensors, truth: Tensors) -> bool:
        """In every class that is accepted."""
        return self.grade(trial, trial.distances(results, truth), "loose") is None

    def accepted(self, evidence: Evidence) -> dict[Precision, Distance]:
        refused = {"fp32": ("reduced", "loose"), "reduced": ("loose",), "loose": ()}[self.reference.settings.precision]
        return {name: bound for name, bound in bounds(evidence).items() if name not in refused}

    def grade(
        self, trial: Trial, found: Distances, so_far: Precision, slack: Distances | None = None
    ) -> Precision | None:
        """The most exact accepted class that every output meets.

        Where PyTorch itself breaks in a class, a candidate that was in it before need only stay finite.
        """

        def meets(name: str, precision: Precision) -> bool:
            evidence, was_in_it = trial.evidence[name], ORDER.index(so_far) >= ORDER.index(precision)
            bound = self.accepted(evidence if was_in_it else evidence.without_overflow)[precision]
            if bound.rms <= MEANINGLESS:
                return found[name].within(bound + (slack[name] if slack else _ZERO))
            return was_in_it and (found[name].max < math.inf or bound.max == math.inf)

        classes = self.accepted(next(iter(trial.evidence.values())))
        return next((precision for precision in classes if all(meets(name, precision) for name in found)), None)

    def calibrate(self, distribution: Distribution, weights: WeightSet, seed: int) -> Trial | None:
        """None where the reference itself breaks."""
        if distribution.name in self._banned:
            return None
        trial = Trial(distribution, weights, seed)
        try:
            inputs = self._put(trial)
            truth = right_answer(self.reference, trial, inputs)
            flaw = measure_pytorch(self.reference, trial, inputs, truth)
        except OTHER_CAUSES:
            raise
        except Exception as error:
            with blaming(distribution, self.reference.device):  # An assertion on the device fails all later calls.
                flaw = f"it raises {type(error).__name__}: {str(error)[:200]}"
        if flaw:
            self._broken.append(f"on {trial.description}, {flaw}")
            return None
        self._fresh = trial, truth
        return trial

    def _with(self, distributions: Sequence[Distribution], *weight_sets: WeightSet) -> list[Option]:
        there = [weights for weights in weight_sets if weights is INITIAL or self.reference.has_weights]
        return [(distribution, weights) for distribution in distributions for weights in there]

    def _nudges(self) -> Iterator[Trial]:
        """To follow `first`. Each differs from the one before in a few values of one input, which fools a cache."""
        first, draws = self.first(), self.reference.draws
        steps = min(draws, _MOST_NUDGES) if first else 0
        for step in range(steps):
            assert first is not None
            option = nudged(first.distribution, [draw for draw in range(draws) if draw % steps <= step]), first.weights
            if trial := self._find(f"nudged {step}", [option].copy, first.seed):
                yield trial

    def _paddings(self) -> Iterator[Option]:
        """Which input can hold -inf, and along which axis, only the reference can tell. A mask pads in its place."""
        reference, first = self.reference, self.first()
        if first is None or reference.masks or not reference.survey.uses("max", "logsumexp", "attention"):
            return
        options = [
            minus_infinity(name, axis)
            for name, slot in reference.input_slots.items()
            if slot.dtype.is_floating_point and slot.dtype.itemsize > 1 and name not in reference.discrete_inputs
            for axis in reversed(range(len(slot.shape)))
            if slot.shape[axis] > 1
        ]
        for distribution in options[-_MOST_PADDINGS:] if "minus-infinity" not in self._banned else ():
            with blaming(distribution, reference.device):
                fits = reference.stays_finite(first.weights, reference.draw(distribution, secret_seed()))
            if fits:
                yield distribution, first.weights

    def _fitted(self, name: str, fit: Fit) -> Iterator[Option]:
        """Plain inputs, with weights that are made by watching a call."""
        reference, first = self.reference, self.first()
        if first is None or not reference.parameters or name in self._banned:
            return
        distribution = Distribution(name, first.distribution.description, first.distribution.redraw)
        inputs = reference.draw(distribution, secret_seed())
        with blaming(distribution, reference.device), reference.prepared(scaled("copy", "", {}), "strict") as model:
            weights = fit(model, functools.partial(reference.call, model, inputs))
        del inputs, model
        if weights:
            yield distribution, weights

    def _find_in(self, role: str, group: Sequence[Distribution]) -> Trial | None:
        return self._find(role, lambda: self._with(group, TRAINED, INITIAL))

    def _find(self, role: str, options: Callable[[], Iterable[Option]], seed: int | None = None) -> Trial | None:
        if role not in self._found:
            trial = next(filter(None, (self.calibrate(*option, seed or secret_seed()) for option in options())), None)
            if trial and self._fresh:
                self._keep(trial, self._fresh[1])
            self._found[role] = trial
        return self._found[role]

    def _put(self, trial: Trial) -> Tensors:
        self._fresh = None
        inputs = self.put(trial.inputs or self.reference.draw(trial.distribution, trial.seed))
        trial.checksums = checksums(inputs)
        return inputs

    def _keep(self, trial: Trial, truth: Tensors) -> Tensors:
        inputs, results = self._sizes
        if results <= self._room:
            trial.truth = truth
            self._room -= results
            # On a GPU, drawing again is as quick as copying.
            if self.reference.device == "cpu" and inputs <= self._room:
                trial.inputs = {name: one.clone() for name, one in self.staged().items()}
                self._room -= inputs
        return truth
