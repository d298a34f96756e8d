"""What the referee, which is sandboxed because it runs problems, has its owner do for it."""

import contextlib
import json
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

from ..build.extension import Compiled, Extension, Variant
from ..process.channel import receive_files
from ..process.supervisor import Ending


class Owner:
    """Towards the owner goes only JSON. `RefereeProcess` is the other end."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel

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
        return self.ask("compile", extension.model_dump(), variant)

    @contextlib.contextmanager
    def cpus_alone(self) -> Iterator[None]:
        self.ask("take_cpus")
        try:
            yield
        finally:
            self.ask("free_cpus")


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

    def freeze(self) -> None:
        self._owner.ask("freeze", self._number)

    def thaw(self) -> None:
        self._owner.ask("thaw", self._number)

    def kill(self) -> None:
        self._owner.ask("kill", self._number)

    def close(self) -> None:
        self._owner.ask("close", self._number)
        self.channel.close()
