"""Sends a layer's call to the kernel where that was verified, and says why not everywhere else."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import compiled
from .arguments import ARITY, Admission, admit, parameters_of, positional
from .comparing import tensors_in
from .conditions import ALIGNMENT, PLAIN_TENSORS, VERIFIED, Objection, Unusable
from .instance import Instance
from .rehearsal import habits
from .samples import USUAL, draw
from .watch import Tensors, Watch, has_inner_hooks

_internals: Any = torch._C  # Its functions take a tenth of the time of their public wrappers.
_DEVICE = VERIFIED["device"]
_ON_GPU = _DEVICE == "cuda"
_NOT_CALLED = Objection("new", "it has not been called yet")
_GRADIENTS = Objection("gradients", "gradients are needed; call it under torch.no_grad() to use the kernel")
_AUTOCAST = Objection("autocast", "it was not verified under autocast")
_TRACING = Objection("tracing", "torch.jit.trace cannot see into the kernel")
_RETIRED = Objection("retired", "the swap was undone")
_STREAM = Objection("stream", "the kernel keeps to the default CUDA stream, and another is current")
_COLD = Objection("capture", "it cannot start inside a CUDA graph's capture; call the layer once before")


class Dispatcher:
    """For one layer. A subclass says how the layer runs without the kernel, and whether it is the verified one."""

    def __init__(self, layer: torch.nn.Module, forward: Any) -> None:
        self.layer, self.parameters = layer, parameters_of(forward)
        self.objection: Objection | None = _NOT_CALLED
        """To the last call."""
        self._never: Objection | None = None
        if stale := VERIFIED["stale_buffers"]:
            self._never = Objection("stale", f"the kernel does not update {', '.join(stale)} as the reference does")
        self.__setstate__({})

    def reference(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def weights(self) -> Tensors | Objection:
        """The layer's, by the reference's names. Asked again after each change to the layer."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watch": None, "_instance": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._watch: Watch | None = None
        self._instance: Instance | None = None
        self._refusal: Objection | None = None
        self._device: torch.device | None = None
        self._any_stream = True
        self.handle = compiled.register(self)

    def attempt(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        """The kernel's result, or `NotImplemented`. This is the path of every call, on which each step counts."""
        if kwargs or len(args) != ARITY:
            args = positional(self.parameters, args, kwargs)
        if _internals._is_tracing():
            return self._refuse(_TRACING)
        admission = admit(args)
        objection, device, _ = admission
        if objection or self._never:
            return self._refuse(self._never or objection)
        if _internals.is_grad_enabled() and self.needs_gradients(tensors_in(args)):
            return self._refuse(_GRADIENTS)
        if _internals._is_any_autocast_enabled() and torch.is_autocast_enabled(_DEVICE):
            return self._refuse(_AUTOCAST)
        if _ON_GPU and device.index != _internals._cuda_getDevice():
            with torch.cuda.device(device):
                return self.attempt(args, {})
        watch, instance = self._watch, self._instance
        marks = instance and instance.marks
        if watch is None or device != self._device or watch.changed() or (marks and marks.written()):
            self._prepare(admission, args)
            instance = self._instance
        if instance is None:
            return self._refuse(self._never or self._refusal)
        if not self._any_stream and _internals._cuda_getCurrentRawStream(device.index):
            return self._refuse(_STREAM)
        self.objection = None
        return instance.call(*args)

    def attempt_compiled(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        """What `torch.compile` traces in place of `attempt`."""
        if self._never is not None:
            return NotImplemented
        return compiled.call(self, positional(self.parameters, args, kwargs))

    def needs_gradients(self, tensors: Sequence[torch.Tensor]) -> bool:
        return any(one.requires_grad for one in (*tensors, *self.layer.parameters()))

    def has_registered(self, weights: Sequence[torch.Tensor]) -> bool:
        """A quick yes, if these were the layer's parameters and buffers when it was last looked at."""
        return self._watch is not None and [*map(id, weights)] == self._watch.registered and not self._watch.changed()

    def warm_up(self, device: torch.device) -> Objection | None:
        """Loads and checks the kernel now, on the problem's own inputs, and not in the first call."""
        if not self._never:
            with (
                torch.cuda.device(device) if _ON_GPU else contextlib.nullcontext(),
                torch.autocast(_DEVICE, None, False),
            ):
                self._prepare(Admission(None, device), None)
        return self._never or self._refusal

    def retire(self) -> None:
        self._refuse(_RETIRED)
        self._never, self._watch, self._instance = _RETIRED, None, None

    def warn(self) -> None:
        if self.objection and self.objection not in (_TRACING, _RETIRED):
            self.objection.warn_once()

    def _refuse(self, objection: Objection | None) -> Any:
        self.objection = objection
        if self._instance and self._instance.marks:
            self._instance.marks.clear()
        return NotImplemented

    def _prepare(self, admission: Admission, args: Sequence[Any] | None) -> None:
        self._refuse(self.objection)
        self._watch = self._instance = None
        if _ON_GPU and torch.cuda.is_current_stream_capturing():
            self._refusal = _COLD
            return
        device = self._device = admission.device
        weights = self.weights()
        self._refusal = weights if isinstance(weights, Objection) else _unverified_use(self.layer, weights, device)
        if self._refusal is None and not isinstance(weights, Objection):
            try:
                with _on_the_default_stream():
                    # What one size shows, such as an output that is contiguous by chance, may not hold for the next.
                    self._start(weights, draw(USUAL, device) if args is None or admission.sizes != USUAL else args)
            except Unusable as error:
                self._never = Objection("unusable", str(error))
        self._watch = Watch(self.layer, marked=bool(self._instance and self._instance.marks))

    def _start(self, weights: Tensors, arguments: Sequence[Any]) -> None:
        assert self._device
        for one in weights.values():
            _align_if_mapped(one)
        known = habits(weights, self._device)
        instance = Instance(weights, self._device, copied=known.written)
        instance.check(arguments, self.reference, known.caches)
        self._instance, self._any_stream = instance, known.follows_the_stream or not _ON_GPU


def _unverified_use(layer: torch.nn.Module, weights: Tensors, device: torch.device) -> Objection | None:
    if _ON_GPU and (arch := "{}.{}".format(*torch.cuda.get_device_capability())) != VERIFIED["arch"]:
        return Objection("device", f"it was verified on compute capability {VERIFIED['arch']}, and this GPU has {arch}")
    if has_inner_hooks(layer):
        return Objection("hooks", "the kernel would skip the hooks on its submodules")
    if any(type(one) not in PLAIN_TENSORS for one in weights.values()):
        return Objection("weights", "its weights are no plain tensors")
    if any(one.device != device for one in layer.parameters()):
        return Objection("weights", f"its weights are not on {device}")
    return None


def _align_if_mapped(weight: torch.Tensor) -> None:
    """One that is read straight from a safetensors file starts anywhere. It moves, so as not to be held twice."""
    storage = weight.untyped_storage()
    if weight.data_ptr() % ALIGNMENT and not storage.resizable() and storage.nbytes() == weight.nbytes:
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.data.clone()


@contextlib.contextmanager
def _on_the_default_stream() -> Iterator[None]:
    """As in the verifier: it is not yet known whether the kernel can run on another."""
    if not _ON_GPU:
        yield
        return
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream()):
        yield
    torch.cuda.synchronize()
