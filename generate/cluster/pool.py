"""The verifiers of a Ray cluster behind one typed interface. It knows nothing of searches or of run logs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ...schemas import Hardware, KernelgroveError, Problem, Qualification, Verdict, VerifySettings
from ...verify import Build, Verifier
from ..errors import Overtime, Waiting
from .dispatcher import TaskDispatcher
from .workers import Tools

QUALIFY_TRIES = 3


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    queued: dict[Literal["build", "device"], float]
    """Seconds that it waited for a builder and for a judge."""
    libraries: dict[str, bytes] = field(default_factory=dict)
    """The header-free libraries of a verified kernel, by `sources_id`."""
    cpu_flags: str = ""
    """Of the machine that built them."""


class VerifierPool:
    """Builds on every node and judges on every GPU. Connect to Ray first, and keep `serve` running beside its callers.

    A problem gets its kind of hardware from `choose_hardware`. Any method raises `Waiting` when no device of that kind
    is left, and none can come. A candidate queues for a judge once its own build is done, and work whose caller was
    cancelled is dropped from the queues.
    """

    def __init__(
        self,
        settings: VerifySettings,
        tools: Tools | None = None,
        *,
        most_gpus: int | None = None,
        can_come: int = 0,
        worker_timeout: float = 1800.0,
        say: Callable[[str], None] = lambda message: None,
    ) -> None:
        """`can_come` is the number of GPUs that an autoscaler may start, and `worker_timeout` the seconds to wait."""
        self._settings = settings
        self._dispatcher = TaskDispatcher(settings, tools or Tools(), most_gpus, can_come, worker_timeout, say)

    @property
    def judges(self) -> int:
        return self._dispatcher.judges

    @property
    def capacity(self) -> int:
        """How many judges there are, or can be."""
        return self._dispatcher.capacity

    def limit_calls(self, seconds: float) -> None:
        """From now on, a judge that spends longer on one call is replaced, and that call fails."""
        self._dispatcher.longest_call_s = seconds

    def start_workers(self) -> None:
        """Now, and not with the first piece of work: they take several seconds."""
        self._dispatcher.start_workers()

    async def serve(self) -> None:
        """Starts and replaces the actors until it is cancelled. Raises when the cluster cannot judge at all."""
        await self._dispatcher.serve()

    async def close(self) -> None:
        await self._dispatcher.close()

    async def choose_hardware(self) -> Hardware:
        """For a new problem: the kind of device with the fewest problems for each of its judges."""
        return await self._dispatcher.choose_hardware()

    async def qualify(self, problem: Problem, hardware: Hardware) -> Qualification:
        tries_left = QUALIFY_TRIES
        while True:
            try:
                return (await self._dispatcher.on_judge(hardware.name, problem.id, lambda one: one.qualify(problem)))[0]
            except KernelgroveError as error:
                tries_left -= 1
                if isinstance(error, Waiting | Overtime) or not tries_left:
                    raise

    async def verify(self, problem: Problem, code: str, hardware: Hardware) -> Judgement:
        """For a problem that `qualify` found verifiable. The machine's failures come back as `harness_error`."""
        return await self._judge(problem, code, hardware, lambda one, build: one.verify(problem, code, build))

    async def recheck(self, problem: Problem, code: str, hardware: Hardware, compile_baseline: bool) -> Judgement:
        """As `verify`, with the stock build and the further checks that a winner gets."""
        return await self._judge(
            problem, code, hardware, lambda one, build: one.recheck(problem, code, build, compile_baseline), stock=True
        )

    async def counters(self, problem: Problem, code: str, hardware: Hardware) -> dict[str, dict[str, float]]:
        """Nsight Compute's counters by kernel; empty where they cannot be had."""
        try:
            return (await self._dispatcher.on_judge(hardware.name, problem.id, lambda v: v.counters(problem, code)))[0]
        except KernelgroveError:
            return {}

    async def _judge(
        self,
        problem: Problem,
        code: str,
        hardware: Hardware,
        judge: Callable[[Verifier, Build | None], Verdict],
        stock: bool = False,
    ) -> Judgement:
        settings = self._settings  # The calls below travel to the actors, so they must not hold `self`.
        # Without a build, the judge makes its own.
        build, seconds = await self._dispatcher.on_builder(
            problem.id, lambda builder: builder.build(problem, code, hardware, settings, stock)
        )
        queued: dict[Literal["build", "device"], float] = {"build": round(seconds, 3)}
        if build and build.verdict:
            return Judgement(build.verdict, queued)
        try:
            verdict, seconds = await self._dispatcher.on_judge(hardware.name, problem.id, lambda one: judge(one, build))
        except Waiting:
            raise
        except KernelgroveError as error:
            return Judgement(Verdict(status="harness_error", detail=str(error)), queued)
        queued["device"] = round(seconds, 3)
        if verdict.status == "unverifiable":
            detail = f"a judge failed to qualify this problem, which another had qualified: {verdict.detail}"
            verdict = Verdict(status="harness_error", detail=detail, seconds=verdict.seconds)
        if build and verdict.status == "verified":
            return Judgement(verdict, queued, build.header_free, build.cpu_flags)
        return Judgement(verdict, queued)
