"""A problem, loaded and warm: its models, its shapes, and the memory that it shares with candidates."""

import contextlib
import copy
import functools
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, Self

import cloudpickle
import torch

from ...schemas import Problem, VerifySettings
from ...schemas.varying import Sizes
from ..build.intercept import import_source
from ..device.arena import Arena, Slot, lay_out, synchronize
from ..device.models import allow_tf32, construct, default_device, lazy_weights, seed_everything, state_of
from ..device.tensors import Tensors, fingerprint, is_finite, output_tensors, tensors_in, with_tensors
from ..refusal import Refusal
from . import neighbours
from .distributions import OWN, Distribution
from .drawing import Drawn, arguments_of, draw, is_discrete, is_mask
from .modes import HALF_DTYPES, Survey, in_float64
from .weight_sets import INITIAL, TRAINED, WeightSet, train_at_random

Arithmetic = Literal["strict", "eager", "tf32"]

UPDATED = "input "
"""Begins the name of a result that the reference leaves in one of its inputs."""

_SMALL_WEIGHTS = 32 << 20


def secret_seed() -> int:
    return secrets.randbits(62)


class Reference:
    def __init__(
        self, problem: Problem, settings: VerifySettings, folder: Path, weights_seed: int, give_way: Callable[[], None]
    ) -> None:
        """`give_way` is called between steps, where this process may be paused."""
        self.give_way = give_way
        self.problem, self.settings, self.device = problem, settings, settings.device
        torch.set_default_dtype(torch.float32)
        torch.backends.cudnn.benchmark = False
        self.init_seed = weights_seed
        seed_everything(self.init_seed)
        home = Path(problem.folder) if problem.folder and os.access(problem.folder, os.R_OK) else None
        neighbours.enter(home, otherwise=folder)
        self._module = import_source(problem.code, folder / "problem.py", seems_in=home)
        if missing := [name for name in ("Model", "get_inputs", "get_init_inputs") if not hasattr(self._module, name)]:
            raise Refusal("unverifiable", f"the problem does not define {' or '.join(missing)}")
        self.init_inputs = arguments_of(self._module.get_init_inputs)
        self._get_inputs = self._module.get_inputs
        self.input_slots: dict[str, Slot]
        self._models: dict[WeightSet, Any] = {}
        self.default_device: str | None = None
        """Set for a problem that makes tensors without saying where."""
        try:
            self._survey()
        except RuntimeError as error:
            if self.device == "cpu" or "cpu" not in str(error).lower():
                raise
            self.default_device = self.device
            self._survey()
        if self.parameters or any(True for _ in self._models[INITIAL].buffers()):
            self._train()
        self.neighbours = neighbours.used_files(home, problem.code)
        self.arena = Arena(self.device, self._arena_size)
        self._moved_up = False

    def at(self, sizes: Sizes) -> Self:
        """The same models, with inputs of other sizes in an arena of their own."""
        other = copy.copy(self)
        other._get_inputs = functools.partial(self._module.get_inputs, **sizes)
        other.drop_harsh_weights()
        other._survey_call()
        other.arena, other._moved_up = Arena(self.device, other._arena_size), False
        return other

    @property
    def has_weights(self) -> bool:
        return TRAINED in self._models

    @property
    def result_slots(self) -> dict[str, Slot]:
        return self.output_slots | {UPDATED + name: self.input_slots[name] for name in self.updated_inputs}

    def model(self, weights: WeightSet) -> Any:
        if weights not in self._models:
            assert weights.change is not None
            self.drop_harsh_weights()
            model = self._construct()
            trained = state_of(self._models[TRAINED])
            for name, values in state_of(model).items():
                if name in trained:
                    values.copy_(trained[name])
            seed_everything(self.init_seed + 2)
            weights.change(model)
            self._models[weights] = model
        return self._models[weights]

    def drop_harsh_weights(self) -> None:
        self._models = {weights: model for weights, model in self._models.items() if weights.change is None}

    def move_inputs(self) -> None:
        self._moved_up = not self._moved_up
        self.input_slots = self.arena.move(self.input_slots, self._moved_up)

    def pickled_init_inputs(self) -> bytes:
        cloudpickle.register_pickle_by_value(self._module)
        return cloudpickle.dumps(self.init_inputs)

    def draw(self, distribution: Distribution, seed: int) -> Tensors:
        tensors = self._draw(distribution, seed, self.discrete_inputs).tensors
        if {name: (tuple(one.shape), one.dtype) for name, one in tensors.items()} != {
            name: (slot.shape, slot.dtype) for name, slot in self.input_slots.items()
        }:
            raise Refusal("unverifiable", "get_inputs returns other shapes from one call to the next")
        return tensors

    def own_copies(self, inputs: Tensors) -> Tensors:
        """For one call, which may change or reshape them."""
        return {name: one.clone() if name in self.changed_inputs else one.detach() for name, one in inputs.items()}

    def arguments_from(self, inputs: Tensors) -> list[Any]:
        return with_tensors(self.arguments, inputs)

    def results_of(self, output: Any, inputs: Tensors) -> Tensors:
        """What a call returned, and what it left in the inputs that it updates."""
        outputs = output_tensors(output, self.device)
        results = outputs | {UPDATED + name: inputs[name] for name in self.updated_inputs}
        if not results or not all(isinstance(one, torch.Tensor) for one in results.values()):
            raise Refusal("unverifiable", "the reference returns something other than tensors and numbers")
        return {name: one.to(self.device, copy=not self.outputs_last) for name, one in results.items()}

    def run(
        self,
        weights: WeightSet,
        inputs: Tensors,
        arithmetic: Arithmetic = "strict",
        mode: contextlib.AbstractContextManager[Any] | None = None,
    ) -> Tensors:
        with self.prepared(weights, arithmetic) as model:
            return self.call(model, inputs, mode)

    def call(
        self, model: Callable[..., Any], inputs: Tensors, mode: contextlib.AbstractContextManager[Any] | None = None
    ) -> Tensors:
        inputs = self.own_copies(inputs)
        with mode or contextlib.nullcontext():
            output = model(*self.arguments_from(inputs))
        return self.results_of(output, inputs)

    def run_in_float64(self, weights: WeightSet, inputs: Tensors) -> Tensors:
        return self.call_in_float64(self.widened(weights), inputs)

    def widened(self, weights: WeightSet) -> Any:
        return copy.deepcopy(self.model(weights)).double()

    def call_in_float64(self, model: Any, inputs: Tensors) -> Tensors:
        self.give_way()
        wide = {
            name: one.to(torch.float64 if one.is_floating_point() else one.dtype, copy=True)
            for name, one in inputs.items()
        }
        with default_device(self.default_device), in_float64():
            return self.results_of(model(*self.arguments_from(wide)), wide)

    def stays_finite(self, weights: WeightSet, inputs: Tensors) -> bool:
        try:
            return all(map(is_finite, self.run(weights, inputs).values()))
        except torch.OutOfMemoryError:
            raise
        except Exception:
            synchronize(self.device)
            return False

    @contextlib.contextmanager
    def prepared(self, weights: WeightSet, arithmetic: Arithmetic) -> Iterator[Any]:
        """The model under the given settings. Its buffers are put back afterwards, so that every run starts alike."""
        self.give_way()
        by_default = arithmetic == "eager" and self.settings.precision != "fp32"
        allow_tf32(products=arithmetic == "tf32", convolutions=arithmetic == "tf32" or by_default)
        model = self.model(weights)
        saved = {name: buffer.clone() for name, buffer in model.named_buffers() if name in self.moving_buffers}
        try:
            with default_device(self.default_device):
                yield model
        finally:
            for name, values in saved.items():
                model.get_buffer(name).copy_(values)

    def _draw(self, distribution: Distribution, seed: int, discrete: tuple[str, ...] = ()) -> Drawn:
        return draw(self._get_inputs, distribution, seed, self.device, discrete)

    def _construct(self) -> Any:
        model = construct(self._module.Model, self.init_inputs, self.init_seed, self.born_on, self.device)
        if lazy_weights(model):
            drawn = self._draw(OWN, self.init_seed)
            with default_device(self.default_device):
                model.eval()(*with_tensors(drawn.arguments, drawn.tensors))
        return model.train(self.settings.mode == "train")

    def _train(self) -> None:
        model = self._models[TRAINED] = self._construct()
        inputs = self.draw(OWN, self.init_seed)
        seed_everything(self.init_seed + 1)
        train_at_random(model, lambda: self.has_infinities or self.stays_finite(TRAINED, inputs))

    def _survey(self) -> None:
        self.born_on: str = self.device
        model = self._construct()
        if self.device != "cpu" and not self.default_device and _bytes(state_of(model)) <= _SMALL_WEIGHTS:
            self.born_on = "cpu"  # As in KernelBench, which some constructors rely on.
            model = self._construct()
        self._models[INITIAL] = model
        self.parameters = frozenset(name for name, _ in model.named_parameters()) & state_of(model).keys()
        self._survey_call()

    def _survey_call(self) -> None:
        """One plain run, to learn the shapes, the operators, and what the reference changes."""
        model = self._models[INITIAL]
        drawn = self._draw(OWN, secret_seed())
        self.arguments, self.draws, inputs = drawn.arguments, drawn.draws, drawn.tensors
        self.discrete_inputs = tuple(name for name, one in inputs.items() if is_discrete(one))
        self.masks = tuple(name for name, one in inputs.items() if is_mask(one))
        self.input_slots, inputs_end = lay_out(inputs, 0, keep_strides=True)

        self.moving_buffers = tuple(name for name, _ in model.named_buffers())
        buffers_before, inputs_before = checksums(dict(model.named_buffers())), checksums(inputs)
        self.survey = Survey()
        with self.prepared(INITIAL, "eager"):
            with self.survey:
                output = model(*with_tensors(self.arguments, {name: one.detach() for name, one in inputs.items()}))
            buffers_after = checksums(dict(model.named_buffers()))
        self.moving_buffers = tuple(name for name in buffers_before if buffers_before[name] != buffers_after.get(name))
        self._sort_inputs(inputs, inputs_before)

        kept = {one.untyped_storage().data_ptr() for one in state_of(model).values()}
        self.outputs_last = not any(one.untyped_storage().data_ptr() in kept for one in tensors_in(output))
        """False if the reference itself returns a tensor of its own, which its next call may overwrite."""
        results = self.results_of(output, inputs)
        outputs = {name: one for name, one in results.items() if not name.startswith(UPDATED)}
        self.has_infinities = not all(map(is_finite, results.values()))
        halves = [one.dtype for one in results.values() if one.dtype in HALF_DTYPES]
        self.half = halves[0] if halves else self.survey.half

        # Weights pass through before any output does, so they share its room.
        self.output_slots, outputs_end = lay_out(outputs, inputs_end, keep_strides=False)
        self.weight_slots, weights_end = lay_out(state_of(model), inputs_end, keep_strides=False)
        self._arena_size = max(outputs_end, weights_end)
        every_slot = (*self.input_slots.values(), *self.output_slots.values(), *self.weight_slots.values())
        self.floor_bytes = sum(slot.size for slot in every_slot)
        self.output_bytes = sum(slot.size for slot in self.output_slots.values())
        read = self.survey.reads.bytes_of([*inputs.values(), *state_of(model).values()])
        self.unread_bytes = max(0, self.floor_bytes - self.output_bytes - read)

    def _sort_inputs(self, inputs: Tensors, before: dict[str, int]) -> None:
        """An input is updated for the caller, or merely overwritten by an `inplace=True` activation, or left alone."""
        after, written = checksums(inputs), self.survey.written
        address = {name: one.untyped_storage().data_ptr() for name, one in inputs.items()}
        self.changed_inputs = frozenset(n for n in inputs if address[n] in written or before[n] != after[n])
        self.updated_inputs = tuple(n for n in inputs if n in self.changed_inputs and written.get(address[n], True))


def checksums(tensors: Tensors) -> dict[str, int]:
    return {name: fingerprint(one.untyped_storage()) for name, one in tensors.items()}


def _bytes(tensors: Tensors) -> int:
    return sum(one.nbytes for one in tensors.values())
