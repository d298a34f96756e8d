"""Builds the model that is to be taken apart, and says how to call it at any size."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ....schemas import InputError
from ....schemas.varying import SizeRange, Sizes, varying_sizes
from ....verify.build.intercept import import_source
from ....verify.device.models import construct, seed_everything
from ....verify.device.tensors import map_leaves
from ....verify.judge import neighbours
from .records import ExtractionTask

Caller = Callable[[Sizes], Callable[[], Any]]
"""Draws inputs of these sizes, and gives the call of the model on them."""

_TEXT_SIZES = {
    "cuda": {"batch": SizeRange(1, 8, 2), "tokens": SizeRange(1, 2048, 512)},
    "cpu": {"batch": SizeRange(1, 4, 2), "tokens": SizeRange(1, 256, 32)},
}
_IMAGE_SIZES = {"cuda": {"batch": SizeRange(1, 64, 16)}, "cpu": {"batch": SizeRange(1, 8, 2)}}


@dataclass(frozen=True)
class Subject:
    model: torch.nn.Module
    sizes: dict[str, SizeRange]
    callers: dict[str | None, Caller]
    """The plain way under None, and then each other way in which the model's layers get other shapes."""


def build_subject(task: ExtractionTask, scratch: Path) -> Subject:
    seed_everything(0)
    return _from_file(task, task.code, scratch) if task.code else _from_config(task, task.config or "")


def _from_file(task: ExtractionTask, code: str, scratch: Path) -> Subject:
    home = Path(task.folder) if task.folder else None
    neighbours.enter(home, otherwise=scratch)
    problem = import_source(code, scratch / "whole_model.py", seems_in=home)
    model = construct(problem.Model, list(problem.get_init_inputs()), 0, task.device, task.device).eval()

    def caller(sizes: Sizes) -> Callable[[], Any]:
        drawn = list(problem.get_inputs(**sizes))
        inputs = map_leaves(drawn, lambda _, one: one.to(task.device) if torch.is_tensor(one) else one)
        return lambda: model(*inputs)

    return Subject(model, _replaced(varying_sizes(code), task.sizes), {None: caller})


def _from_config(task: ExtractionTask, text: str) -> Subject:
    import transformers

    try:
        given = dict(json.loads(text))
        config = transformers.CONFIG_MAPPING[given["model_type"]].from_dict(given)
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(f"transformers {transformers.__version__} cannot read its config.json: {error!r}") from None
    dtype = getattr(torch, task.dtype or given.get("dtype") or given.get("torch_dtype") or "float32")
    kind = getattr(transformers, (config.architectures or [""])[0], None)
    with torch.device(task.device):
        model = (kind._from_config if kind else transformers.AutoModel.from_config)(config, dtype=dtype).eval()
    accepted = inspect.signature(model.forward).parameters

    def images(sizes: Sizes) -> Callable[[], Any]:
        side = getattr(config, "image_size", 224)
        shape = sizes["batch"], getattr(config, "num_channels", 3), *([side, side] if isinstance(side, int) else side)
        pixels = torch.randn(shape, dtype=dtype, device=task.device)
        return lambda: model(pixel_values=pixels)

    def tokens(sizes: Sizes, **more: Any) -> Callable[[], Any]:
        ids = torch.randint(config.get_text_config().vocab_size, (sizes["batch"], sizes["tokens"]), device=task.device)
        return lambda: model(input_ids=ids, **more, **({"decoder_input_ids": ids} if config.is_encoder_decoder else {}))

    def tokens_with_positions(sizes: Sizes) -> Callable[[], Any]:
        return tokens(sizes, position_ids=torch.arange(sizes["tokens"], device=task.device).repeat(sizes["batch"], 1))

    if model.main_input_name == "pixel_values":
        return Subject(model, _replaced(_IMAGE_SIZES[task.device], task.sizes), {None: images})
    if model.main_input_name != "input_ids":
        raise InputError(f"it takes {model.main_input_name}, not tokens or images; put it in a problem file")
    sizes = dict(_TEXT_SIZES[task.device])
    longest = getattr(config, "max_position_embeddings", None) or sizes["tokens"].high
    sizes["tokens"] = SizeRange(*(min(size, max(1, longest)) for size in sizes["tokens"]))
    callers: dict[str | None, Caller] = {None: tokens}
    if "position_ids" in accepted:
        callers["with positions for each sequence, as in generate()"] = tokens_with_positions
    return Subject(model, _replaced(sizes, task.sizes), callers)


def _replaced(own: dict[str, SizeRange], given: dict[str, SizeRange]) -> dict[str, SizeRange]:
    if unknown := sorted(given.keys() - own.keys()):
        has = f"its sizes are {' and '.join(own)}" if own else "it has no VARYING"
        raise InputError(f"--size {unknown[0]}: the model has no such size; {has}")
    return own | given
