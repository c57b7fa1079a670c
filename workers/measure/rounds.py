"""The record of comparing the head with one other variant."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from workers.measure.launch.launcher import Observation
from workers.measure.stats.rules import Comparison, StoppingRule
from workers.measure.variant import Variant


@dataclass
class Round:
    """The launches and results of comparing the head with one other variant.

    `comparisons` is keyed by case name and metric. `needed` has the further launches that each undecided one should
    take, and `out_of_time` those of them that only the budget kept from a verdict. `no_turns` says why resident
    programs were launched one at a time.
    """

    other: Variant
    head_launches: list[Observation]
    other_launches: list[Observation]
    comparisons: dict[tuple[str, str], Comparison] = field(default_factory=dict)
    needed: dict[tuple[str, str], float] = field(default_factory=dict)
    out_of_time: set[tuple[str, str]] = field(default_factory=set)
    no_turns: str | None = None


def is_within(rule: StoppingRule, base: Sequence[float], head: Sequence[float]) -> bool:
    """Whether the head's median exceeds the base's by no more than the rule tolerates."""
    usual = statistics.median(base)
    return statistics.median(head) - usual <= max(rule.slack, rule.tolerance * usual)
