"""What a run is asked to do. A config file holds the same names, and options override it."""

import difflib
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, JsonValue, ValidationError, model_validator

from ...schemas import AcceptedPrecision, Backend, Device, Frozen, InputError, Mode, Started, VerifySettings
from ..authors.model.settings import ModelSettings, RequestSettings
from ..fields import OneOrMore
from ..problems import parse_bytes, parse_least_bytes, parse_numbers
from ..problems.tables import read_text
from ..search.settings import SearchSettings


def _numbers(value: object) -> object:
    """From "1-3,7", a number, or a list of either, as a repeated option gives."""
    if isinstance(value, list | tuple) and any(isinstance(each, str) for each in value):
        value = ",".join(map(str, value))
    return parse_numbers(str(value)) if isinstance(value, str | int) else value


Group = TypeVar("Group", bound=Frozen)
Numbers = BeforeValidator(_numbers)
Bytes = BeforeValidator(lambda value: parse_bytes(value) if isinstance(value, str) else value)
LeastBytes = BeforeValidator(lambda value: parse_least_bytes(value) if isinstance(value, str) else value)

# These give a run its shape, so a later command may not change them.
FIXED = ("backend", "seed", "attempts", "ideas", "branches", "beam", "repairs", "model", "idea_model", "style")
# Samples that differ in these are not of one distribution, so they cannot be scored together.
FIXED_FOR_EVAL = ("backend", "seed", "style", "temperature")
# Nothing else is logged, since the rest can hold paths, addresses and keys.
LOGGED = (
    *FIXED,
    "searches",
    "rounds",
    "sweep",
    "patience",
    "batch",
    "max_tokens",
    "max_cost",
    "temperature",
    "samples",
)
# A later command that leaves these out keeps the run's. It must name the model, whose address is not logged.
KEPT = tuple(name for name in LOGGED if name not in ("model", "idea_model"))


class Settings(SearchSettings, RequestSettings):
    """All settings under flat names, as docs/search.md describes them. Each part of a run gets only its own `group`."""

    sources: Annotated[tuple[str | Path, ...], OneOrMore] = ()
    level: Annotated[tuple[int, ...] | None, Numbers] = None
    ids: Annotated[tuple[int, ...] | None, Numbers] = None
    max_bytes: Annotated[int | None, Bytes] = Field(default=None, gt=0)
    min_bytes: Annotated[int | None, LeastBytes] = Field(default=None, ge=0)
    split: str | None = None

    searches: int = Field(default=1, ge=1)
    samples: int = Field(default=1, ge=1)
    """For `eval`: answers to each problem from each model."""
    seed: int = 0
    backend: Backend | None = None

    bank: Annotated[tuple[Path, ...], OneOrMore] = ()
    start: Annotated[tuple[str | Path, ...], OneOrMore] = ()
    prompts: Path | None = None

    device: Device | None = None
    precision: AcceptedPrecision = "reduced"
    mode: Mode = "train"
    timeout: float = Field(default=30.0, gt=0)
    recheck: bool = True
    compile_baseline: bool = True
    address: str | None = None
    gpus: int | None = Field(default=None, ge=1)
    lanes: int | None = Field(default=None, ge=1, le=16)
    worker_timeout: float = Field(default=1800.0, gt=0)
    allow_unconfined: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("batch", "idea_model", "base_url", "suggest", "counters", "prompts", "bank"):
            if getattr(self, name) and not self.model:
                raise ValueError(f"{option(name)} is for a model: name one with --model")
        if self.style != "guided" and (self.counters or self.bank):
            raise ValueError(f"--style {self.style} shows no counters and no examples: leave out --counters and --bank")
        if self.backend == "triton" and not self.model:
            raise ValueError("the built-in rules write no Triton: name a model with --model")
        spare = sorted(self.models.keys() - self.model_names)
        for name in self.model_names:
            # A misspelt table would send the requests, and the key, to another endpoint.
            if spare and name not in self.models:
                raise ValueError(
                    f'the config has [models."{spare[0]}"] but no [models."{name}"]: mend the name, or add an empty one'
                )
            if self.max_cost and self.of_model(name).cost(0, 0) is None:
                raise ValueError(
                    f'--max-cost needs prices: give input_price and output_price under [models."{name}"] in --config'
                )
        return self

    def on(self, device: Device) -> Self:
        """With the device and the backend settled."""
        native: Backend = "cuda" if device == "cuda" else "cpp"
        if self.backend not in (None, native) and (self.backend, device) != ("triton", "cuda"):
            raise InputError(f"--backend {self.backend} does not run on --device {device}")
        return self.model_copy(update={"device": device, "backend": self.backend or native})

    def group(self, kind: type[Group]) -> Group:
        return kind.model_validate(self.model_dump(include=set(kind.model_fields), exclude_unset=True))

    def for_verifier(self) -> VerifySettings:
        device = self.device or "cpu"
        return VerifySettings(
            device=device,
            precision=self.precision,
            mode=self.mode,
            timeout_s=self.timeout,
            lanes=self.lanes,
            allow_unconfined=self.allow_unconfined,
        )

    def for_log(self) -> dict[str, JsonValue]:
        attempts = self.branches if self.attempts is None else self.attempts
        return self.model_dump(mode="json", include=set(LOGGED)) | {"attempts": attempts}


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_settings(config: str | Path | None = None, **overrides: Any) -> Settings:
    """The settings in a TOML file, under the overrides that are not None."""
    written = _read_config(Path(config)) if config is not None else {}
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings.model_validate(written | given)
    except ValidationError as error:
        first = error.errors()[0]
        place, message = [str(part) for part in first["loc"]], first["msg"].removeprefix("Value error, ")
        if not place:
            raise InputError(message) from None
        if first["type"] == "extra_forbidden":
            message = "no such setting" + _suggestion(place[-1], nested=len(place) > 1)
        where = option(place[0]) if place[0] in given else f"{config}: {'.'.join(place)}"
        raise InputError(f"{where}: {message}") from None


