"""A change point: the place where a series moved to a new level."""

from dataclasses import dataclass

SHORTEST = 3  # points in a level


@dataclass(frozen=True)
class Change:
    index: int  # the first point at the new level
    before: float
    after: float
    earliest: int  # the step lies from `earliest` to `latest`, both included, about 95% of the time
    latest: int
