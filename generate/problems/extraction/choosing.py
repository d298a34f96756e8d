"""Chooses the layers to make problems of: the smallest in which there is something to fuse."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ....schemas.varying import Sizes
from ....verify.device.models import construct, state_of
from ....verify.device.tensors import leaves
from .drafting import ProblemDraft
from .recording import Held, LayerCall, Recording, TorchCall
from .signature import NoProblem
from .sizes import probe_sizes
from .subjects import Caller, Subject
from .taps import Site

_LIBRARY_WORK = re.compile(r"linear|conv|matmul|b?mm$|einsum|attention|embedding|lstm|gru|rnn|fft|sort|topk", re.I)
_COPIES = re.compile(r"(cat|stack|clone|contiguous|reshape|flatten|repeat\w*|to|float|type_as|__getitem__|pad)$")
_WORTH_GROWING = 1.15
"""A larger layer is harder to write a kernel for and serves fewer models, so it must offer this much more."""


class LayerChoice:
    def __init__(self, subject: Subject, caller: Caller, device: str, checked: dict[str, str | None]) -> None:
        """`checked` remembers, for each kind of problem, what is wrong with it."""
        self._subject, self._device, self._checked = subject, device, checked
        self._probes = probe_sizes(subject.sizes)
        self._recordings = [Recording(subject.model, caller(sizes)) for sizes in self._probes]
        self._reasons: dict[Site, str] = {}
        root = next(iter(self._recordings[0].calls.values()))
        self.chosen = self._choose(root)
        self.left = self._left(root)
        """The rest, and why: layers that can be no problem, and the largest with nothing to fuse."""

    def _choose(self, call: LayerCall) -> list[ProblemDraft]:
        inside = [draft for child in call.children for draft in self._choose(child)]
        worth = _worth(call)
        if worth <= _WORTH_GROWING * sum(_worth(draft.call) for draft in inside):
            return inside
        # A layer that comes again and again is a problem of its own, whatever joins its copies.
        repeated = Counter(draft.kind for draft in inside if len(draft.call.operations) > 1)
        if max(repeated.values(), default=0) > 1:
            return inside
        try:
            return [self._draft(call)]
        except NoProblem as reason:
            self._reasons[call.site] = str(reason)
            return inside

    def _draft(self, call: LayerCall) -> ProblemDraft:
        calls = [recording.calls[call.site] for recording in self._recordings if call.site in recording.calls]
        if len(calls) < len(self._recordings):
            raise NoProblem("it is not called at every size")
        draft = ProblemDraft(calls, self._recordings[0], self._probes, self._subject.sizes)
        if draft.kind not in self._checked:
            self._checked[draft.kind] = _fault(draft, self._device)
        if fault := self._checked[draft.kind]:
            raise NoProblem(fault)
        return draft

    def _left(self, call: LayerCall) -> list[tuple[LayerCall, str]]:
        chosen = {draft.call.site for draft in self.chosen}

        def visit(call: LayerCall) -> tuple[bool, list[tuple[LayerCall, str]]]:
            below = [] if call.site in chosen else [visit(child) for child in call.children]
            if call.site in chosen or any(is_notable for is_notable, _ in below):
                return True, [one for _, left in below for one in left]
            return call.site in self._reasons, [(call, self._reasons.get(call.site, "it has nothing to fuse"))]

        return visit(call)[1]


def _worth(call: LayerCall) -> float:
    """In results that need never reach memory. A product's counts half, and a lone pointwise pass a quarter."""
    work = [one for one in call.operations if not one.is_view]
    if all(_is_library_work(one) or _COPIES.match(one.function.rpartition(".")[2]) for one in work):
        return 0
    source: dict[int, int] = {}  # The operation whose result each tensor holds, through any views.
    fusible: dict[int, list[bool]] = defaultdict(list)
    for index, one in enumerate(call.operations):
        origins = [source[held.number] for held in _held((one.args, one.kwargs)) if held.number in source]
        if one.is_view:
            source |= {held.number: origins[0] for held in _held(one.result) if origins}
            continue
        for origin in origins:
            fusible[origin].append(not _is_library_work(one))
        source |= {held.number: index for held in _held((one.result, one.written))}
    for held in _held(call.result):
        fusible[source.get(held.number, -1)].append(False)
    worth = 0.0
    for index, one in enumerate(call.operations):
        saved = bool(fusible[index]) and all(fusible[index])
        worth += 0 if one.is_view else 0.5 * saved if _is_library_work(one) else 0.25 + saved
    return worth


def _is_library_work(operation: TorchCall) -> bool:
    return bool(_LIBRARY_WORK.search(operation.function.rpartition(".")[2]))


def _held(value: Any) -> list[Held]:
    return [one for one in tree_leaves(value) if isinstance(one, Held)]


def _fault(draft: ProblemDraft, device: str) -> str | None:
    """The problem must give the layer's own results, with its weights, also at the least sizes."""
    problem: dict[str, Any] = {}
    ranges = draft.inputs.ranges
    every_size: Sequence[Sizes] = [{}, {name: ends.low for name, ends in ranges.items()}][: 1 + bool(ranges)]
    try:
        exec(draft.code(), problem)
        model = construct(problem["Model"], [], 0, device, device)
        for name, weight in state_of(model).items():
            weight.copy_(draft.weights[name])
        for sizes in every_size:
            with torch.device(device):
                inputs = problem["get_inputs"](**sizes)
            torch.testing.assert_close(leaves(model(*inputs)), leaves(draft.call.layer(*inputs)), equal_nan=True)
    except torch.OutOfMemoryError:
        raise
    except AssertionError:
        return "its recorded operations do not give its results again"
    except Exception as error:
        return f"it does not run alone on random inputs ({type(error).__name__})"
    return None
