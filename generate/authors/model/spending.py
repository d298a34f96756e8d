"""What a run has spent on models, counted from its log."""

from ....schemas import Claim, Failure, Record, Reply


class Spending:
    def __init__(self) -> None:
        self.replies = self.tokens = 0
        self.cost: float | None = None
        self.is_estimated = False
        self.unanswered_tokens, self.unanswered_cost = 0, 0.0
        """Of the sendings with no reply: what failures were billed, and the claims of those lost or on their way."""
        self.most_unlimited = 0
        """The most tokens that any reply had beyond the reach of its limit. Later claims allow for as many."""
        self.open: dict[str, Claim] = {}
        """Each request's last claim, until it is settled. One that another replaces was lost, and stays counted."""

    def add(self, record: Record) -> None:
        if isinstance(record, Reply | Failure) and (claim := self.open.pop(record.request_id, None)):
            self.unanswered_tokens -= claim.tokens
            self.unanswered_cost -= claim.cost or 0.0
        if isinstance(record, Claim):
            self.open[record.request_id] = record
        if isinstance(record, Claim | Failure):
            self.unanswered_tokens += record.tokens
            self.unanswered_cost += record.cost or 0.0
        elif isinstance(record, Reply):
            self.replies += 1
            self.tokens += record.prompt_tokens + record.completion_tokens
            self.is_estimated |= record.tokens_estimated
            self.most_unlimited = max(self.most_unlimited, record.unlimited_tokens)
            if record.cost is not None:
                self.cost = (self.cost or 0.0) + record.cost
