"""A request as the Chat Completions API takes it, over HTTP or in a batch file."""

from typing import Any

from ....schemas import Request
from .settings import RequestSettings


def request_body(request: Request, settings: RequestSettings, limit_field: str, reply_tokens: int) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": request.model,
        "messages": [message.model_dump() for message in request.messages],
        limit_field: reply_tokens,
        # The id comes from the search's seed and the place in the tree, so no two branches sample alike.
        "seed": int(request.id[:7], 16),
    }
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    return body | settings.of_model(request.model).extra_body