def continued(settings: Settings, commands: Sequence[Started], say: Callable[[str], None]) -> Settings:
    """With the run's own value for each setting that was left out, such as its shape and its budget."""
    if not commands or settings.device not in (None, commands[-1].verify.device):
        return settings
    logged = commands[-1].verify.model_dump(include={"precision", "mode"})
    for command in commands:
        logged |= {name: value for name, value in command.settings.items() if name in KEPT}
    kept = {name: value for name, value in logged.items() if name not in settings.model_fields_set}
    if not settings.model:
        kept.pop("batch", None)
    implied = ("attempts", "backend")
    if unusual := [_shown(n, v) for n, v in kept.items() if v != getattr(settings, n) and n not in implied]:
        say(f"Going on with this run's {', '.join(unusual)}.")
    return load_settings(**settings.model_dump(exclude_unset=True) | kept)


def refuse_conflicts(settings: Settings, now: Started, before: Started, answered: Collection[str]) -> None:
    """`answered` names the models that have replied. One that never has, a misspelt one say, may be replaced."""
    pairs: dict[str, tuple[Any, Any]] = {
        name: (getattr(before.verify, name), getattr(now.verify, name)) for name in ("device", "precision", "mode")
    }
    if now.command == before.command == "run":
        logged = {"style": "guided"} | before.settings  # Release 0.1 had no other.
        pairs |= {name: (logged.get(name), now.settings[name]) for name in FIXED}
        models, idea_model = pairs["model"][0] or [], pairs["idea_model"][0]
        replaced = {old for old, new in zip(models, settings.model, strict=False) if old != new}
        if len(models) == len(settings.model) and replaced.isdisjoint(answered):
            del pairs["model"]
        if models and (not answered or (idea_model and idea_model not in answered)):
            del pairs["idea_model"]
    if now.command == before.command == "eval":
        pairs |= {name: (before.settings[name], now.settings[name]) for name in FIXED_FOR_EVAL}
    for name, (old, new) in pairs.items():
        if old != new:
            raise InputError(
                f"this run was made with {_shown(name, old)}, and cannot go on with {_shown(name, new)}:"
                " keep the setting, or choose another --out"
            )


def _shown(name: str, value: Any) -> str:
    if value is True:
        return option(name)
    values = value if isinstance(value, list) else [] if value is None else [value]
    return " ".join(f"{option(name)} {each}" for each in values) or f"no {option(name)}"


def _suggestion(key: str, nested: bool) -> str:
    if "key" in key:
        return "; keys come from the environment (OPENAI_API_KEY, or the variable that a model's api_key_env names)"
    if not nested and key in ModelSettings.model_fields:
        return '; it belongs under [models."NAME"]'
    if nested and key in Settings.model_fields:
        return "; it belongs above the first [table]"
    close = difflib.get_close_matches(key.lower(), (ModelSettings if nested else Settings).model_fields, n=1)
    return f"; did you mean {close[0]}?" if close else "; see docs/search.md"


def _read_config(path: Path) -> dict[str, Any]:
    try:
        written = _underscored(tomllib.loads(read_text(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML: {error}") from None
    if isinstance(models := written.get("models"), dict):
        written["models"] = {name: _underscored(m) if isinstance(m, dict) else m for name, m in models.items()}
    return written


def _underscored(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}
