"""How the server listens, and what it takes on."""

from pydantic import Field

from ...schemas import Frozen


class ServiceSettings(Frozen):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8000, ge=0, le=65535)
    """0 takes a free one."""
    token: str | None = Field(default=None, repr=False)
    """The default is $KERNELGROVE_TOKEN, or else a new one."""
    queue: int = Field(default=512, ge=1)
    """The most candidates that wait or are being judged. Further ones get status 429."""
    deadline: float = Field(default=900.0, gt=0)
    """The most seconds from a request to its answer."""
    judge_limit: float = Field(default=180.0, gt=0)
    """The most seconds for which one candidate or problem may hold a judge."""
