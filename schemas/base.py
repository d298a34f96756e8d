"""What all stored records share."""

import functools
import hashlib
from importlib import metadata

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 2


class Frozen(BaseModel):
    """An immutable value whose field docstrings become its JSON Schema descriptions."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def content_id(*parts: object) -> str:
    """A short id that depends on nothing but the parts, so a resumed run finds its own records again."""
    digest = hashlib.sha256()
    for part in parts:
        data = str(part).encode("utf-8", "surrogatepass")
        digest.update(len(data).to_bytes(8, "big") + data)
    return digest.hexdigest()[:16]


@functools.cache
def package_version() -> str:
    try:
        return metadata.version("kernelgrove")
    except metadata.PackageNotFoundError:
        return "unknown"
