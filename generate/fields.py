"""Types for settings, which take values as people type them."""

import re
from decimal import Decimal
from pathlib import Path

from pydantic import BeforeValidator

MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}


def _amount(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A comma must group thousands: "1,5M" is 1.5 million to some people, and must not be read as 15.
    number = r"(?:\d{1,3}(?:[,_ ]\d{3})+|\d*)(?:\.\d+)?(?:e\d{1,2})?"
    match = re.fullmatch(rf"(?=\.?\d)({number}) ?([kmbg]?)", value.strip().lower(), re.ASCII)
    if not match:
        raise ValueError(f"cannot read {value!r} as a number: write it like 5000000, 5,000,000 or 5M")
    return Decimal(re.sub(r"[,_ ]", "", match[1])) * MULTIPLES[match[2]]


Amount = BeforeValidator(_amount)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
