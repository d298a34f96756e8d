"""The inputs on which a problem's candidates are tried, each with its right answer and its bounds."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from ...schemas import Precision
from ..device.arena import synchronize
from ..device.models import summarise
from ..device.tensors import Tensors, fingerprint, sample
from ..refusal import Refusal
from .bounds import MEANINGLESS, ORDER, Evidence, bounds
from .compare import Distance, distance, scale_of
from .inputs import MASKED, PLAIN, Distribution, harsh_groups
from .modes import RoundedProducts, Sampling, cut_to_tf32, to_bfloat16, to_half
from .reference import Reference, Weights, secret_seed

Distances = dict[str, Distance]

_CACHE_SHARE = {"cuda": 0.45, "cpu": 0.1}
_ZERO = Distance(0, 0)
_OTHER_CAUSES = (Refusal, torch.OutOfMemoryError, MemoryError)  # Than the distribution.


class UnfitDistribution(Exception):
    """It must go, with this process: it tripped an assertion on the device, or broke the reference once in use."""


@dataclass
class Trial:
    distribution: Distribution
    weights: Weights
    seed: int
    scales: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    likeness: int = 0
    buffers: dict[str, tuple[float, float]] = field(default_factory=dict)
    """How the reference's moving buffers end up."""
    checksums: dict[str, int] = field(default_factory=dict)
    truth: Tensors | None = None
    inputs: Tensors | None = None
    telling: bool | None = None

    @property
    def name(self) -> str:
        return self.distribution.name + ("+random-weights" if self.weights == "random" else "")

    @property
    def description(self) -> str:
        return self.distribution.description + (", with random weights" if self.weights == "random" else "")

    def distances(self, outputs: Tensors, truth: Tensors) -> Distances:
        return {name: distance(outputs[name], truth[name], self.scales[name]) for name in truth}


