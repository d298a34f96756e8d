"""Writes the requests that are out to `RUN/batch/`, and leaves alone every file there that is not purely ours."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from ....schemas import Paused, RequestFile, Started
from .body import request_body
from .interfaces import RequestLog
from .settings import RequestSettings

# The Batch API takes one model a file, and at most 50,000 requests or 200 MB.
FILE_REQUESTS = 50_000
FILE_BYTES = 190_000_000


async def write_requests(
    run: Path, settings: RequestSettings, log: RequestLog, say: Callable[[str], None]
) -> str | None:
    """Replaces our request files by all that is unanswered, and says what to do with them."""
    folder, written = run / "batch", {}
    try:
        folder.mkdir(exist_ok=True)
        for path in _own_files(folder, settings, log):
            path.unlink()
        for model in settings.model_names:
            free_paths = _free_paths(folder, _stem(model, settings), say)
            for lines in _in_files(_lines(model, settings, log)):
                path, data = next(free_paths), b"".join(lines)
                log.add(RequestFile(name=path.name, sha256=hashlib.sha256(data).hexdigest()))
                await log.flush()
                (partial := folder / f".{path.name}.partial").write_bytes(data)
                partial.replace(path)
                written[path] = len(lines)
    except OSError as error:
        raise Paused(f"cannot write to {folder}: {error.strerror}. Mend that, then run the same command") from None
    if not written:
        return None
    return (
        f"{sum(written.values())} requests are in {', '.join(map(str, written))}."
        f" Put their replies, as the Batch API returns them, in {folder / 'replies.jsonl'},"
        " then run the same command again"
    )


def _stem(model: str, settings: RequestSettings) -> str:
    return "requests-" + re.sub(r"[^\w.]+", "_", model) if len(settings.model_names) > 1 else "requests"


def _lines(model: str, settings: RequestSettings, log: RequestLog) -> Iterator[bytes]:
    for request in log.unanswered([model]):
        if (claim := log.spending.open.get(request.id)) and claim.batch:
            body = request_body(request, settings, "max_completion_tokens", claim.reply_limit)
            line = {"custom_id": request.id, "method": "POST", "url": "/v1/chat/completions", "body": body}
            yield json.dumps(line).encode() + b"\n"


def _in_files(lines: Iterator[bytes]) -> Iterator[list[bytes]]:
    file: list[bytes] = []
    size = 0
    for line in lines:
        file.append(line)
        size += len(line)
        if size >= FILE_BYTES or len(file) == FILE_REQUESTS:
            yield file
            file, size = [], 0
    if file:
        yield file


def _free_paths(folder: Path, stem: str, say: Callable[[str], None]) -> Iterator[Path]:
    for number in itertools.count(1):
        path = folder / (f"{stem}-{number}.jsonl" if number > 1 else f"{stem}.jsonl")
        if path.exists():
            say(f"{path} is not as this run wrote it, so it is kept. The requests go under another name.")
        else:
            yield path


def _own_files(folder: Path, settings: RequestSettings, log: RequestLog) -> Iterator[Path]:
    known = {(each.name, each.sha256) for each in log.owned(RequestFile)}
    # Release 0.1 noted no hashes, so what it wrote is known by its name alone.
    by_name = not known and any(
        c.kernelgrove.startswith("0.1.") and c.settings.get("batch") for c in log.owned(Started)
    )
    stems = "|".join(re.escape(_stem(model, settings)) for model in settings.model_names)
    for path in filter(Path.is_file, list(folder.glob("requests*.jsonl"))):
        with path.open("rb") as file:
            is_unchanged = (path.name, hashlib.file_digest(file, "sha256").hexdigest()) in known
        if is_unchanged or (by_name and re.fullmatch(rf"({stems})(-\d+)?", path.stem)):
            yield path
