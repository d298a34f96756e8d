"""Takes a machine's folders and addresses out of messages, since run folders and datasets are shared."""

import re

_ADDRESS = re.compile(r"://[^\s/'\"()]+(?:/[^\s'\"()]*)?")
# Not after an operand, where a slash divides, but after a compiler's -I or -L.
_FOLDERS = re.compile(r"(?:(?<![\w.)\]>/*])|(?<=-[IL]))~?/(?:[\w.@+=~-]+/+)+(?=[\w.+-])")


def without_paths(text: str) -> str:
    """Of an absolute path only the last part stays, since a home folder can be mounted anywhere."""
    if "/" not in text:
        return text
    return _FOLDERS.sub(".../", _ADDRESS.sub("://<host>", text))
