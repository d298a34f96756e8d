"""The sandboxed side: runs the model, and answers with JSON."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch

from ....schemas import InputError
from ....verify.judge.hardware import require_device
from ....verify.process.supervisor import Context
from .choosing import LayerChoice
from .drafting import ProblemDraft, snake_case
from .records import ExtractedLayer, Extraction, ExtractionTask, LeftLayer
from .sizes import probe_sizes
from .subjects import Subject, build_subject
from .timing import model_ms, shares


def main(context: Context) -> None:
    task: ExtractionTask = context.channel.recv()
    warnings.simplefilter("ignore")
    answer: dict[str, Any]
    try:
        require_device(task.device)
        with torch.no_grad():
            found = take_apart(build_subject(task, context.scratch), task)
        answer = dict(found) | {
            "layers": [dict(layer) for layer in found.layers],
            "left": [dict(layer) for layer in found.left],
        }
    except InputError as error:
        answer = {"error": str(error)}
    except (Exception, SystemExit) as error:
        cause = str(error).strip().partition("\n")[0][:300]
        answer = {"error": f"the model does not run: {type(error).__name__}: {cause}"}
    context.channel.send_bytes(json.dumps(answer).encode())


def take_apart(subject: Subject, task: ExtractionTask) -> Extraction:
    usual = {name: ends.usual for name, ends in subject.sizes.items()}
    plain = subject.callers[None](usual)
    subject.callers[None](probe_sizes(subject.sizes)[0])()  # Lazy layers take their shapes, and libraries start.
    checked: dict[str, str | None] = {}
    known: set[str] = set()
    titles: Counter[str] = Counter()
    layers: list[ExtractedLayer] = []
    left: list[LeftLayer] = []
    for variant, caller in subject.callers.items():
        choice, run = LayerChoice(subject, caller, task.device, checked), caller(usual)
        kinds: dict[str, list[ProblemDraft]] = defaultdict(list)
        for draft in choice.chosen:
            if draft.kind not in known:
                kinds[draft.kind].append(draft)
        known |= kinds.keys()
        timed = shares(subject.model, run, {one.call.site for same in kinds.values() for one in same}, task.device)
        for same in kinds.values():
            first, share = same[0], min(1.0, sum(timed[one.call.site] for one in same))
            # Numbered before any is dropped, so that a name does not depend on the timing.
            titles[name := snake_case(first.call.title)] += 1
            layer = ExtractedLayer(
                name=name if titles[name] == 1 else f"{name}_v{titles[name]}",
                layer=first.call.title,
                places=tuple(one.call.place for one in same),
                share=share,
                varying=first.inputs.ranges,
                variant=variant,
                code=first.code(),
            )
            layers.append(layer)
        if variant is None:
            left = _left(subject, choice, run, task)
    layers.sort(key=lambda layer: -layer.share)
    plain_layers = [layer for layer in layers if not layer.variant]
    kept = [layer for layer in plain_layers if layer.share >= task.min_share][: task.top]
    for one in plain_layers[len(kept) :]:
        reason = f"it is not in the top {task.top}" if one.share >= task.min_share else "its share is too small"
        left.append(LeftLayer(layer=one.layer, calls=len(one.places), share=one.share, reason=reason))
    kept += [layer for layer in layers if layer.variant and layer.layer in {one.layer for one in kept}]
    return Extraction(
        device=task.device,
        sizes=subject.sizes,
        model_ms=model_ms(plain, task.device),
        layers=tuple(kept),
        left=tuple(sorted(left, key=lambda layer: -layer.share)),
    )


def _left(subject: Subject, choice: LayerChoice, run: Callable[[], Any], task: ExtractionTask) -> list[LeftLayer]:
    calls = [(call, reason) for call, reason in choice.left if call.operations]
    timed = shares(subject.model, run, {call.site for call, _ in calls}, task.device)
    alike: dict[tuple[str, str], list[float]] = defaultdict(list)
    for call, reason in calls:
        alike[call.title, reason].append(timed[call.site])
    return [
        LeftLayer(layer=title, calls=len(parts), share=min(1.0, sum(parts)), reason=reason)
        for (title, reason), parts in alike.items()
    ]
