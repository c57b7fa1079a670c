"""The result type of change-point detection."""

from dataclasses import dataclass

SHORTEST = 3  # the fewest points that make a level


@dataclass(frozen=True)
class Change:
    """A change point: the place where a series moved to a new level."""

    index: int  # the first point at the new level
    before: float
    after: float
    earliest: int  # the step lies from `earliest` to `latest`, both included, about 95% of the time
    latest: int
