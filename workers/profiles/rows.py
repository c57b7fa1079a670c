"""The times of one function or operator in each launch, and the row of a profile that they make."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from workers.profiles.time_changes import compare_times
from workers.protocol import ProfileRow
from workers.protocol.profiles import MOST_ROWS, Fate


@dataclass
class Times:
    """Milliseconds in each launch of the base and of the head. In a profile of one side, `base` is empty."""

    base: list[float]
    head: list[float]
    fate: Fate | None = None
    others: list[str] = field(default_factory=list)

    @property
    def mean_ms(self) -> float:
        return statistics.fmean([*self.base, *self.head])

    @property
    def change_ms(self) -> float:
        return (sum(self.head) - sum(self.base)) / len(self.head)

    def take_in(self, other: "Times") -> None:
        self.base = [ours + theirs for ours, theirs in zip(self.base, other.base, strict=True)]
        self.head = [ours + theirs for ours, theirs in zip(self.head, other.head, strict=True)]

    def row(self, name: str, place: str, all_ms: float, sample_ms: float | None) -> ProfileRow:
        if not self.base:
            return ProfileRow(name=name, place=place, head_ms=rounded(self.mean_ms))
        found = compare_times(self.base, self.head, all_ms, sample_ms)
        return ProfileRow(
            name=name,
            place=place,
            base_ms=rounded(found.base_ms),
            head_ms=rounded(found.head_ms),
            change_ms=rounded(found.head_ms - found.base_ms),
            interval_ms=(rounded(found.low_ms), rounded(found.high_ms)),
            verdict=found.verdict,
            fate=self.fate,
            others=self.others,
        )


def rounded(time_ms: float) -> float:
    return float(f"{time_ms:.5g}")


def most_telling(rows: Iterable[ProfileRow]) -> list[ProfileRow]:
    """Keeps the rows that changed and then the largest, and orders them with the largest loss first."""

    def interest(row: ProfileRow) -> tuple[bool, bool, float]:
        return row.fate == "moved_to_cpu", row.verdict in ("worse", "better"), row.head_ms + (row.base_ms or 0)

    def loss(row: ProfileRow) -> tuple[bool, bool, float]:
        return row.fate == "moved_to_cpu", row.verdict == "worse", row.head_ms - (row.base_ms or 0)

    return sorted(sorted(rows, key=interest, reverse=True)[:MOST_ROWS], key=loss, reverse=True)
