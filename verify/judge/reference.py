"""A problem, loaded and warm: its models, its shapes, and the memory that it shares with candidates."""

import contextlib
import copy
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import cloudpickle
import torch

from ...schemas import Problem, VerifySettings
from ..build.intercept import import_source
from ..device.arena import Arena, Slot, lay_out
from ..device.models import allow_tf32, construct, seed_everything, state_of
from ..device.tensors import Tensors, fingerprint, output_tensors, with_tensors
from ..refusal import Refusal
from .inputs import OWN, Distribution, arguments_of, draw, is_constant_mask, randomise_weights
from .modes import Survey, in_float64

Weights = Literal["initial", "random"]
Arithmetic = Literal["strict", "eager", "tf32"]

_SMALL_WEIGHTS = 32 << 20


def secret_seed() -> int:
    return secrets.randbits(62)


class Reference:
    def __init__(self, problem: Problem, settings: VerifySettings, folder: Path, weights_seed: int) -> None:
        self.problem, self.settings, self.device = problem, settings, settings.device
        torch.set_default_dtype(torch.float32)
        torch.backends.cudnn.benchmark = False
        self.init_seed = weights_seed
        seed_everything(self.init_seed)
        self._module = import_source(problem.code, folder / "problem.py")
        if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if not hasattr(self._module, name)]:
            raise Refusal("unverifiable", f"the problem does not define {' or '.join(missing)}")
        self.init_inputs = arguments_of(self._module.get_init_inputs)
        self.input_slots: dict[str, Slot]
        self._construct_models()
        self._survey()
        self.arena = Arena(self.device, self._arena_size)
        self._moved_up = False

    def move_inputs(self) -> None:
        self._moved_up = not self._moved_up
        self.input_slots = self.arena.move(self.input_slots, self._moved_up)

    def pickled_init_inputs(self) -> bytes:
        cloudpickle.register_pickle_by_value(self._module)
        return cloudpickle.dumps(self.init_inputs)

    def draw(self, distribution: Distribution, seed: int) -> Tensors:
        tensors = draw(self._module.get_inputs, distribution, seed, self.device)[1]
        if {name: (tuple(one.shape), one.dtype) for name, one in tensors.items()} != {
            name: (slot.shape, slot.dtype) for name, slot in self.input_slots.items()
        }:
            raise Refusal("unverifiable", "get_inputs returns other shapes from one call to the next")
        return tensors

    def arguments_from(self, inputs: Tensors) -> list[Any]:
        own = {name: one.clone() if self.mutates_inputs else one.detach() for name, one in inputs.items()}
        return with_tensors(self.arguments, own)

    def run(self, weights: Weights, inputs: Tensors, arithmetic: Arithmetic = "strict") -> Tensors:
        with self.prepared(weights, arithmetic) as model:
            return self.outputs_of(model(*self.arguments_from(inputs)))

    def run_in_float64(self, weights: Weights, inputs: Tensors) -> Tensors:
        model = copy.deepcopy(self.models[weights]).double()
        wide = {
            name: one.to(torch.float64 if one.is_floating_point() else one.dtype, copy=True)
            for name, one in inputs.items()
        }
        with in_float64():
            return self.outputs_of(model(*with_tensors(self.arguments, wide)))

    @contextlib.contextmanager
    def prepared(self, weights: Weights, arithmetic: Arithmetic) -> Iterator[Any]:
        """The model under the given settings. Its buffers are put back afterwards, so that every run starts alike."""
        by_default = arithmetic == "eager" and self.settings.precision != "fp32"
        allow_tf32(products=arithmetic == "tf32", convolutions=arithmetic == "tf32" or by_default)
        model = self.models[weights]
        saved = {name: buffer.clone() for name, buffer in model.named_buffers() if name in self.moving_buffers}
        try:
            yield model
        finally:
            for name, values in saved.items():
                model.get_buffer(name).copy_(values)

    def outputs_of(self, output: Any) -> Tensors:
        outputs = output_tensors(output, self.device)
        if not outputs or not all(isinstance(one, torch.Tensor) for one in outputs.values()):
            raise Refusal("unverifiable", "the reference returns something other than tensors and numbers")
        return {name: one.to(self.device) for name, one in outputs.items()}

    def _construct_models(self) -> None:
        self.born_on: str = self.device
        initial = self._construct()
        if self.device != "cpu" and sum(one.nbytes for one in state_of(initial).values()) <= _SMALL_WEIGHTS:
            self.born_on = "cpu"  # As in KernelBench, which some constructors rely on.
            initial = self._construct()
        self.models: dict[Weights, Any] = {"initial": initial}
        self.parameters = frozenset(name for name, _ in initial.named_parameters()) & state_of(initial).keys()
        if self.parameters or any(True for _ in initial.buffers()):
            self.models["random"] = self._construct()
            seed_everything(self.init_seed + 1)
            randomise_weights(self.models["random"])

    def _construct(self) -> Any:
        model = construct(self._module.Model, self.init_inputs, self.init_seed, self.born_on, self.device)
        return model.train(self.settings.mode == "train")

    def _survey(self) -> None:
        """One plain run, to learn the shapes, the operators, and what the reference changes."""
        self.arguments, inputs = draw(self._module.get_inputs, OWN, secret_seed(), self.device)
        self.has_constant_mask = any(map(is_constant_mask, inputs.values()))
        model = self.models["initial"]
        self.moving_buffers = tuple(name for name, _ in model.named_buffers())
        versions = [one._version for one in inputs.values()]
        before = {name: fingerprint(one.untyped_storage()) for name, one in model.named_buffers()}
        self.survey = Survey()
        with self.prepared("initial", "eager"):
            with self.survey:
                output = model(*with_tensors(self.arguments, inputs))
            outputs = self.outputs_of(output)
            after = {name: fingerprint(one.untyped_storage()) for name, one in model.named_buffers()}
        self.mutates_inputs = versions != [one._version for one in inputs.values()]
        self.moving_buffers = tuple(name for name in before if before[name] != after.get(name))
        self.has_infinities = any(
            one.is_floating_point() and one.numel() and torch.stack(one.aminmax()).isinf().any()
            for one in outputs.values()
        )
        halves = [one.dtype for one in outputs.values() if one.dtype in (torch.float16, torch.bfloat16)]
        self.half = halves[0] if halves else self.survey.half

        self.input_slots, inputs_end = lay_out(inputs, 0, keep_strides=True)
        # Weights pass through before any output does, so they share its room.
        self.output_slots, outputs_end = lay_out(outputs, inputs_end, keep_strides=False)
        self.weight_slots, weights_end = lay_out(state_of(model), inputs_end, keep_strides=False)
        self._arena_size = max(outputs_end, weights_end)
        every_slot = (*self.input_slots.values(), *self.output_slots.values(), *self.weight_slots.values())
        self.floor_bytes = sum(slot.size for slot in every_slot)
