"""What the driver sees of a way to reach models, and what that way sees of the run's log."""

from collections.abc import Collection, Iterator
from typing import Protocol, TypeVar

from ....schemas import KernelgroveError, Record, Reply, Request
from .spending import Spending

R = TypeVar("R", bound=Record)


class ModelAccess(Protocol):
    """An endpoint, or batch files."""

    async def answer(self, request: Request) -> Reply:
        """Logs the request and its claim before it is sent, and the reply before it is returned."""

    def halt(self, error: KernelgroveError) -> None:
        """Sends nothing more, and raises the error instead. Replies that are on their way are still logged."""

    async def close(self) -> None: ...


class RequestLog(Protocol):
    @property
    def spending(self) -> Spending: ...

    def find(self, kind: type[R], key: str) -> R | None: ...

    def owned(self, kind: type[R], owner: str = "") -> list[R]: ...

    def unanswered(self, models: Collection[str]) -> Iterator[Request]: ...

    def add(self, record: Record) -> None: ...

    async def flush(self) -> None: ...
