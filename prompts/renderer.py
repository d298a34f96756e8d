"""Fills the templates. What changes least comes first in a prompt, and each part that could grow is cut to a size."""

import difflib
import functools
import itertools
import math
import random
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from ..schemas import (
    AcceptedPrecision,
    Backend,
    Hardware,
    Idea,
    InputError,
    Message,
    Mode,
    Problem,
    Purpose,
    Qualification,
    TensorSpec,
)
from ..schemas.floor import floor_ms, moved_bytes, usual_ms
from ..schemas.search import UNSTATED_IDEA, Style
from ..schemas.tree import Node, SearchTree
from .grounding import grounded

HISTORY_LENGTH = 16
CATEGORIES = {
    "memory_access": "memory access",
    "asynchrony": "asynchrony and latency hiding",
    "precision": "data type and precision",
    "compute": "compute and instructions",
    "parallelism": "parallelism and occupancy",
    "control_flow": "control flow and loops",
    "algorithm": "another algorithm",
}


def load_templates(overrides: Path | None = None) -> dict[str, str]:
    """Ours by name, under the files of the same names in a folder. They travel as text, since nodes share no files."""
    templates = {file.name: file.read_text("utf-8") for file in (resources.files(__package__) / "templates").iterdir()}
    if overrides is None:
        return templates
    files = sorted(overrides.glob("*.jinja"))
    if not files:
        raise InputError(f"--prompts: {overrides} is not a folder of .jinja files")
    for file in files:
        if file.name not in templates:
            close = difflib.get_close_matches(file.name, templates, n=1) or sorted(templates)
            raise InputError(f"{file} overrides no template; did you mean {', '.join(close)}?")
        try:
            templates[file.name] = file.read_text("utf-8-sig")
            jinja2.Environment().parse(templates[file.name])
        except (OSError, UnicodeError) as error:
            raise InputError(f"cannot read {file} as UTF-8 text: {error}") from None
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{file}, line {error.lineno}: {error.message}") from None
    return templates


@dataclass(frozen=True)
class PromptSettings:
    """What templates know as `settings`."""

    backend: Backend
    mode: Mode
    precision: AcceptedPrecision
    timeout: float = 30.0
    style: Style = "guided"
    ideas: int = 1
    branches: int = 1
    translations: int = 1
    seed: int = 0
    sweep: int = 0
    """How many variants of a kernel with marks are tried."""


class Renderer:
    """The messages for one problem on one kind of hardware: those of a search, of `eval` and of the training rows."""

    def __init__(
        self,
        templates: dict[str, str],
        settings: PromptSettings,
        problem: Problem,
        facts: Qualification,
        hardware: Hardware,
    ) -> None:
        self._style = settings.style
        self._environment = _environment(tuple(templates.items()))
        # Searches differ in where they look first, even at a temperature of zero.
        categories = list(CATEGORIES.items())
        random.Random(settings.seed).shuffle(categories)
        self._context: dict[str, Any] = {
            "problem": problem,
            "facts": facts,
            "hardware": hardware,
            "settings": settings,
            "backend": settings.backend,
            "floor_ms": floor_ms(facts, hardware),
            "moved_bytes": moved_bytes(facts),
            "usual_ms": usual_ms,
            "categories": categories,
            "misfit": None,
            "unread_marks": [],
            "counters": {},
            "examples": [],
        }

    def render(self, purpose: Purpose, tree: SearchTree, parent: Node | None, **context: Any) -> tuple[Message, ...]:
        path = tree.path_to(parent) if parent else []
        if self._style != "guided":
            return self.question(purpose, path, context.get("idea"), context.get("failed"))
        written = parent and tree.as_written(parent)
        variants = sorted(tree.variants_of(written), key=lambda node: (-node.speedup, node.id)) if written else []
        past = {"path": path, "history": _history(tree, path), "written": written, "variants": variants}
        context = self._context | {"parent": parent} | past | context
        return Message(role="system", content=self._fill("system", context)), Message(
            role="user", content=self._fill(purpose, context)
        )

    def question(
        self, purpose: Purpose, path: Sequence[Node], idea: Idea | None = None, failed: Node | None = None
    ) -> tuple[Message, ...]:
        """A prompt in the style `short` or `chat`. It rests only on the path from a translation to the parent."""
        parent, continues = path[-1] if path else None, self._style == "chat"
        before: tuple[Message, ...] = ()
        if purpose == "repair" and failed:
            before = self.exchange(path, failed)
        elif parent and continues:
            before = self.exchange(path[:-1], parent)
        context = {"purpose": purpose, "parent": parent, "idea": idea, "failed": failed, "continues": bool(before)}
        text = self._fill("short_repair" if purpose == "repair" else "short", self._context | context)
        return *before, Message(role="user", content=text)

    def exchange(self, path: Sequence[Node], node: Node) -> tuple[Message, ...]:
        """The question for the step after the path, then the node as its answer."""
        question = self.question("improve" if path else "translate", path)
        return *question, answer(stated(node.idea, question) if path else "", node.code)

    def _fill(self, name: str, context: dict[str, Any]) -> str:
        try:
            return self._environment.get_template(f"{name}.jinja").render(context).strip() + "\n"
        except (jinja2.TemplateError, TypeError) as error:
            raise InputError(f"the template {name}.jinja cannot be filled: {error}") from None


