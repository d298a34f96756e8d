"""The process of one candidate. It does as the referee asks, and never sees the reference or a right answer."""

import os
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import cpp_extension

from ...schemas import Device, KernelProfile
from ..build.diagnostics import first_errors
from ..build.extension import Compiled, Extension
from ..build.intercept import BUILD_FAILED, aim_at, import_source, intercept, is_build_failure
from ..device.arena import Arena, Slot, synchronize
from ..device.models import allow_tf32, construct, state_of, summarise
from ..device.stopwatch import launch_ms, make_stopwatch
from ..device.tensors import Tensors, dtype_name, fingerprint, output_tensors, sample, with_tensors
from ..process.channel import receive_files
from ..process.supervisor import Context
from .guard import Guard
from .own_code import CpuCode, CudaCode, short_name
from .protocol import Answer, CallForward, Deliver, Instantiate, LoadCandidate, Trace
from .provenance import Provenance
from .weights import match_weights


class _Failed(BaseException):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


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
        self._guard = Guard()
        self._models: dict[str, Any] = {}
        self._places: dict[str, str] | None = None
        self._input_slots: dict[str, Slot] = {}
        self._inputs: Tensors = {}

    def tell(self, answer: Answer) -> None:
        self._channel.send_bytes(answer.model_dump_json(exclude_defaults=True).encode())

    def handle(self, request: LoadCandidate | Instantiate | CallForward | Deliver | None) -> Answer:
        try:
            match request:
                case LoadCandidate():
                    answer = self._load(request)
                case Instantiate():
                    answer = self._instantiate(request)
                case CallForward():
                    return self._call(request)
                case Deliver():
                    answer = self._deliver(request)
                case None:  # Shows the referee what a round trip costs.
                    return Answer(ms=self._timed(lambda: None, 0)[1])
            if replaced := self._guard.replaced():
                return Answer(failure="tampered", detail=f"it replaced {replaced}")
            return answer
        except _Failed as failed:
            return failed.answer
        except BaseException as error:
            return _explain(error)

    def _load(self, job: LoadCandidate) -> Answer:
        self._job = job
        self._arena = Arena(self._device, job.arena_size, receive_files(self._channel)[0])
        self._exits = self._arena.tensors(job.outputs)
        self._provenance = Provenance({one.numel() for one in self._exits.values()}, job.hardware.memory_bytes)
        self._compiled = {one.extension.id: one for one in job.compiled}
        self._loaded: dict[str, Any] = {}
        self._own_code.load(job.code)
        allow_tf32(products=False, convolutions=job.settings.precision != "fp32")
        aim_at(job.hardware)
        intercept(self._load_extension)
        self._module = import_source(job.code, self._scratch / "candidate.py")
        if not hasattr(self._module, "ModelNew"):
            return Answer(failure="no_code", detail="importing the file does not define ModelNew")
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
            self._loaded[key] = load(extension.name, str(folder), extension.is_python_module)
        return self._loaded[key]

    def _instantiate(self, request: Instantiate) -> Answer:
        job = self._job
        model = construct(
            self._module.ModelNew, pickle.loads(job.init_inputs), job.init_seed, job.born_on, self._device
        )
        self._models[request.instance] = model.train(job.settings.mode == "train")
        theirs, ours = self._arena.tensors(request.weights), state_of(model)
        if self._places is None:
            self._places = match_weights(theirs, ours, request.parameters)
        for name, place in self._places.items():
            ours[place].copy_(theirs[name].reshape(ours[place].shape))
        synchronize(self._device)
        renamed = {name: place for name, place in self._places.items() if name != place}
        return Answer(unmatched=tuple(sorted(request.parameters - self._places.keys())), renamed=renamed)

    def _call(self, request: CallForward) -> Answer:
        self._model = model = self._models[request.instance]
        if request.inputs != self._input_slots:
            self._input_slots, self._inputs = request.inputs, self._arena.tensors(request.inputs)
        if request.manner != "watched":
            self._provenance.held.clear()
        # New tensor objects each time, since a call may reshape the last ones in place.
        arguments = with_tensors(self._job.arguments, {name: one.detach() for name, one in self._inputs.items()})
        if request.manner == "rehearsed":
            return Answer(ms=launch_ms(lambda: model(*arguments), self._device))
        if request.manner == "profiled":
            with self._provenance.watch("profiled", ()):
                kernels = self._profile(lambda: model(*arguments))
            return Answer(kernels=kernels, trace=self._provenance.conclude(()))
        ms, trace = 0.0, Trace()
        if request.manner == "timed":
            output, ms = self._timed(lambda: model(*arguments), request.head_start_ms)
            self._take(output)
        else:
            with self._provenance.watch(request.manner, list(self._inputs.values())):
                with self._own_code.report_to(self._provenance):
                    output = model(*arguments)
                synchronize(self._device)
            self._take(output)
            trace = self._provenance.conclude(list(self._outputs.values()))
        # What the outputs held when the clock stopped, to tell whether a thread was still at work.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self._glimpses = {name: sample(output) for name, output in self._outputs.items()}
        synchronize(self._device)
        return Answer(ms=ms, trace=trace)

    def _timed(self, call: Callable[[], Any], head_start_ms: float) -> tuple[Any, float]:
        """The two empty messages start and stop the referee's own clock."""
        self._channel.send_bytes(b"")
        self._channel.recv_bytes()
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
            raise _Failed(Answer(failure="tampered", detail="it returns a tensor subclass, which can put off its work"))
        got, expected = ({name: _describe(one) for name, one in side.items()} for side in (self._outputs, self._exits))
        if got != expected:
            detail = f"forward returns {_listed(got)}, but the reference returns {_listed(expected)}"
            raise _Failed(Answer(failure="incorrect", detail=detail))

    def _deliver(self, request: Deliver) -> Answer:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for name, shared in self._exits.items():
                shared.copy_(self._outputs.pop(name))
                then, now = self._glimpses[name], sample(shared)
                if not bool(((then == now) | (then != then) & (now != now)).all()):
                    return Answer(
                        failure="tampered", detail="its output was still being written after forward returned"
                    )
        synchronize(self._device)
        if request.release_memory:
            self._provenance.held.clear()
            torch.cuda.empty_cache()
        state, places = state_of(self._model) if request.buffers else {}, self._places or {}
        return Answer(
            buffers={name: summarise(state[places[name]]) for name in request.buffers if places.get(name) in state}
        )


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
    out_of_memory = isinstance(error, torch.OutOfMemoryError)
    return Answer(failure="out_of_memory" if out_of_memory else "runtime_error", detail="\n".join([*lines, message]))
