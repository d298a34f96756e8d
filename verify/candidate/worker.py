"""The process of one candidate. It does as the referee asks, and never sees the reference or a right answer."""

import contextlib
import functools
import os
import pickle
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any, cast
from unittest import mock

import torch
from torch.utils import cpp_extension

from ...schemas import Device, KernelProfile
from ...schemas.weights import match_weights
from ..build.diagnostics import first_errors
from ..build.extension import Compiled, Extension
from ..build.intercept import BUILD_FAILED, aim_at, import_source, intercept, is_build_failure
from ..device.arena import Arena, Slot, synchronize
from ..device.cpu_threads import current_core, move_to
from ..device.cuda_driver import free_unused
from ..device.models import allow_tf32, construct, default_device, shape_lazy_weights, state_of, summarise
from ..device.stopwatch import Lap, launch_ms, make_stopwatch
from ..device.tensors import Tensors, dtype_name, fingerprint, output_tensors, sample, with_tensors
from ..process.channel import receive_files
from ..process.supervisor import Context
from ..refusal import Refusal
from .earlier_outputs import EarlierOutputs
from .fences import Fences
from .guard import Guard
from .own_code import CpuCode, CudaCode, short_name
from .protocol import (
    Answer,
    CallForward,
    Command,
    Deliver,
    End,
    Failure,
    Instantiate,
    LoadCandidate,
    Manner,
    Trace,
    UseArena,
)
from .provenance import Provenance

_MISSING_RUNTIME = re.compile(r"libcudart[\w.]*: cannot open shared object file")
_LAUNCH_LIMITS = (
    "Most likely a launch was refused, there or earlier. A block has at most 1,024 threads, a grid at most 65,535 "
    "blocks along y and z, no size may be 0, and over 48 KB of dynamic shared memory needs cudaFuncSetAttribute."
)


class _MachineFault(BaseException):
    """Passes any `except Exception` with which the candidate would fall back to PyTorch."""


def main(context: Context) -> None:
    torch.set_grad_enabled(False)
    worker = _Worker(context, context.channel.recv())
    answer = Answer(containment=context.containment)
    while True:
        worker.tell(answer)
        try:
            request = context.channel.recv()
        except EOFError:
            return
        answer = worker.handle(request)


