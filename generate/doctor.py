"""What this machine and endpoint can do, and how to mend what they can't."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ..schemas import TRANSLATION_IDEA, Device, KernelgroveError, VerifySettings
from ..verify import Verifier, gpu_count
from ..verify.toolchain import cuda_tool, has_python_headers
from .authors import rules
from .problems import load_problems

_PROTECTIONS = {
    "namespaces": "allow unprivileged user namespaces (in Docker: a seccomp profile that permits unshare)",
    "read-only-mounts": "use Linux 5.12 or later, with user namespaces",
    "landlock": "use Linux 5.13 or later with Landlock enabled; until then others' code can read your files",
    "no-sockets": "use x86-64 or AArch64 Linux with seccomp",
}


@dataclass(frozen=True)
class Finding:
    subject: str
    state: Literal["ok", "absent", "broken"]
    """Absent: runs work without it. Broken: they do not."""
    text: str


def diagnose(device: Device | None = None, model: str | None = None, base_url: str | None = None) -> Iterator[Finding]:
    """Builds and judges one real kernel. Asks an endpoint or the Hub only if one is configured."""
    gpus = gpu_count()
    yield _found("GPU", gpus > 0, f"{gpus} visible", "nvidia-smi lists none, so runs use the CPU")
    device = device or ("cuda" if gpus else "cpu")
    yield from _verifier(device)
    yield _found("Python.h", has_python_headers(), "pybind candidates can build", "install python3-dev for pybind")
    for tool in ("compute-sanitizer", "ncu") if device == "cuda" else ():
        yield _found(tool, cuda_tool(tool) is not None, "installed", "it comes with the full CUDA toolkit")
    yield _endpoint(model, base_url or os.environ.get("OPENAI_BASE_URL"))
    yield _hub()


def _found(subject: str, present: bool, good: str, advice: str) -> Finding:
    return Finding(subject, "ok" if present else "absent", good if present else advice)


def _verifier(device: Device) -> Iterator[Finding]:
    problem = load_problems([], levels=[1], ids=[1])[0]
    code = rules.write(rules.plan(problem, device), None, TRANSLATION_IDEA, 0, 0)
    try:
        with Verifier(VerifySettings(device=device)) as verifier:
            verdict = verifier.verify(problem, code)
    except KernelgroveError as error:
        yield Finding("compiler and device", "broken", str(error))
        return
    if verdict.status != "verified" or verdict.environment is None:
        yield Finding("compiler and device", "broken", f"a right kernel ends as {verdict.status}: {verdict.detail}")
        return
    found = verdict.environment
    yield Finding("compiler and device", "ok", f"verified a kernel on {found.hardware}, with {found.compiler}")
    for name, advice in _PROTECTIONS.items():
        yield _found(f"sandbox: {name}", name in found.containment, "in force", advice)


def _endpoint(model: str | None, base_url: str | None) -> Finding:
    import openai

    key = os.environ.get("OPENAI_API_KEY", "").strip()
    if not key and not base_url:
        advice = "set OPENAI_API_KEY or --base-url; without a model, the built-in rules write the kernels"
        return Finding("endpoint", "broken" if model else "absent", advice)
    try:
        with openai.OpenAI(api_key=key or "none", base_url=base_url, max_retries=0, timeout=15) as client:
            served = [one.id for one in client.models.list()]
    except (openai.AuthenticationError, openai.PermissionDeniedError):
        return Finding("endpoint", "broken", "it refuses the key in OPENAI_API_KEY")
    except Exception as error:  # Whatever is at that address may answer anything.
        return Finding(
            "endpoint", "broken", f"it lists no models ({type(error).__name__}); does --base-url end in /v1?"
        )
    if model and model not in served:
        return Finding("endpoint", "broken", f"it does not list {model}, but {', '.join(served[:5]) or 'nothing'}")
    return Finding("endpoint", "ok", f"it serves {model or f'{len(served)} models'}")


def _hub() -> Finding:
    import huggingface_hub

    if huggingface_hub.get_token() is None:
        return Finding("Hub", "absent", "to publish, run `hf auth login` or set HF_TOKEN")
    try:
        return Finding("Hub", "ok", f"logged in as {huggingface_hub.whoami()['name']}")
    except Exception as error:
        return Finding("Hub", "absent", f"the token could not be checked ({type(error).__name__}); try `hf auth login`")
