"""One trial, and how far PyTorch itself is from the right answer on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from ..device.models import summarise
from ..device.tensors import Tensors, is_finite
from ..refusal import Refusal
from .bounds import MEANINGLESS, Evidence, bounds
from .compare import Distance, distance, scale_of
from .distributions import Distribution
from .modes import FREE_CHOICES, OtherChoices, RoundedProducts, Sampling, cut_to_tf32, to_bfloat16, to_half
from .reference import Reference
from .weight_sets import INITIAL, WeightSet

Distances = dict[str, Distance]

_ZERO = Distance(0, 0)


@dataclass
class Trial:
    distribution: Distribution
    weights: WeightSet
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
    eager_ms: float | None = None

    @property
    def name(self) -> str:
        return self.distribution.name + ("" if self.weights is INITIAL else f"+{self.weights.name}-weights")

    @property
    def description(self) -> str:
        return self.distribution.description + ("" if self.weights is INITIAL else f", with {self.weights.description}")

    @property
    def harsh(self) -> bool:
        return self.distribution.harsh or self.weights.change is not None

    def distances(self, results: Tensors, truth: Tensors) -> Distances:
        return {name: distance(results[name], truth[name], self.scales[name]) for name in truth}


def right_answer(reference: Reference, trial: Trial, inputs: Tensors) -> Tensors:
    """From a float64 run. Kept in float32 at least, whose rounding is far below every bound."""
    wide, slots = reference.run_in_float64(trial.weights, inputs), reference.result_slots
    if {name: tuple(one.shape) for name, one in wide.items()} != {name: one.shape for name, one in slots.items()}:
        raise Refusal("unverifiable", "the shape of the reference's output depends on the values of its inputs")
    truth = {}
    for name in slots:
        one = wide.pop(name)
        if name not in trial.scales:
            trial.scales[name] = scale_of(one)
        narrow = one.is_floating_point() and slots[name].dtype != torch.float64
        truth[name] = one.to(torch.float32 if narrow else one.dtype, copy=True, memory_format=torch.contiguous_format)
    return truth


def measure_pytorch(reference: Reference, trial: Trial, inputs: Tensors, truth: Tensors) -> str | None:
    """Fills in the trial's evidence. Returns what makes it unfit, if anything."""
    if not any(trial.scales.values()):
        return "its output is all zeros"
    if not reference.has_infinities and not all(map(is_finite, truth.values())):
        return "its output is not finite"

    sampling = Sampling(inputs, {one.numel() for one in truth.values()})
    with reference.prepared(trial.weights, "strict") as model:
        results = reference.call(model, inputs, sampling)
        trial.buffers = summarise({name: model.get_buffer(name) for name in reference.moving_buffers})
    trial.likeness = min((sampling.closest(results[name]) for name in reference.output_slots), default=0)
    strict = trial.distances(results, truth)
    if reference.survey.uses(*FREE_CHOICES):
        others = trial.distances(reference.run(trial.weights, inputs, mode=OtherChoices()), results)
        if any(others[name].max > min(4 * strict[name].max, 0.1) + 1e-4 for name in truth):
            return "its output depends on an order or a sign that PyTorch leaves free"
    del results

    def with_products(rounding: Callable[[torch.Tensor], torch.Tensor], wanted: bool = True) -> Distances:
        if not wanted or not reference.survey.has_products or reference.half:
            return {}
        return trial.distances(reference.run(trial.weights, inputs, mode=RoundedProducts(rounding)), truth)

    jittered = strict
    if not reference.half:
        jittered = trial.distances(reference.run(trial.weights, jitter(inputs, reference.discrete_inputs)), truth)
    rounded, truncated = with_products(to_half), with_products(cut_to_tf32)
    bfloat = with_products(to_bfloat16, reference.settings.precision == "loose" and trial.harsh)
    uses_tf32 = bool(rounded) and reference.device == "cuda" and reference.survey.defaults_to_tf32
    eager = trial.distances(reference.run(trial.weights, inputs, "eager"), truth) if uses_tf32 else strict
    for name, one in truth.items():
        continuous = one.is_floating_point() and math.isfinite(jittered[name].max)
        evidence = Evidence(
            strict=strict[name],
            jittered=jittered[name] if continuous else _ZERO,
            eager=eager[name],
            rounded=rounded.get(name),
            truncated=truncated.get(name),
            bfloat=bfloat.get(name),
            longest_sum=reference.survey.longest_sum,
            has_steps=reference.survey.has_steps,
            elements=one.numel(),
            harsh=trial.harsh,
            half=reference.half,
            dtype=reference.result_slots[name].dtype,
        )
        trial.evidence[name] = evidence if trial.harsh else evidence.without_overflow
    if any(next(iter(bounds(evidence).values())).rms > MEANINGLESS for evidence in trial.evidence.values()):
        return f"PyTorch's own output is mostly rounding noise ({max(d.rms for d in strict.values()):.1g} off float64)"
    return None


def jitter(inputs: Tensors, exact: tuple[str, ...]) -> Tensors:
    """Moves float32 inputs by their last place. Labels are exact even as floats: 2.9999 would be another class."""

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        last_place = torch.finfo(tensor.dtype).eps
        return torch.empty_like(tensor).uniform_(-last_place, last_place).mul_(tensor).nan_to_num_(0, 0, 0).add_(tensor)

    return {
        name: moved(one) if name not in exact and one.is_floating_point() and one.dtype.itemsize >= 4 else one
        for name, one in inputs.items()
    }