class TrialSet:
    """Trials are calibrated when first needed. Their numbers are kept; their tensors only while there is room."""

    def __init__(self, banned: frozenset[str]) -> None:
        self.weights_seed = secret_seed()
        self._banned = banned
        self._found: dict[str, Trial | None] = {}
        self._broken: list[str] = []
        self._fresh: tuple[Trial, Tensors] | None = None
        """The trial that was just calibrated, whose inputs are still in the arena, and its right outputs."""

    def attach(self, reference: Reference, memory_bytes: int) -> None:
        self.reference = reference
        inputs = sum(slot.size for slot in reference.input_slots.values())
        outputs = sum(slot.size for slot in reference.output_slots.values())
        # Room is kept for the float64 run and for the candidate, which both need several times the tensors' size.
        self._room = memory_bytes * _CACHE_SHARE[reference.device] - 1.5 * reference.floor_bytes
        self._sizes = inputs, outputs

    def detach(self) -> None:
        self.forget_tensors()
        self.reference.arena.close()
        del self.reference

    def forget_tensors(self) -> None:
        self._room, self._fresh = 0, None
        for trial in filter(None, self._found.values()):
            trial.truth = trial.inputs = None

    def first(self) -> Trial | None:
        return self._find("first", PLAIN, "random", "initial")

    def timed(self) -> Trial | None:
        """Timed calls draw from this trial's distribution: the problem's own, unless the reference breaks on that."""
        return self._find("timed", PLAIN[::-1], "initial", "random")

    def late(self) -> Trial | None:
        """Slipped in after the timed calls, and looking like one. From it on, the inputs have other addresses."""
        timed = self.timed()
        self._fresh = None
        self.reference.move_inputs()
        return timed and self._find("late", PLAIN, timed.weights)

    def checks(self) -> Iterator[Trial]:
        """The likeliest to fail comes first."""
        yield from filter(None, (find() for find in (self.first, self.timed)))
        groups = harsh_groups(self.reference.survey) + [[MASKED]] * self.reference.has_constant_mask
        yield from filter(None, (self._find(group[0].name, group, "random", "initial") for group in groups))

    def why_broken(self) -> str:
        return self._broken[0] if self._broken else "it trips an assertion"

    def stage(self, trial: Trial) -> Tensors:
        """Put the trial's inputs in the arena, and return the right outputs."""
        if self._fresh is not None and self._fresh[0] is trial:
            truth, self._fresh = self._fresh[1], None
            return truth
        self._fresh = None
        inputs = self._put(trial)
        return trial.truth or self._keep(trial, self._truth(trial, inputs))

    def put(self, inputs: Tensors) -> Tensors:
        """Copy inputs to the arena, and return them there."""
        self._fresh = None
        self.reference.arena.put(self.reference.input_slots, inputs)
        return self.reference.arena.tensors(self.reference.input_slots)

    def put_other_than(self, trial: Trial) -> None:
        """Another trial's inputs, since a new draw may be outside the reference's domain."""
        other = self.timed() if trial is self.first() else self.first()
        assert other is not None
        self._put(other)

    def is_telling(self, trial: Trial) -> bool:
        """Whether zeros, and the output for other inputs, would both fail it."""
        if trial.distribution is MASKED:
            return False  # Ones and zeros alone would let nearly any formula pass.
        if trial.telling is None:
            truth = self.stage(trial)
            try:
                other = self.reference.run(trial.weights, self.reference.draw(trial.distribution, secret_seed()))
                synchronize(self.reference.device)
            except _OTHER_CAUSES:
                raise
            except Exception:  # Only some of its draws are in the reference's domain.
                raise UnfitDistribution(trial.distribution.name) from None
            trial.telling = self.grade(trial, trial.distances(other, truth), "loose") is None
            if trial.telling:
                zeros = {name: torch.zeros_like(one) for name, one in truth.items()}
                trial.telling = self.grade(trial, trial.distances(zeros, truth), "loose") is None
        return trial.telling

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
            evidence = trial.evidence[name]
            bound = self.accepted(evidence)[precision]
            if bound.rms <= MEANINGLESS:
                return found[name].within(bound + (slack[name] if slack else _ZERO))
            return ORDER.index(so_far) >= ORDER.index(precision) and (
                found[name].max < math.inf or bound.max == math.inf
            )

        classes = self.accepted(next(iter(trial.evidence.values())))
        return next((precision for precision in classes if all(meets(name, precision) for name in found)), None)

    def calibrate(self, distribution: Distribution, weights: Weights, seed: int) -> Trial | None:
        """None where the reference itself breaks."""
        trial = Trial(distribution, weights, seed)
        self._fresh = None
        try:
            inputs = self._put(trial)
            truth = self._truth(trial, inputs)
            flaw = self._measure(trial, inputs, truth)
        except _OTHER_CAUSES:
            raise
        except Exception as error:
            try:
                synchronize(self.reference.device)
            except RuntimeError:
                raise UnfitDistribution(distribution.name) from None
            flaw = f"it raises {type(error).__name__}: {str(error)[:200]}"
        if flaw:
            self._broken.append(f"on {trial.description}, {flaw}")
            return None
        self._fresh = trial, truth
        return trial

    def _find(self, role: str, distributions: Sequence[Distribution], *weights: Weights) -> Trial | None:
        if role not in self._found:
            options = [
                (distribution, which)
                for distribution in distributions
                for which in weights
                if which in self.reference.models and distribution.name not in self._banned
            ]
            trial = next(filter(None, (self.calibrate(*option, secret_seed()) for option in options)), None)
            if trial and self._fresh:
                self._keep(trial, self._fresh[1])
            self._found[role] = trial
        return self._found[role]

    def _put(self, trial: Trial) -> Tensors:
        inputs = self.put(trial.inputs or self.reference.draw(trial.distribution, trial.seed))
        trial.checksums = checksums(inputs)
        return inputs

    def _keep(self, trial: Trial, truth: Tensors) -> Tensors:
        inputs, outputs = self._sizes
        if outputs <= self._room:
            trial.truth = truth
            self._room -= outputs
            # On a GPU, drawing again is as quick as copying.
            if self.reference.device == "cpu" and inputs <= self._room:
                shared = self.reference.arena.tensors(self.reference.input_slots)
                trial.inputs = {name: one.clone() for name, one in shared.items()}
                self._room -= inputs
        return truth

    def _truth(self, trial: Trial, inputs: Tensors) -> Tensors:
        """Kept in float32 at least, whose rounding is far below every bound."""
        wide, slots = self.reference.run_in_float64(trial.weights, inputs), self.reference.output_slots
        if {name: tuple(one.shape) for name, one in wide.items()} != {name: one.shape for name, one in slots.items()}:
            raise Refusal("unverifiable", "the shape of the reference's output depends on the values of its inputs")
        trial.scales = trial.scales or {name: scale_of(one) for name, one in wide.items()}
        return {
            name: one.to(
                torch.promote_types(slots[name].dtype, torch.float32) if one.is_floating_point() else one.dtype,
                copy=True,
                memory_format=torch.contiguous_format,
            )
            for name, one in wide.items()
        }

    def _measure(self, trial: Trial, inputs: Tensors, truth: Tensors) -> str | None:
        """Learn how PyTorch errs on this trial. Returns what is wrong with it, if anything."""
        reference = self.reference
        if not any(trial.scales.values()):
            return "its output is all zeros"
        if not reference.has_infinities and not all(map(_is_finite, truth.values())):
            return "its output is not finite"

        sampling = Sampling(inputs, {one.numel() for one in truth.values()})
        with reference.prepared(trial.weights, "strict") as model:
            with sampling:
                output = model(*reference.arguments_from(inputs))
            trial.buffers = {name: summarise(model.get_buffer(name)) for name in reference.moving_buffers}
        outputs = reference.outputs_of(output)
        trial.likeness = min(sampling.closest(one) for one in outputs.values())
        strict = trial.distances(outputs, truth)
        del output, outputs

        def with_products(rounding: Callable[[torch.Tensor], torch.Tensor], wanted: bool = True) -> Distances:
            if not wanted or not reference.survey.has_products or reference.half:
                return {}
            with reference.prepared(trial.weights, "strict") as model, RoundedProducts(rounding):
                output = model(*reference.arguments_from(inputs))
            return trial.distances(reference.outputs_of(output), truth)

        jittered = trial.distances(reference.run(trial.weights, _jitter(inputs)), truth)
        rounded, truncated = with_products(to_half), with_products(cut_to_tf32)
        bfloat = with_products(to_bfloat16, reference.settings.precision == "loose" and trial.distribution.harsh)
        uses_tf32 = bool(rounded) and reference.device == "cuda"
        eager = trial.distances(reference.run(trial.weights, inputs, "eager"), truth) if uses_tf32 else strict
        for name, one in truth.items():
            continuous = one.is_floating_point() and math.isfinite(jittered[name].max)
            overflows = name in rounded and not trial.distribution.harsh and not math.isfinite(rounded[name].max)
            trial.evidence[name] = Evidence(
                strict=strict[name],
                jittered=jittered[name] if continuous else _ZERO,
                eager=eager[name],
                rounded=truncated[name] if overflows else rounded.get(name),
                truncated=truncated.get(name),
                bfloat=bfloat.get(name),
                longest_sum=reference.survey.longest_sum,
                elements=one.numel(),
                harsh=trial.distribution.harsh,
                half=reference.half,
            )
        if any(next(iter(bounds(evidence).values())).rms > MEANINGLESS for evidence in trial.evidence.values()):
            return (
                f"PyTorch's own output is mostly rounding noise ({max(d.rms for d in strict.values()):.1g} off float64)"
            )
        return None


def checksums(inputs: Tensors) -> dict[str, int]:
    return {name: fingerprint(one.untyped_storage()) for name, one in inputs.items()}


def _is_finite(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() or not tensor.numel() or bool(torch.stack(tensor.aminmax()).isfinite().all())


def _jitter(inputs: Tensors) -> Tensors:
    def moved(tensor: torch.Tensor) -> torch.Tensor:
        picked = sample(tensor)
        if picked.any() and ((picked == 0) | (picked == 1)).all():
            return tensor  # A mask is exact, and may be compared with 1.
        last_place = torch.finfo(tensor.dtype).eps
        return torch.empty_like(tensor).uniform_(-last_place, last_place).mul_(tensor).add_(tensor)

    return {name: moved(one) if one.is_floating_point() else one for name, one in inputs.items()}
