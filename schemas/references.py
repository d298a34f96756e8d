"""Which records refer to which, so that a log that has lost a line can still be read."""

from collections import defaultdict, deque
from typing import Generic, TypeVar

from .base import Frozen
from .problem import Problem, Qualification
from .search import Candidate, Idea, Judged, Rechecked, Search, SearchEnded
from .verdict import Hardware

T = TypeVar("T")
Key = tuple[type, str | None]


class References(Generic[T]):
    """Holds a record back until all that it refers to has come. A resumed run logs a lost record again, at the end."""

    def __init__(self) -> None:
        self._known: dict[type, set[str | None]] = defaultdict(lambda: {None})
        self._waiting: dict[Key, list[tuple[Frozen, T]]] = defaultdict(list)

    @property
    def set_aside(self) -> int:
        return sum(map(len, self._waiting.values()))

    def admit(self, record: Frozen, item: T) -> list[T]:
        """The items that can be used now: that of this record, if it lacks nothing, and those that waited for it."""
        usable, queue = [], deque([(record, item)])
        while queue:
            record, item = queue.popleft()
            own, needs = _links(record)
            if lacking := next(((kind, key) for kind, key in needs if key not in self._known[kind]), None):
                self._waiting[lacking].append((record, item))
                continue
            usable.append(item)
            self._known[type(record)].add(own)
            queue += self._waiting.pop((type(record), own), ())
        return usable


def _links(record: Frozen) -> tuple[str | None, list[Key]]:
    """The key by which others refer to it, and those that it refers to. A reply was paid for, so it needs nothing."""
    match record:
        case Hardware():
            return record.name, []
        case Problem():
            return record.id, []
        case Qualification():
            return None, [(Problem, record.problem_id), (Hardware, record.hardware)]
        case Search():
            return record.id, [(Problem, record.problem_id), (Hardware, record.hardware)]
        case SearchEnded():
            return None, [(Search, record.search_id)]
        case Idea():
            return record.id, [(Search, record.search_id), (Judged, record.parent_id)]
        case Candidate():
            return record.id, [(Search, record.search_id), (Idea, record.idea_id), (Judged, record.repairs_id)]
        case Judged():
            return record.candidate_id, [(Candidate, record.candidate_id)]
        case Rechecked():
            return None, [(Judged, record.candidate_id)]
    return None, []