def stated(idea: Idea, question: Sequence[Message]) -> str:
    """What an answer to the question may say of the idea. Empty if that is nothing."""
    if idea.text == UNSTATED_IDEA or idea.category == "translation":
        return ""
    return grounded(idea.text, "\n".join(message.content for message in question))


def answer(idea: str, code: str | None, reasoning: str | None = None) -> Message:
    """The form of reply that the short prompts ask for."""
    parts = [reasoning and f"<think>\n{reasoning.strip()}\n</think>", idea and f"Idea: {idea}", code and _fenced(code)]
    return Message(role="assistant", content="\n\n".join(filter(None, parts)))


def _history(tree: SearchTree, path: list[Node]) -> list[dict[str, Any]]:
    """The ideas off the parent's path with how each ended: those tried on this parent first, then the latest."""
    attempts: dict[str, list[Node]] = defaultdict(list)
    for node in tree.nodes.values():
        written = tree.as_written(node)
        if written is node or node.verdict.beats(written.verdict):
            attempts[written.idea.id].append(node)
    on_path, parent_id = {node.idea.id for node in path}, path[-1].id if path else None

    def entry(idea: Idea) -> dict[str, Any]:
        best = max(reversed(attempts[idea.id]), key=lambda node: node.speedup)
        before = tree.nodes.get(idea.parent_id or "")
        return {"idea": idea, "best": best, "before": before, "on_this_parent": idea.parent_id == parent_id}

    ideas = [idea for idea in tree.ideas if attempts[idea.id] and idea.id not in on_path]
    ideas.sort(key=lambda idea: (idea.parent_id != parent_id, -idea.round))
    return [entry(idea) for idea in ideas[:HISTORY_LENGTH]]


@functools.lru_cache(maxsize=4)
def _environment(templates: tuple[tuple[str, str], ...]) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.DictLoader(dict(templates)),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "figure": _figure,
        "size": _size,
        "tensor": _tensor,
        "shape": _shape,
        "gist": gist,
        "clip": _clip,
        "fenced": _fenced,
        "product": math.prod,
    }
    return environment


def gist(detail: str) -> str:
    """Of a verdict's detail: a compiler's first error, or the exception below a traceback."""
    lines = detail.strip().splitlines() or [""]
    return next((line for line in lines if "error:" in line.lower()), lines[0]).strip()[:200]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _size(count: int) -> str:
    power = min(3, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.4g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def _tensor(spec: TensorSpec) -> str:
    return f"{spec.dtype}, shape {_shape(spec)}, strides {list(spec.strides)}"


def _shape(spec: TensorSpec) -> str:
    """An axis that varies goes by the name of its size."""
    axes = itertools.zip_longest(spec.shape, spec.axes)
    return f"[{', '.join(f'varies (usually {size})' if axis == '*' else axis or str(size) for size, axis in axes)}]"


def _fenced(text: str, language: str = "python") -> str:
    fence = "`" + max(re.findall("```+", text), default="``", key=len)
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _clip(text: str, limit: int) -> str:
    text = text.strip()
    return text if len(text) <= limit else text[:limit] + " [...]"
