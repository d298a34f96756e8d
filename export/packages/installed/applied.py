"""What `apply` did to a model."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from .routes import Route


@dataclass(repr=False)
class Applied:
    """Layers go by their names in `named_modules`, and a function by its caller's name and its own.

    Print it for a summary. As a context manager, it undoes the swaps at the end.
    """

    swapped: dict[str, list[str]] = field(default_factory=dict)
    """The names of each swapped layer's packages."""
    left: dict[str, str] = field(default_factory=dict)
    """Why each other layer was left."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each other package was not used."""
    _routes: dict[str, Route] = field(default_factory=dict)
    _forwards: list[tuple[torch.nn.Module, Any]] = field(default_factory=list)

    def fallbacks(self) -> dict[str, str]:
        """Each swapped layer whose last call did not run a kernel, and why."""
        return {name: route.fallback_reason for name, route in self._routes.items() if route.fallback_reason}

    def undo(self) -> None:
        """Puts the layers back as they were."""
        for module, forward in self._forwards:
            if vars(module).get("forward") is forward:
                del module.forward
        for route in self._routes.values():  # Another library may have wrapped our forward, and will still call it.
            for dispatcher in route.dispatchers:
                dispatcher.retire()
        self._forwards.clear()
        self._routes.clear()

    def __enter__(self) -> "Applied":
        return self

    def __exit__(self, *error: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        swapped = {name: ", ".join(packages) for name, packages in self.swapped.items()}
        lines = []
        for title, notes in (("Swapped", swapped), ("Left", self.left), ("Unused packages", self.unused)):
            alike = Counter((re.sub(r"(?<![^.])\d+(?![^.])", "*", name), note) for name, note in notes.items())
            lines += [f"{title}: {len(notes)}"]
            lines += [f"{count:5}  {name or '(the model)'}: {note}" for (name, note), count in alike.items()]
        return "\n".join(lines)
