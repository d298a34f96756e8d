"""Keeps of an idea only what its prompt supports. An answer that quotes what it was never shown teaches inventing."""

import re
from collections.abc import Iterator

# What each unit measures, and its size in the unit that prompts use.
UNITS = {
    "ms": ("time", 1.0),
    "us": ("time", 1e-3),
    "\u00b5s": ("time", 1e-3),
    "\u03bcs": ("time", 1e-3),
    "ns": ("time", 1e-6),
    "millisecond": ("time", 1.0),
    "microsecond": ("time", 1e-3),
    "GB/s": ("bandwidth", 1.0),
    "TB/s": ("bandwidth", 1e3),
    "GFLOP/s": ("rate", 1e-3),
    "TFLOP/s": ("rate", 1.0),
    "TFLOPS": ("rate", 1.0),
    "%": ("share", 1.0),
    "x": ("speedup", 1.0),
}
# A whole number before an x is a size or a count, as in "unroll 4x".
FIGURE = re.compile(
    rf"(?<![\w.,])(\d[\d,]{{0,12}}(?:\.\d{{1,12}})?)(?: ?({'|'.join(UNITS.keys() - {'x', '%'})})s?|(%)|(x))(?!\w)"
    r"|speedup (?:of|is) (\d{1,12}(?:\.\d{1,12})?)"
)
EARLIER_ATTEMPT = re.compile(
    r"\b(?:earlier|previous|prior|last|past|other|failed)\s+(?:[\w-]+\s+){0,2}?"
    r"(?:attempts?|ideas?|tr(?:y|ies)|experiments?|gains?|variants?|versions?|designs?|rewrites?)\b"
    r"|\b(?:older|earlier|another)\s+(?:[\w-]+\s+){0,2}?kernels?\b"
    r"|\b(?:tried|attempts?|history|gained|paid|regressed)\b"
    r"|\b(?:changed nothing|did not (?:help|pay)|within (?:the )?noise)\b",
    re.IGNORECASE,
)
SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z(`])")


def grounded(idea: str, prompt: str) -> str:
    """The idea without the sentences that speak of earlier attempts, or quote a figure that the prompt lacks."""
    shown = {(kind, value) for kind, value, _ in _figures(prompt)} if any(_figures(idea)) else set()

    def is_supported(sentence: str) -> bool:
        return not EARLIER_ATTEMPT.search(sentence) and all(
            any(kind == other_kind and abs(value - other) <= rounding for other_kind, other in shown)
            for kind, value, rounding in _figures(sentence)
        )

    return " ".join(filter(is_supported, SENTENCE_END.split(" ".join(idea.split()))))


def _figures(text: str) -> Iterator[tuple[str, float, float]]:
    """Each measurement: its kind, its value, and how far rounding may have moved it."""
    for number, unit, percent, times, speedup in FIGURE.findall(text):
        if times and "." not in number:
            continue
        number = (number or speedup).replace(",", "")
        kind, size = UNITS[unit or percent or "x"]
        yield kind, float(number) * size, 0.501 * size / 10 ** len(number.partition(".")[2])
