"""The caller's side: finds the model, has the sandbox take it apart, and writes the problems."""

import contextlib
import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path

from ....schemas import Device, InputError, KernelgroveError
from ....schemas.varying import SizeRange
from ....verify.process.fork_server import ForkServer
from ....verify.process.sandbox import Sandbox
from ....verify.toolchain import gpu_count
from ..load import NEEDS_TRANSFORMERS, load_problems
from ..sources import _could_be_hub_id
from ..tables import read_text
from .records import Dtype, Extraction, ExtractionTask

_MOST_BYTES = 64 << 20


def extract(
    model: str | Path,
    out: Path,
    *,
    device: Device | None = None,
    dtype: Dtype | None = None,
    sizes: Mapping[str, SizeRange] | None = None,
    min_share: float = 0.02,
    top: int | None = None,
    timeout_s: float = 900,
    allow_unconfined: bool = False,
) -> Extraction:
    """Profiles a model, and writes a problem into `out` for each distinct layer that is worth a kernel.

    `model` is a problem file, a folder with a transformers config.json, or the name of such a model on the Hub.
    `sizes` replace the ranges of the file's `VARYING`, or those of `batch` and `tokens`. Only the `top` layers with
    at least `min_share` of the model's time are written.
    """
    out = Path(out)
    if not 0 <= min_share <= 1 or (top is not None and top < 1):
        raise InputError("--min-share must be from 0 to 1, and --top at least 1")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    task = ExtractionTask(
        device=device or ("cuda" if gpu_count() else "cpu"),
        dtype=dtype,
        sizes={name: SizeRange(*ends) for name, ends in (sizes or {}).items()},
        min_share=min_share,
        top=top,
        **_find(str(model)),
    )
    if task.code and dtype:
        raise InputError("--dtype is for transformers models; a problem file sets its own dtypes")
    found = _in_the_sandbox(task, timeout_s, allow_unconfined)
    _write({out / f"{layer.name}.py": layer.code for layer in found.layers})
    return found


def _find(model: str) -> dict[str, str | None]:
    """Of a transformers model only the config is needed: a layer's work does not depend on its weights' values."""
    path = Path(os.path.expanduser(model))
    if path.is_file() and path.suffix.lower() != ".json":
        problems = load_problems([str(path)])
        if len(problems) > 1:
            raise InputError(f"{model} holds {len(problems)} problems, and extract takes one model")
        return {"code": problems[0].code, "folder": problems[0].folder}
    if not path.exists() and not _could_be_hub_id(model):
        raise InputError(f"{model} does not exist. Give a problem file, a model's folder, or its OWNER/NAME on the Hub")
    if importlib.util.find_spec("transformers") is None:
        raise InputError(NEEDS_TRANSFORMERS)
    config = path / "config.json" if path.is_dir() else path if path.exists() else _download_config(model)
    if not config.is_file():
        raise InputError(f"{model} has no config.json, so it is no transformers model")
    return {"config": read_text(config)}


def _download_config(name: str) -> Path:
    import httpx2
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "config.json"))
    except (OSError, ValueError, httpx2.HTTPError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{name} is no file here, and the Hub did not give its config.json: {cause}") from None


def _in_the_sandbox(task: ExtractionTask, timeout_s: float, allow_unconfined: bool) -> Extraction:
    sandbox = Sandbox(gpu=task.device == "cuda", readable=(Path(task.folder),) if task.folder else ())
    with contextlib.closing(ForkServer()) as server:
        server.require_confinement(allow_unconfined)
        with contextlib.closing(server.spawn("generate.problems.extraction.worker:main", sandbox)) as child:
            try:
                child.channel.send(task)
                if not child.channel.poll(timeout_s):
                    raise KernelgroveError(f"the model took over {timeout_s:g} s; try a smaller --size, or --timeout")
                answer = json.loads(child.channel.recv_bytes(_MOST_BYTES))
                if "error" in answer:
                    raise InputError(str(answer["error"]))
                return Extraction.model_validate(answer)
            except (EOFError, OSError):
                last_words = child.output().strip().rpartition("\n")[2]
                raise KernelgroveError(f"the model's process {child.ending() or 'was lost'}: {last_words}") from None
            except (ValueError, TypeError, RecursionError):
                raise KernelgroveError("the model's process sent an answer that makes no sense") from None


def _write(files: Mapping[Path, str]) -> None:
    try:
        for path, code in files.items():
            if path.exists() and path.read_bytes() != code.encode():
                raise InputError(f"{path} exists, with another text; delete it, or choose another --out")
        for path, code in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(code.encode())
    except OSError as error:
        raise KernelgroveError(f"cannot write {error.filename}: {error.strerror}") from None
