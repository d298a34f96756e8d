"""The settings for asking models. docs/search.md describes each."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue, field_validator

from ....schemas import Frozen
from ...fields import Amount, OneOrMore

# The names under which servers take a limit on a reply.
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict")


class ModelSettings(Frozen):
    """One model's table in the config: `[models."NAME"]`."""

    input_price: float | None = Field(default=None, ge=0)
    """For a million prompt tokens."""
    output_price: float | None = Field(default=None, ge=0)
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    """The name of the variable that holds the key."""
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    extra_body: dict[str, JsonValue] = {}

    @field_validator("extra_body")
    @classmethod
    def _stays_within_its_claim(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name, harmless in (("n", 1), ("best_of", 1), ("messages", None)):
            if body.get(name, harmless) != harmless:
                raise ValueError(f"leave {name} out: a request holds our messages, and pays for one reply")
        for name in body.keys() & LIMIT_FIELDS:
            if type(limit := body[name]) is not int or limit <= 0:
                raise ValueError(f"{name} must be a whole number above zero")
        return body

    @property
    def own_limit(self) -> int | None:
        """A limit on the reply in `extra_body` is this model's `reply_tokens`."""
        return max((int(str(self.extra_body[name])) for name in self.extra_body.keys() & LIMIT_FIELDS), default=None)

    def cost(self, prompt_tokens: int, completion_tokens: int) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6


class RequestSettings(Frozen):
    """Which models are asked, how they are reached, and what they may spend."""

    model: Annotated[tuple[Annotated[str, Field(min_length=1)], ...], OneOrMore] = ()
    idea_model: str | None = None
    base_url: str | None = None
    batch: bool = False
    models: dict[str, ModelSettings] = {}
    max_tokens: Annotated[int | None, Amount] = Field(default=None, gt=0)
    max_cost: Annotated[float | None, Amount] = Field(default=None, gt=0)
    reply_tokens: Annotated[int, Amount] = Field(default=32768, gt=0)
    whole_replies: bool = False
    """Pause rather than shorten the last replies that the budget allows."""
    temperature: float | None = Field(default=None, ge=0)
    concurrency: int = Field(default=32, ge=1)
    requests_per_minute: Annotated[float | None, Amount] = Field(default=None, gt=0)
    tokens_per_minute: Annotated[float | None, Amount] = Field(default=None, gt=0)
    request_timeout: float = Field(default=1800.0, gt=0)

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        if url is not None and not url.startswith(("http://", "https://")):
            raise ValueError("it must begin with http:// or https://")
        return url

    @property
    def model_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.model, *filter(None, [self.idea_model])]))

    def of_model(self, name: str) -> ModelSettings:
        return self.models.get(name) or ModelSettings()

    def reply_limit(self, model: str) -> int:
        return self.of_model(model).own_limit or self.reply_tokens

    def is_limit_chosen(self, model: str) -> bool:
        """Whether the user set the limit on a reply, so that it must not be raised."""
        return "reply_tokens" in self.model_fields_set or self.of_model(model).own_limit is not None
