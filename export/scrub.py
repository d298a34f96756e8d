"""Takes keys, home folders and host names out of text that is about to be published."""

import os
import re
import socket
from pathlib import Path

from ..schemas.paths import without_paths

# Each pattern begins with a literal, which lets `re` skip through a kernel at the speed of `str.find`.
_KEYS = [
    re.compile(rf"{prefix}(?<!\w{prefix}){rest}")
    for prefix, rest in (
        ("sk-", r"(?=[\w-]*\d)[\w-]{20,}"),  # not `sk-first_key_of_the_block`
        ("hf_", r"[A-Za-z0-9]{30,}"),
        ("gh[pousr]_", r"[A-Za-z0-9]{30,}"),
        ("A[KS]IA", r"[A-Z0-9]{16}"),
        ("AIza", r"[\w-]{35}"),
        ("Bearer ", r"[\w.~+/=-]{16,}"),
    )
]
_HOME = re.compile(r"/(?:(?:home|Users)/[\w.@-]+|root\b)")
_OPERAND_END = re.compile(r"(?:[\w.)\]]|\+\+|--)(?<!\W-[IL])(\s*)\Z")
_COMMENT = re.compile(r"#|//|/\*")
_ONLY_A_PATH = re.compile(r"(?:/\w+){3}|/root/\w*\.[A-Za-z]+\b(?!\()|[/\w]*/\.[A-Za-z]")
_HOME_AS_A_WORD = re.compile(r"/(?<=[A-Za-z] /)(?:(?:home|Users)/[\w.@-]+|root)(?=/|\.?(?:\s|$))")
_SECRET_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)$")
_SURROGATE = re.compile("[\ud800-\udfff]")
_IN_MESSAGES = [
    (clue, re.compile(pattern), replacement)
    for clue, pattern, replacement in (
        ("@", r"(?<![\w.-])[\w.-]{2,}@(?![A-Z]+_\d|libcu|plt\b)[A-Za-z][\w.-]{2,}", "<host>"),  # no symbol versions
        ("=", r"\b(\w*(?:KEY|TOKEN|SECRET|PASSWORD)=)\S+", r"\1<key>"),
        ("ip-", r"\bip(?:-\d{1,3}){4}[\w.-]*", "<host>"),
        (".", r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)", "<host>"),
        (".", r"(?<![\w.-])[\w.-]+\.(?:internal|lan|corp|edu|com|org|net)(?![\w(-]|\.\w)", "<host>"),
        (".local", r"(?<![\w.-])(?=[\w.]*[\d-])[\w.-]+\.local(?![\w(-]|\.\w)", "<host>"),  # not PTX's `cvta.local`
        ("[", r"(?m)^\[[A-Za-z][\w.-]*(?=:\d+[\]:])", "[<host>"),  # MPI and glibc
        ("NCCL", r"(?<![\w.-])[\w.-]+(?=:\d+:\d+ \[\d+\] NCCL)", "<host>"),
        ("", r"\b((?:host(?:name)?|node|HOST(?:NAME)?)(?:=|: | ')|on (?:host|node) )[\w.-]*[\d-][\w.-]*", r"\1<host>"),
    )
]


class Scrubber:
    def __init__(self) -> None:
        secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name) and len(value) >= 12]
        self._secrets = sorted(secrets, key=len, reverse=True)
        home = os.path.expanduser("~")
        self._homes = [_HOME]
        if len(Path(home).parts) > 2:
            self._homes.insert(0, re.compile(re.escape(home) + r"(?![\w-])"))
        name, dot, rest = (socket.gethostname() or "localhost").partition(".")
        host, domain = re.escape(name), re.escape(dot + rest)
        self._host = re.compile(rf"{host}(?<![\w-]{host})(?:{domain})?(?![\w-])")
        # A host called "gpu" or "tile" is no reason to touch a kernel.
        self._host_is_distinctive = bool(re.search(r"\w-\w|\d\d", name))

    def code(self, text: str) -> str:
        """Changes only what is private beyond doubt."""
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)  # parquet holds only valid UTF-8
        for secret in self._secrets:
            text = text.replace(secret, "<key>")
        for key in _KEYS:
            text = key.sub("<key>", text)
        for home in self._homes:
            text = home.sub(lambda found: found[0] if _divides(found) else "~", text)
        return self._host.sub("<host>", text) if self._host_is_distinctive else text

    def message(self, text: str) -> str:
        """For the output of compilers and programs."""
        return self._host.sub("<host>", self.prose(text))

    def prose(self, text: str) -> str:
        """For text that may quote such output, from any machine."""
        text = without_paths(_HOME_AS_A_WORD.sub("~", self.code(text)))
        for clue, pattern, replacement in _IN_MESSAGES:
            if clue in text:
                text = pattern.sub(replacement, text)
        return text


def _divides(found: re.Match[str]) -> bool:
    """Whether this slash is an operator, as in `x[i]/root` or `sum /root/n`, and begins no path."""
    text, start = found.string, found.start()
    operand = _OPERAND_END.search(text, max(0, start - 200), start)
    if not operand or text.endswith(("\\n", "\\t"), 0, start):
        return False
    in_comment = _COMMENT.search(text, text.rfind("\n", 0, start) + 1, start)
    return not operand[1] or not (in_comment or _ONLY_A_PATH.match(text, start))
