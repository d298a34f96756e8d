"""The records that searches leave in the run log."""

from typing import Literal

from pydantic import Field, JsonValue

from .base import Frozen, content_id
from .verdict import Backend, Verdict, VerifySettings

Category = Literal[
    "memory_access",
    "asynchrony",
    "precision",
    "compute",
    "parallelism",
    "control_flow",
    "algorithm",
    "translation",
]
Command = Literal["run", "import", "eval", "serve", "rl-rows"]
Purpose = Literal["translate", "ideas", "implement", "improve", "repair"]
Style = Literal["guided", "short", "chat"]
"""How a model is asked. `short` and `chat` are the prompts of the training rows."""
TRANSLATION_IDEA = "Translate the PyTorch model into a correct custom kernel."
UNSTATED_IDEA = "The reply stated no idea."


class Started(Frozen):
    """A command began to write to the run."""

    kind: Literal["started"] = "started"
    time: float
    """Unix time, as everywhere in the log."""
    command: Command
    kernelgrove: str
    verify: VerifySettings
    settings: dict[str, JsonValue] = {}
    """The search's settings. Never a key."""


class Stopped(Frozen):
    """That command ended in an orderly way."""

    kind: Literal["stopped"] = "stopped"
    time: float
    outcome: Literal["finished", "paused", "failed"]
    reason: str = ""


class Search(Frozen):
    """One independent tree, on one problem and one kind of hardware."""

    kind: Literal["search"] = "search"
    id: str
    problem_id: str
    hardware: str
    seed: int = 0
    backend: Backend


class SearchEnded(Frozen):
    """A search's last such record counts: more rounds extend it."""

    kind: Literal["search_ended"] = "search_ended"
    search_id: str
    rounds: int
    """Completed after round 0."""
    reason: str


class Author(Frozen):
    kind: Literal["model", "rules", "user", "import", "sweep"]
    """A `sweep` changes only the constants that its parent's author marked for tuning."""
    name: str


class Message(Frozen):
    role: Literal["system", "user", "assistant"]
    content: str


class Request(Frozen):
    kind: Literal["request"] = "request"
    id: str
    search_id: str
    purpose: Purpose
    model: str
    messages: tuple[Message, ...]
    bank_ids: tuple[str, ...] = ()
    """The candidates that were shown as examples."""


class Claim(Frozen):
    """The most that one sending of a request can spend, logged before it is sent.

    It counts against the budget until a reply or a failure settles it. If neither is ever logged, it counts for good.
    """

    kind: Literal["claim"] = "claim"
    request_id: str
    time: float
    reply_limit: int
    """The limit on the reply that the request is sent with."""
    tokens: int
    cost: float | None = None
    batch: bool = False
    """The request goes out in a batch file, so its reply may come to a later command."""


class Failure(Frozen):
    """One sending of a request got no reply, through no fault of the model's. The request is asked again."""

    kind: Literal["failure"] = "failure"
    request_id: str
    time: float
    cause: Literal["passing", "reply_limit", "too_long", "account"]
    """`account` covers the key, the quota, the model's name and settings that the server refuses."""
    status: int | None = None
    """The HTTP status. The server's words are not logged, since they can name an account."""
    tokens: int = 0
    """What the server counted, or the whole claim if it may have billed without saying so."""
    cost: float | None = None
    next_limit: int | None = None
    """The limit on the reply to try next."""
    line_id: str | None = None
    """A hash of the line of batch output that told of it."""


class RequestFile(Frozen):
    """A file that the run wrote to `batch/`. Only such a file, unchanged, is ever replaced."""

    kind: Literal["request_file"] = "request_file"
    name: str
    sha256: str


class Reply(Frozen):
    kind: Literal["reply"] = "reply"
    request_id: str
    time: float
    text: str
    reasoning: str | None = None
    finish_reason: str | None = None
    prompt_tokens: int
    completion_tokens: int
    """With reasoning, wherever the server counted it."""
    unlimited_tokens: int = 0
    """Those that the limit on a reply did not bind: reasoning counted apart, or whatever exceeded the claim."""
    tokens_estimated: bool = False
    """The server sent no usage."""
    cost: float | None = None
    """In the currency of the configured prices; null without them."""
    seconds: float | None = None
    """From asking to this reply, with queueing and retries; null for batch files."""


class Idea(Frozen):
    kind: Literal["idea"] = "idea"
    id: str
    search_id: str
    round: int
    parent_id: str | None
    """The candidate to improve; null for a translation."""
    text: str = Field(min_length=1)
    category: Category
    author: Author
    request_id: str | None = None
    dropped: str | None = None
    """Why no code was written for it."""
    has_kernel: bool = False
    """The reply that stated it was to hold its kernel too, so it has one branch."""
    tuned: dict[str, str] = {}
    """For a sweep: the new value of each constant that it changes. Its round is that of its parent."""


class Candidate(Frozen):
    kind: Literal["candidate"] = "candidate"
    id: str
    search_id: str
    problem_id: str
    round: int
    idea_id: str
    parent_id: str | None
    """The verified candidate that it builds on; null for a translation or an import."""
    repairs_id: str | None = None
    """The failed candidate, of the same idea and parent, that it mends."""
    code: str | None
    """Null when the reply held none."""
    author: Author
    request_id: str | None = None
    sample: int | None = None
    """Its number among its author's independent answers to the problem. Only such candidates are scored."""
    edit_characters: int = 0
    """The length of the edits that its reply gave in place of a whole file. `code` is the whole file all the same."""
    edit_fault: str | None = None
    """Why those edits do not apply."""


class Judged(Frozen):
    """A candidate's verdict. Only a `harness_error` or an `unverifiable` is ever followed by another."""

    kind: Literal["judged"] = "judged"
    candidate_id: str
    time: float
    verdict: Verdict
    reused: bool = False
    """The same code had been judged in this run, so this verdict cost nothing."""
    queued: dict[Literal["build", "device"], float] = {}
    """Seconds that it waited for a builder and for a judge."""
    judges: int = 0
    """How many devices the run held at the time."""


class Library(Frozen):
    """A header-free shared library, as it was built for a winner."""

    sources_id: str
    """`sources_id` of the `load_inline` call that it answers."""
    file: str
    """Relative to the run folder."""
    cpu_flags: str = ""
    """Of the machine that built it, as /proc/cpuinfo lists them. With -march=native, it may need any of them."""


class Rechecked(Frozen):
    """A winner measured again, on new seeds and with the stock build. It outranks the first verdict."""

    kind: Literal["rechecked"] = "rechecked"
    candidate_id: str
    time: float
    verdict: Verdict
    libraries: tuple[Library, ...] = ()
    compile_baseline: bool = False
    """Whether `torch.compile` was to be timed beside it."""
    judges: int = 0
    """How many devices the run held at the time."""


def sources_id(cpp_sources: list[str], cuda_sources: list[str]) -> str:
    return content_id("\n".join(cpp_sources), "\n".join(cuda_sources))
