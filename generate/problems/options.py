"""The small languages of `--level`, `--ids`, `--count` and `--max-bytes`."""

import re
from collections.abc import Sequence
from typing import Annotated

from pydantic import ByteSize, TypeAdapter, ValidationError

from ...schemas import InputError
from ..fields import Amount

MAX_NUMBERS = 1_000_000


def parse_numbers(text: str | Sequence[str]) -> list[int]:
    """`"1-3,7"` gives `[1, 2, 3, 7]`: in order, each once. So does `["1-3", "7"]`, from a repeated option."""
    text = text if isinstance(text, str) else ",".join(text)
    numbers: set[int] = set()
    for part in re.split(r"[,\s]+", re.sub(r"\s*[-\u2013]\s*", "-", text).strip(", \t\n")):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        if not match:
            raise InputError(f"cannot read {text!r} as numbers: write them like 1-20,25")
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first:
            raise InputError(f"the range {part} runs backwards: write {last}-{first}")
        if len(numbers) + last - first >= MAX_NUMBERS:
            raise InputError(f"{text!r} names more than {MAX_NUMBERS:,} numbers")
        numbers.update(range(first, last + 1))
    return sorted(numbers)


def parse_bytes(text: str) -> int:
    """`"512MB"` is 512 million bytes, and `"512MiB"` is 512 times 2**20."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt]i?)b?|b)?", text.strip().lower().replace("_", ""))
    try:
        size = int(TypeAdapter(ByteSize).validate_python(f"{match[1]}{match[2] or ''}b")) if match else 0
    except ValidationError:
        size = 0
    if size <= 0:
        raise InputError(f"cannot read {text!r} as a size above zero: write it like 512MB or 2GiB")
    return size


def parse_least_bytes(text: str) -> int:
    """For `--min-bytes`, where 0 turns growing off."""
    return 0 if text.strip() == "0" else parse_bytes(text)


def parse_count(text: str) -> int:
    try:
        return TypeAdapter(Annotated[int, Amount]).validate_python(text)
    except ValidationError:
        raise InputError(f"cannot read {text!r} as a count: write it like 5000, 5,000 or 5k") from None


def format_bytes(size: int) -> str:
    return ByteSize(size).human_readable(decimal=True)
