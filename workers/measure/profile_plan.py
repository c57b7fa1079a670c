"""Decides which cases of a cell get a profile, and against which side."""

from collections.abc import Sequence
from dataclasses import dataclass

from workers.protocol import CaseResult, Profile, Profiling, Role
from workers.runtimes.metrics import MEMORY

FEWEST_ROUNDS = 3  # each has one launch of each side
# Each case stores the profile's rows again.
_MOST_CASES = 10
_OTHER_SIDES: tuple[Role, ...] = ("base", "baseline", "reference")


@dataclass(frozen=True)
class ProfilePlan:
    """The cases to explain, the worst first, and the side to compare the head with, if there is one."""

    cases: list[str]
    other: Role | None

    @property
    def fewest_launches(self) -> int:
        return FEWEST_ROUNDS * (2 if self.other else 1)

    def attach(self, profile: Profile, cases: Sequence[CaseResult]) -> list[CaseResult]:
        """Gives the profile to its cases. They share it, so only the first gets its graph and files."""
        profile = profile.model_copy(update={"cases": self.cases[:_MOST_CASES]})
        shared = profile.model_copy(update={"flame": [], "launches": [], "artifacts": {}})
        own = dict.fromkeys(self.cases[:_MOST_CASES], shared) | {self.cases[0]: profile}
        return [case.model_copy(update={"profile": own.get(case.name)}) for case in cases]


def plan_profile(
    cases: Sequence[CaseResult], when: Profiling, worked: Sequence[Role], one_case: bool
) -> ProfilePlan | None:
    """`worked` has the sides that were launched with success. With `one_case`, a profile can explain only one."""
    if when == "never" or "head" not in worked:
        return None
    slow = [
        (check.severity, case.name, check.side)
        for case in cases
        for check in case.checks
        if (check.name, check.status, check.code) == ("speed", "failed", "worse") and check.metric != MEMORY
    ]
    slow.sort(key=lambda found: -found[0])
    if slow:
        other = slow[0][2]
        names = list(dict.fromkeys(name for _, name, side in slow if side == other))
    elif when == "always":
        other = next((role for role in _OTHER_SIDES if role in worked), None)
        names = [case.name for case in cases if not one_case or any(s.metric == "latency_ms" for s in case.samples)]
    else:
        return None
    return ProfilePlan(names[:1] if one_case else names, other) if names else None