class _Worker:
    def __init__(self, context: Context, device: Device) -> None:
        """All that does not depend on the candidate, so that it is done while the previous one is being judged."""
        self._channel, self._scratch, self._device = context.channel, context.scratch, device
        self._stopwatch = make_stopwatch(device)
        warm = torch.ones(1 << 13, device=device)
        fingerprint(warm.untyped_storage())
        sample(warm)
        self._own_code = CudaCode(context.scratch) if device == "cuda" else CpuCode(context.scratch)
        # A binding that is given wrong arguments prints them all, and their values would bury its message.
        mock.patch.object(torch._tensor_str, "_str", lambda tensor, **_: f"<{_describe(tensor)}>").start()
        self._guard = Guard()
        self._models: dict[str, Any] = {}
        self._places: dict[str, str] | None = None
        self._earlier_outputs = EarlierOutputs()
        self._fenced_weights: list[list[torch.Tensor]] = []

    def tell(self, answer: Answer) -> None:
        self._channel.send_bytes(answer.model_dump_json(exclude_defaults=True).encode())

    def handle(self, request: Command) -> Answer:
        try:
            match request:
                case LoadCandidate():
                    answer = self._load(request)
                case UseArena():
                    answer = self._use_arena(request)
                case Instantiate():
                    answer = self._instantiate(request)
                case CallForward():
                    return self._call(request)
                case Deliver():
                    answer = self._deliver(request)
                case None:  # Shows the referee what a round trip costs.
                    return Answer(ms=self._timed(lambda: None, current_core(), 0).ms)
            if replaced := self._guard.replaced():
                return Answer(failure="tampered", detail=f"it replaced {replaced}")
            return answer
        except Refusal as refusal:
            return Answer(failure=cast(Failure, refusal.status), detail=refusal.detail)
        except _MachineFault as fault:
            return Answer(failure="harness_error", detail=str(fault))
        except BaseException as error:
            return _explain(error)

    def _load(self, job: LoadCandidate) -> Answer:
        self._job = job
        self._provenance = Provenance(job.hardware.memory_bytes, lambda seconds: self.tell(Answer(tracing_s=seconds)))
        self._compiled = {one.extension.id: one for one in job.compiled}
        self._loaded: dict[str, Any] = {}
        self._own_code.load(job.code)
        for name, content in job.neighbours.items():
            (self._scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (self._scratch / name).write_bytes(content)
        sys.path.append(str(self._scratch))
        allow_tf32(products=False, convolutions=job.settings.precision != "fp32")
        aim_at(job.hardware)
        intercept(self._load_extension)
        with self._own_code.constructing():
            self._module = import_source(job.code, self._scratch / "candidate.py")
        if not hasattr(self._module, "ModelNew"):
            return Answer(failure="no_code", detail="importing the file does not define ModelNew")
        return Answer()

    def _use_arena(self, layout: UseArena) -> Answer:
        self._layout = layout
        self._arena = Arena(self._device, layout.size, receive_files(self._channel)[0])
        self._exits = self._arena.tensors(layout.outputs)
        self._provenance.output_sizes = {one.numel() for one in self._exits.values()}
        self._input_slots: dict[str, Slot] = {}
        self._inputs: Tensors = {}
        self._older: Tensors = {}
        return Answer()

    def _load_extension(self, extension: Extension) -> Any:
        key = extension.id
        if key not in self._loaded:
            if key not in self._compiled:
                self.tell(Answer(wants=extension))
                self._compiled[key] = self._channel.recv()
            compiled: Compiled = self._compiled[key]
            if compiled.library is None:
                raise RuntimeError(f"{BUILD_FAILED} '{extension.name}':\n{compiled.error}")
            folder = self._scratch / key
            folder.mkdir(exist_ok=True)
            (folder / f"{extension.name}.so").write_bytes(compiled.library)
            load = cpp_extension._import_module_from_library
            try:
                self._loaded[key] = load(extension.name, str(folder), extension.is_python_module)
            except (ImportError, OSError) as error:
                if missing := _MISSING_RUNTIME.search(f"{error} {error.__cause__}"):
                    raise _MachineFault(f"{missing[0]}; put the CUDA toolkit's lib64 on LD_LIBRARY_PATH") from None
                raise
        return self._loaded[key]

    def _instantiate(self, request: Instantiate) -> Answer:
        job, theirs = self._job, self._arena.tensors(request.weights)
        with self._own_code.constructing():
            arguments = pickle.loads(job.init_inputs)
            model = construct(self._module.ModelNew, arguments, job.init_seed, job.born_on, self._device)
        self._models[request.instance] = model.train(job.settings.mode == "train")
        shape_lazy_weights(model, theirs)
        ours = state_of(model)
        if self._places is None:
            learnt = {name for name, one in ours.items() if isinstance(one, torch.nn.Parameter)}
            self._places = match_weights(theirs, ours, request.parameters, learnt)
        for name, place in self._places.items():
            ours[place].copy_(theirs[name].reshape(ours[place].shape))
        synchronize(self._device)
        renamed = {name: place for name, place in self._places.items() if name != place}
        return Answer(unmatched=tuple(sorted(request.parameters - self._places.keys())), renamed=renamed)

    def _call(self, request: CallForward) -> Answer:
        self._model, self._manner = self._models[request.instance], request.manner
        if request.inputs != self._input_slots:
            self._input_slots, self._inputs = request.inputs, self._arena.tensors(request.inputs)
        if request.manner != "watched":
            self._provenance.held.clear()
        self._fenced = request.fenced_at is not None
        ms, starved, trace = 0.0, 0.0, Trace()
        with default_device(self._job.default_device):
            if request.manner == "rehearsed":
                return Answer(ms=launch_ms(lambda: self._forward(self._own_copies(self._inputs)), request.core))
            if request.manner == "profiled":
                forward = self._forward(self._inputs)
                with self._provenance.watch("profiled", ()):
                    kernels = self._profile(forward)
                return Answer(kernels=kernels, trace=self._provenance.conclude(()))
            if request.manner == "timed":
                move_to(request.core, self._device)
                if request.warm_up:
                    self._forward(self._own_copies(self._older_inputs()))()
                output, ms, starved, _ = self._timed(self._forward(self._inputs), request.core, request.head_start_ms)
                self._take(output)
            elif request.fenced_at is None:
                trace = self._watched(request.manner, self._inputs, contextlib.nullcontext())
            else:
                trace = self._fenced_call(request.fenced_at)
        # What the outputs held when the clock stopped, to tell whether a thread was still at work.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self._glimpses = {name: sample(output) for name, output in self._outputs.items()}
        synchronize(self._device)
        return Answer(ms=ms, starved=starved, trace=trace)

    def _forward(self, inputs: Tensors) -> Callable[[], Any]:
        """With new tensor objects, since a call may reshape the last ones in place."""
        arguments = with_tensors(self._layout.arguments, {name: one.detach() for name, one in inputs.items()})
        return functools.partial(self._model, *arguments)

    def _own_copies(self, inputs: Tensors) -> Tensors:
        return {name: one.clone() if name in self._layout.changed_inputs else one for name, one in inputs.items()}

    def _older_inputs(self) -> Tensors:
        self._older = self._older or {name: one.clone() for name, one in self._inputs.items()}
        return self._older

    def _watched(self, manner: Manner, inputs: Tensors, below: contextlib.AbstractContextManager[Any]) -> Trace:
        forward, changed = self._forward(inputs), self._layout.changed_inputs
        with below, self._provenance.watch(manner, [one for name, one in inputs.items() if name not in changed]):
            with self._own_code.report_to(self._provenance):
                output = forward()
            synchronize(self._device)
        self._take(output)
        return self._provenance.conclude(list(self._outputs.values()), [inputs[name] for name in changed])

    def _fenced_call(self, end: End) -> Trace:
        fences = Fences(self._device, end, self._job.hardware.memory_bytes)
        self._fenced_weights.append(fences.weights)
        with fences.around(self._model, self._inputs) as inputs:
            trace = self._watched("watched", inputs, fences)
        self._provenance.held.clear()
        if where := fences.overwritten():
            raise Refusal("incorrect", f"it writes {where}")
        return trace

    def _timed(self, call: Callable[[], Any], core: int, head_start_ms: float) -> Lap:
        """The two empty messages start and stop the referee's own clock."""
        self._channel.send_bytes(b"")
        self._channel.recv_bytes()
        move_to(core, self._device)
        result = self._stopwatch(call, head_start_ms)
        self._channel.send_bytes(b"")
        return result

    def _profile(self, call: Callable[[], Any]) -> tuple[KernelProfile, ...]:
        spills = {name: size for one in self._compiled.values() for name, size in one.spill_bytes.items()}
        return tuple(
            kernel.model_copy(update={"name": short_name(kernel.name), "spill_bytes": spills.get(kernel.name)})
            for kernel in self._own_code.profile(call, self._provenance)
        )

    def _take(self, output: Any) -> None:
        self._outputs: Tensors = output_tensors(output, self._device)
        if any(
            isinstance(o, torch.Tensor) and type(o) not in (torch.Tensor, torch.nn.Parameter)
            for o in self._outputs.values()
        ):
            raise Refusal("tampered", "it returns a tensor subclass, which can put off its work")
        got, expected = ({name: _describe(one) for name, one in side.items()} for side in (self._outputs, self._exits))
        if got != expected:
            raise Refusal("incorrect", f"forward returns {_listed(got)}, but the reference returns {_listed(expected)}")

    def _deliver(self, request: Deliver) -> Answer:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for name, shared in self._exits.items():
                shared.copy_(self._outputs[name])
                then, now = self._glimpses[name], sample(shared)
                if not bool(((then == now) | (then != then) & (now != now)).all()):
                    return Answer(
                        failure="tampered", detail="its output was still being written after forward returned"
                    )
            self._let_go_of_outputs()
        synchronize(self._device)
        state, places = state_of(self._model) if request.buffers else {}, self._places or {}
        buffers = summarise({name: state[places[name]] for name in request.buffers if places.get(name) in state})
        del self._model, state
        for instance in request.drop:
            del self._models[instance]
        free_unused()
        if request.release_memory:
            self._provenance.held.clear()
            torch.cuda.empty_cache()
        return Answer(buffers=buffers)

    def _let_go_of_outputs(self) -> None:
        outputs, self._outputs = self._outputs, {}
        if not self._layout.outputs_last or self._manner == "sabotaged":
            return
        if self._earlier_outputs.changed():
            raise Refusal("incorrect", "a call overwrote the output of an earlier one; return a new tensor each time")
        inputs = {one.untyped_storage().data_ptr() for one in self._inputs.values()}
        for output in () if self._fenced else outputs.values():
            self._earlier_outputs.keep(output, but_not_at=inputs)


def _describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return f"a {type(value).__name__}"
    return f"a {dtype_name(value.dtype)} tensor of shape {tuple(value.shape)} on {value.device.type}"


def _listed(outputs: dict[str, str]) -> str:
    return ", ".join(f"[{name}] {text}" if name else text for name, text in outputs.items()) or "nothing"


def _explain(error: BaseException) -> Answer:
    message = f"{type(error).__name__}: {error}".replace(f"{os.getcwd()}/", "").encode(errors="replace").decode()
    if is_build_failure(error):
        return Answer(failure="build_error", detail=first_errors(message) if BUILD_FAILED in message else message)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith("/candidate.py")]
    lines = [f"line {frame.lineno}, in {frame.name}: {frame.line}" for frame in frames[-4:]]
    if "CUDA error" in message:
        message = message.partition("\n")[0]  # The rest is PyTorch's advice on debugging.
        message += f"\n{_LAUNCH_LIMITS}" * ("invalid argument" in message or "invalid configuration" in message)
    out_of_memory = isinstance(error, torch.OutOfMemoryError)
    return Answer(failure="out_of_memory" if out_of_memory else "runtime_error", detail="\n".join([*lines, message]))
