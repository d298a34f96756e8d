"""The text of training prompts and answers.

The prompts of a search show the bank and the history, which can hold the answer or a later kernel. These are
built from the problem, the hardware and the parent alone.
"""

import re
from collections.abc import Sequence

from ...schemas import Hardware, Message
from ..attempts import Target

_LANGUAGES = {
    "cuda": "CUDA C++ kernels, built with `torch.utils.cpp_extension.load_inline`",
    "cpp": "C++ kernels, built with `torch.utils.cpp_extension.load_inline`",
    "triton": "Triton kernels",
}
_PRECISIONS = {
    "fp32": "Keep the reference's full precision.",
    "reduced": "Only matrix products, convolutions and attention may round their operands to TF32 or fp16.",
    "loose": "Errors of up to 1% of the output's scale are accepted.",
}
_FIRST = """\
Make this PyTorch model faster on {hardware} with your own {language}.

{problem}

Write one Python file that defines `ModelNew`, with the constructor, `state_dict` names and outputs of `Model` in \
{mode} mode. It must be right for any values and weights of these shapes, and {inputs}. {precision}
"""
_UPDATES = "update argument {} (counted from 0) in place as `Model` does, leaving the others unchanged"
_PARENT = """
Here is a verified version.

{kernel}

"""
_IMPROVE = "It runs at {speedup:.3g}x the speed of PyTorch. Improve it with one optimisation. "
_FORM = "State your idea, then give the whole file in one code block."
_REPAIR = "The verifier's verdict is `{status}`.\n\n{detail}\n\nMend it, and give the whole file in one code block."


def task_text(target: Target, problem: str, hardware: Hardware | None, updated_inputs: Sequence[str]) -> str:
    device = target.hardware
    if hardware:
        gpu = f"compute capability {hardware.arch}, {hardware.processors} multiprocessors"
        device += f" ({gpu if hardware.device == 'cuda' else hardware.arch})"
    return _FIRST.format(
        hardware=device,
        language=_LANGUAGES[target.backend],
        problem=_fenced(problem),
        mode="training" if target.mode == "train" else "eval",
        inputs=_UPDATES.format(", ".join(updated_inputs)) if updated_inputs else "leave its inputs unchanged",
        precision=_PRECISIONS[target.accepted_precision],
    )


def ask_translation(target: str) -> Message:
    return Message(role="user", content=f"{target}\n{_FORM}")


def ask_improvement(target: str, kernel: str, speedup: float) -> Message:
    return Message(role="user", content=target + _PARENT.format(kernel=_fenced(kernel)) + ask_more(speedup).content)


def ask_more(speedup: float) -> Message:
    return Message(role="user", content=_IMPROVE.format(speedup=speedup) + _FORM)


def ask_repair(status: str, detail: str) -> Message:
    return Message(role="user", content=_REPAIR.format(status=status, detail=_fenced(detail, "text")))


def answer(idea: str | None, kernel: str, reasoning: str | None = None) -> Message:
    parts = [reasoning and f"<think>\n{reasoning.strip()}\n</think>", idea and f"Idea: {idea}", _fenced(kernel)]
    return Message(role="assistant", content="\n\n".join(filter(None, parts)))


def _fenced(text: str, language: str = "python") -> str:
    fence = "`" + max(re.findall("```+", text), default="``", key=len)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
