"""The run log with an index over it, so that each effect can be looked up before it is done."""

import asyncio
import pickle
import sqlite3
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ...schemas import (
    NEVER_A_LABEL,
    Candidate,
    Claim,
    Failure,
    Hardware,
    Idea,
    Judged,
    Paused,
    Problem,
    Qualification,
    Rechecked,
    Record,
    Reply,
    Request,
    RequestFile,
    RunLog,
    Search,
    SearchEnded,
    Started,
    content_id,
    read_run,
)
from ...schemas.references import References
from ...schemas.runlog import warn_of_set_aside
from ..authors.model.spending import Spending
from ..search.ranked import RankedKernel
from .futures import uncancelled
from .summary import RunTally

R = TypeVar("R", bound=Record)


class LogIndex:
    """The records of a run by key and by owner. They lie in a temporary database, so memory does not grow with it."""

    def __init__(self, run: Path) -> None:
        self.tally = RunTally()
        self.commands: list[Started] = []
        self._references = References[Record]()
        self._rows = sqlite3.connect("", isolation_level=None)
        self._rows.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE records (kind, key, owner, record, PRIMARY KEY (kind, key));"
            "CREATE INDEX by_owner ON records (kind, owner);"
            "CREATE TABLE answered (request_id PRIMARY KEY);"
        )
        for record in read_run(run):
            self._admit(record)
        self.has_lost_lines = self._references.set_aside > 0
        warn_of_set_aside(run, self._references.set_aside)

    @property
    def spending(self) -> Spending:
        return self.tally.spending

    @property
    def kernels(self) -> dict[str, dict[str, RankedKernel]]:
        return self.tally.kernels

    def find(self, kind: type[R], key: str) -> R | None:
        """The last record of that kind under the key."""
        return next(self._select("kind = ? AND key = ?", kind.__name__, key), None)

    def owned(self, kind: type[R], owner: str = "") -> list[R]:
        """A problem's searches or qualifications, a search's ideas or candidates, a request's failures, or all of
        any other kind."""
        return list(self._select("kind = ? AND owner = ?", kind.__name__, owner))

    def binding_commands(self) -> list[Started]:
        """None before the first search: commands that got nowhere, for want of a key say, bind the run to nothing."""
        return list(self.commands) if next(self._select("kind = 'Search'"), None) else []

    def verdict_on(self, code_id: str) -> Judged | None:
        """The first settled verdict on this code."""
        return next(self._select("kind = 'Judged' AND owner = ?", code_id), None)

    def code_id(self, candidate: Candidate) -> str:
        search = self.find(Search, candidate.search_id)
        return content_id(candidate.problem_id, search and search.hardware, candidate.code)

    def was_answered(self, request_id: str) -> bool:
        """Even if the reply's own line is lost, an idea or a candidate may show that there was one."""
        return self._rows.execute("SELECT 1 FROM answered WHERE request_id = ?", [request_id]).fetchone() is not None

    def unanswered(self, models: Collection[str]) -> Iterator[Request]:
        requests = self._select("kind = 'Request' AND key NOT IN answered")
        return (request for request in requests if request.model in models)

    def models_that_answered(self) -> set[str]:
        rows = self._rows.execute("SELECT DISTINCT owner FROM records WHERE kind = 'Request' AND key IN answered")
        return {model for (model,) in rows}

    def close(self) -> None:
        self._rows.close()

    def _admit(self, record: Record) -> None:
        for usable in self._references.admit(record, record):
            self._index(usable)

    def _index(self, record: Record) -> None:
        self.tally.add(record)
        if isinstance(record, Started):
            self.commands.append(record)
        try:
            row = type(record).__name__, _key(record), self._owner(record), pickle.dumps(record)
            self._rows.execute("REPLACE INTO records VALUES (?, ?, ?, ?)", row)
            if isinstance(record, Reply | Idea | Candidate) and record.request_id:
                self._rows.execute("REPLACE INTO answered VALUES (?)", [record.request_id])
        except sqlite3.OperationalError as error:
            raise Paused(f"cannot write to the temporary folder: {error}. Mend that, then run again") from None

    def _owner(self, record: Record) -> str:
        match record:
            case Search() | Qualification():
                return record.problem_id
            case Idea() | Candidate():
                return record.search_id
            case Request():
                return record.model
            case Failure():
                return record.request_id
            case Judged() if record.verdict.status not in NEVER_A_LABEL:
                candidate = self.find(Candidate, record.candidate_id)
                return self.code_id(candidate) if candidate else ""
        return ""

    def _select(self, condition: str, *values: str) -> Iterator:
        rows = self._rows.execute(f"SELECT record FROM records WHERE {condition} ORDER BY rowid", values)
        return (pickle.loads(record) for (record,) in rows)


class IndexedLog(LogIndex):
    """The run's one writer. Records that come together are written together, off the event loop."""

    def __init__(self, run: Path) -> None:
        self._file = RunLog(run)
        try:
            super().__init__(run)
        except BaseException:
            self._file.close()
            raise
        self._pending: list[Record] = []
        self._writer = ThreadPoolExecutor(1)
        self._writing = asyncio.Lock()
        self._broken: Paused | None = None

    @property
    def salt(self) -> str:
        """Keeps the ids of two runs apart, wherever the folder moves."""
        return content_id(self.commands[0].time)

    def add(self, record: Record) -> None:
        """Nothing may be done on the strength of it before `flush`."""
        self._pending.append(record)
        self._admit(record)

    def with_folder(self, problem: Problem, folder: str) -> Problem:
        """Notes, for this command alone, where a logged problem's file lies. The log holds no local path."""
        self._index(problem := problem.model_copy(update={"folder": folder}))
        return problem

    async def keep(self, record: R) -> R:
        """The record that the log holds under this one's key: this one, if it is the first."""
        first = self.find(type(record), _key(record))
        if first is None:
            self.add(record)
        await self.flush()
        return first or record

    async def flush(self) -> None:
        async with self._writing:
            records, self._pending = self._pending, []
            await uncancelled(asyncio.wrap_future(self._writer.submit(self._write, records)))

    def close(self) -> None:
        try:
            self._writer.shutdown()
            self._write(self._pending)
        finally:
            self._file.close()
            super().close()

    def _write(self, records: list[Record]) -> None:
        # After a failed write nothing more is written, since it could refer to what was lost.
        if self._broken:
            raise Paused(str(self._broken))
        try:
            if records:
                self._file.append(*records)
        except Paused as error:
            self._broken = error
            raise


def _key(record: Record) -> str:
    match record:
        case Problem() | Search() | Request() | Idea() | Candidate():
            return record.id
        case Hardware():
            return record.name
        case Qualification():
            return content_id(record.problem_id, record.hardware)
        case SearchEnded():
            return record.search_id
        case Reply() | Claim():
            return record.request_id
        case Failure():
            return content_id(record.request_id, record.time)
        case RequestFile():
            return content_id(record.name, record.sha256)
        case Started():
            return str(record.time)
        case Judged() | Rechecked():
            return record.candidate_id
    return ""
