"""How any stage of judging ends it early."""

from ..schemas import Status, Verdict

DETAIL_CHARACTERS = 4000


class Refusal(Exception):
    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail[:DETAIL_CHARACTERS].encode("utf-8", "replace").decode()

    def verdict(self) -> Verdict:
        return Verdict(status=self.status, detail=self.detail)
