"""What the referee, which is sandboxed because it runs problems, has its owner do for it."""

import contextlib
import json
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from ..build.extension import Compiled, Extension, Variant
from ..process.channel import receive_files
from ..process.supervisor import Ending


class Owner:
    """Towards the owner goes only JSON. `RefereeProcess` is the other end."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self.settle: Callable[[], None] = lambda: None
        """Leaves the device quiet. Called before any wait, in which another lane may be timing."""
        self.is_starting: Callable[[], bool] = lambda: False
        """Whether a process is still getting ready, which `settle` would wait for."""
        self._is_alone = False

    def tell(self, **message: object) -> None:
        self._channel.send_bytes(json.dumps(message).encode())

    def ask(self, service: str, *arguments: object) -> Any:
        self.tell(service=service, arguments=arguments)
        if isinstance(answer := self._channel.recv(), Exception):
            raise answer
        return answer

    def start_candidate(self) -> "RemoteChild":
        number = self.ask("start")
        return RemoteChild(self, number, Connection(receive_files(self._channel)[0]))

    def compile(self, extension: Extension, variant: Variant) -> Compiled:
        self.settle()
        return self.ask("compile", extension.model_dump(), variant)

    def give_way(self) -> None:
        """To another lane that waits to time something. It must wait for a starting process anyway, so work goes on."""
        if not self._is_alone and not self.is_starting() and self.ask("is_in_the_way"):
            self.settle()
            self.ask("work")

    def try_memory(self, share: float) -> bool:
        return self.ask("try_memory", share)

    def wait_for_memory(self, share: float) -> None:
        self.settle()
        self.ask("wait_for_memory", share)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """No other lane runs meanwhile, nor, on a CPU, any build."""
        self.settle()
        self.ask("work_alone")
        self._is_alone = True
        try:
            yield
        finally:
            self._is_alone = False
            self.ask("work")


class RemoteChild:
    """A candidate's `Child`, of which only the channel is in this process."""

    def __init__(self, owner: Owner, number: int, channel: Connection) -> None:
        self._owner, self._number, self.channel = owner, number, channel

    def output(self) -> str:
        return self._owner.ask("output", self._number)

    def ending(self) -> Ending | None:
        return self._owner.ask("ending", self._number)

    def is_compiling(self) -> bool:
        return self._owner.ask("is_compiling", self._number)

    def seconds_alone(self) -> float:
        """For how long it has shared the device with no other lane."""
        return self._owner.ask("seconds_alone")

    def freeze(self) -> None:
        self._owner.ask("freeze", self._number)

    def thaw(self) -> None:
        self._owner.ask("thaw", self._number)

    def kill(self) -> None:
        self._owner.ask("kill", self._number)

    def close(self) -> None:
        self._owner.ask("close", self._number)
        self.channel.close()
