"""Orders points by commit history instead of by the time of measurement."""

from collections.abc import Iterable
from datetime import datetime
from typing import Protocol, TypeVar

from pydantic import BaseModel


class Placed(Protocol):
    """Anything with a place in history: a time, and perhaps a commit and that commit's depth."""

    @property
    def time(self) -> datetime: ...
    @property
    def commit(self) -> str | None: ...
    @property
    def depth(self) -> int | None: ...


T = TypeVar("T", bound=Placed)


def in_history_order(points: Iterable[T]) -> list[T]:
    """Sorts points by commit depth. A commit of unknown depth goes where it was first measured."""
    timed = sorted(points, key=lambda point: point.time)
    depths = {point.commit: point.depth for point in timed if point.commit and point.depth is not None}
    first_seen: dict[int | str | datetime, datetime] = {}
    places: list[int | str | datetime] = []
    for point in timed:
        depth = depths.get(point.commit) if point.depth is None and point.commit else point.depth
        places.append(place := point.commit or point.time if depth is None else depth)
        first_seen.setdefault(place, point.time)
    # An old commit that was measured late goes before its descendants.
    earliest = None
    for depth in sorted((place for place in first_seen if isinstance(place, int)), reverse=True):
        earliest = first_seen[depth] = min(first_seen[depth], earliest or first_seen[depth])
    keys = [(first_seen[place], place if isinstance(place, int) else 2**31) for place in places]
    return [timed[index] for index in sorted(range(len(timed)), key=keys.__getitem__)]


class Position(BaseModel):
    """A place in history. Positions compare by commit depth, or by time if the depths are unknown or equal."""

    time: datetime
    commit: str | None
    depth: int | None

    @classmethod
    def of(cls, point: Placed) -> "Position":
        return cls(time=point.time, commit=point.commit, depth=point.depth)

    def precedes(self, other: Placed) -> bool:
        if self.depth is None or other.depth is None or self.depth == other.depth:
            return self.time < other.time
        return self.depth < other.depth


class Span(BaseModel):
    """A range of history: from just after `good`, or from the start, up to and including `bad`."""

    good: Position | None
    bad: Position

    @property
    def has_commits(self) -> bool:
        return not self.good or self.good.commit != self.bad.commit

    def _starts_before_the_end_of(self, other: "Span") -> bool:
        # Phones measure one commit at different times, and that is no overlap.
        if self.good and self.good.commit and self.good.commit == other.bad.commit and self.has_commits:
            return False
        return not self.good or self.good.precedes(other.bad)

    def overlaps(self, other: "Span") -> bool:
        return self._starts_before_the_end_of(other) and other._starts_before_the_end_of(self)

    def widened(self, other: "Span") -> "Span":
        """Returns the smallest span that contains both."""
        good = self.good and other.good and (other.good if other.good.precedes(self.good) else self.good)
        return Span(good=good, bad=other.bad if self.bad.precedes(other.bad) else self.bad)
