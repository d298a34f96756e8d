"""Calls a candidate once, for NVIDIA's tools to watch. Copied into their sandbox, so it imports nothing of ours."""

import importlib
import inspect
import pickle
import time
from pathlib import Path
from typing import Any

import torch


def main() -> None:
    while not Path("go").exists():
        time.sleep(0.02)
    from torch.utils import cpp_extension  # Importing it touches the GPU.

    libraries, mode = pickle.loads(Path("job.pickle").read_bytes())
    stock = cpp_extension.load_inline

    def load_inline(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        sources = [given.get(name) or [] for name in ("cpp_sources", "cuda_sources")]
        key = (given["name"], "".join("".join(source) for source in sources))
        if key not in libraries:
            return stock(*args, **kwargs)
        folder = Path(f"library{list(libraries).index(key)}").absolute()
        if not folder.exists():
            folder.mkdir()
            (folder / f"{given['name']}.so").write_bytes(libraries[key])
        return cpp_extension._import_module_from_library(given["name"], folder, given.get("is_python_module", True))

    cpp_extension.load_inline = load_inline
    problem, candidate = map(importlib.import_module, ("problem", "candidate"))
    instantiate = importlib.import_module("instantiating").instantiate
    with torch.no_grad(), torch.device("cuda"):
        model = instantiate(candidate.ModelNew, problem.get_init_inputs()).cuda().train(mode == "train")
        inputs = [one.cuda() if torch.is_tensor(one) else one for one in problem.get_inputs()]
    with torch.no_grad():
        model(*inputs)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main()
