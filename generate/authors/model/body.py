"""A request as the Chat Completions API takes it, over HTTP or in a batch file."""

from typing import Any

from ....schemas import Request
from .settings import LIMIT_FIELDS, RequestSettings


def request_body(request: Request, settings: RequestSettings, usual_field: str, reply_limit: int) -> dict[str, Any]:
    """The limit on the reply goes under `usual_field`, unless the model's settings name another."""
    model = settings.of_model(request.model)
    body: dict[str, Any] = {
        "model": request.model,
        "messages": [message.model_dump() for message in request.messages],
        # The id comes from the search's seed and the place in the tree, so no two branches sample alike.
        "seed": int(request.id[:7], 16),
    }
    if settings.temperature is not None:
        body["temperature"] = settings.temperature
    limit_fields = [name for name in LIMIT_FIELDS if name in model.extra_body or name == model.limit_field]
    if not {"max_tokens", "max_completion_tokens"} & set(limit_fields):
        limit_fields.append(usual_field)
    # The limit comes last: it is what the budget was claimed for.
    return body | model.extra_body | dict.fromkeys(limit_fields, reply_limit)
