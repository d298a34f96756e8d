"""Reasons why one piece of work stops while the rest goes on."""

from ..schemas import KernelgroveError, Paused

WAITS_FOR_REPLIES = "batch replies are wanted"


class Waiting(Paused):
    """It cannot go on until batch replies or a device come."""


class BudgetSpent(Waiting):
    """The next request does not fit into the budget."""


class Deferred(Waiting):
    """The budget is scarce, so this search's next round waits until the searches have been ranked."""


class Overtime(KernelgroveError):
    """It held a judge for longer than the pool allows."""


class PromptTooLong(KernelgroveError):
    """The model's context cannot hold this request. Its search goes on without it, and a later command asks again."""
