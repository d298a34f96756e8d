"""How any stage of judging ends it early."""

from ..schemas import KernelgroveError, Status, Verdict

DETAIL_CHARACTERS = 4000
IN_COMPANY = "while other work shared the device"


class DeviceTaken(KernelgroveError):
    """Neither the problem nor the candidate is to blame."""


class UnfitDistribution(Exception):
    """Names a distribution that tripped an assertion on the device, or broke the reference once in use.

    The referee ends, and the next one leaves it out.
    """


class Refusal(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail[:DETAIL_CHARACTERS].encode("utf-8", "replace").decode()

    def verdict(self) -> Verdict:
        return Verdict(status=self.status, detail=self.detail, unsteady=isinstance(self, Unsteady))


class Unsteady(Refusal):
    """The candidate was wrong on one call, and right on the next with the same inputs."""
