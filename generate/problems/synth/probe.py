"""Run a draft at toy size, to learn its graph, and to drop it if a speedup could come from noticing it is silly."""

import math
from typing import Any

import torch

from ..graph import Tracer
from .draft import Draft, Value
from .render import ROTATE, for_probe

LEAST_EFFECT = 0.03
"""By which each step, input and parameter must move an output, relative to that output's size."""
LEAST_VARIATION = 0.04
"""By which other inputs must move each output, at full size."""
MOST_UNMOVED = 0.6
"""The share of an output's elements that other inputs may leave as they are. A ReLU leaves a quarter."""

_GLOBALS: dict[str, Any] = {"math": math, "torch": torch, "nn": torch.nn, "F": torch.nn.functional}
exec(ROTATE, _GLOBALS)


class Dropped(Exception):
    """The reason, in the words of the summary."""


class Probe:
    def __init__(self, draft: Draft, result: Value) -> None:
        self._draft, self._dilution = draft, result.dilution
        self._steps: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._skipped: int | None = None
        self._scope: dict[str, Any] = {**_GLOBALS, **draft.toy, "_step": self._step}
        exec(for_probe(draft, result), self._scope)
        torch.default_generator.manual_seed(draft.rng.getrandbits(62))
        self._model = torch.nn.Module()
        self._scope["build"](self._model)
        self._inputs = self._scope["get_inputs"]()

    @torch.inference_mode()
    def checked_graph(self) -> str:
        with Tracer(self._inputs) as tracer:
            self._outputs = self._run(self._inputs)
        graph = tracer.id(self._outputs)
        self._check()
        return graph

    @torch.inference_mode()
    def works_at(self, sizes: dict[str, int]) -> bool:
        """Whether, with these in place of some toy sizes, each output is finite and still depends on the inputs."""
        self._scope |= self._draft.toy | sizes
        try:
            for ours, theirs in zip(*(self._run(self._scope["get_inputs"]()) for _ in range(2)), strict=True):
                if not LEAST_VARIATION * _size(ours) < _distance(ours, theirs) < math.inf:
                    return False
        except (RuntimeError, ValueError, IndexError):
            return False
        return True

    def _check(self) -> None:
        steps = self._steps
        if not all(math.isfinite(_size(output)) for output in self._outputs):
            raise Dropped("its output is not finite")
        self._check_steps_are_new(steps)
        others = self._scope["get_inputs"]()
        for ours, theirs in zip(self._outputs, self._run(others), strict=True):
            self._check_varies(ours, theirs)
        if self._draft.inputs[0].name == "x":  # On standard normal values, a norm would seem to do nothing.
            self._inputs[0] = 1.4 * self._inputs[0] + 0.2
            self._outputs = self._run(self._inputs)
        self._sizes = [_size(output) for output in self._outputs]
        for self._skipped in range(len(steps)):
            self._require_effect(self._inputs, "a step has no effect on the output")
        self._skipped = None
        for position in range(len(others) if len(others) > 1 else 0):
            mixed = [*self._inputs[:position], others[position], *self._inputs[position + 1 :]]
            self._require_effect(mixed, "an input has no effect on the output")
        for name, parameter in self._model.named_parameters():
            if parameter.dim() == 1 or "." not in name:  # A layer's matrix matters if the layer does.
                saved = parameter.clone()
                parameter.add_(torch.randn_like(parameter))
                self._require_effect(self._inputs, "a parameter has no effect on the output")
                parameter.copy_(saved)

    def _run(self, inputs: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._steps = []
        return self._scope["forward"](self._model, *inputs)

    def _step(self, before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
        self._steps.append((before, after))
        return before if len(self._steps) - 1 == self._skipped else after

    def _require_effect(self, inputs: list[torch.Tensor], reason: str) -> None:
        changes = map(_distance, self._outputs, self._run(inputs))
        if all(change < LEAST_EFFECT * size for change, size in zip(changes, self._sizes, strict=True)):
            raise Dropped(reason)

    def _check_steps_are_new(self, steps: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
        for position, (_, after) in enumerate(steps):
            for before, _ in steps[max(0, position - 2) : position]:
                if before.shape == after.shape and _distance(before, after) < LEAST_EFFECT * _size(before):
                    raise Dropped("a step undoes another")

    def _check_varies(self, ours: torch.Tensor, theirs: torch.Tensor) -> None:
        ours, theirs = ours.float(), theirs.float()
        size, difference = _size(ours), ours - theirs
        unmoved = int((difference.abs() <= 1e-4 * size / math.sqrt(ours.numel())).sum()) / ours.numel()
        if unmoved > (0.97 if self._draft.is_sparse else MOST_UNMOVED):
            raise Dropped("its output is constant or saturated")
        # Longer averages shrink the part that varies, and leave the part that the two outputs share.
        varying = _size(difference) ** 2 / self._dilution
        shared = max(0.0, float((ours * theirs).sum()))
        if not varying > LEAST_VARIATION**2 * (shared + varying / 2):
            raise Dropped("its output hardly depends on its inputs")


def _size(tensor: torch.Tensor) -> float:
    return float(torch.linalg.vector_norm(tensor.float()))


def _distance(before: torch.Tensor, after: torch.Tensor) -> float:
    return float(torch.dist(before.float(), after.float()))
