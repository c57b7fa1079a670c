"""Known failures: they do not fail a run, and are reported once they pass."""

from collections.abc import Sequence

from orchestrator.config.schema import KnownFailure
from workers.protocol import CaseResult, Check, conclude
from workers.runtimes.metrics import ERROR_RATE
from workers.text import spell


def _applies(known: KnownFailure, build: str, case: CaseResult) -> bool:
    own = {**case.params, "build": build, "case": case.name}
    return all(key in own and spell(own[key]) in map(spell, values) for key, values in known.when.items())


def _excuses(known: KnownFailure, check: Check) -> bool:
    # A crash that the base shares is unknown rather than failed, and is just as known.
    # Other missing evidence is excused only by name.
    excusable = check.name in ("preflight", "launch", "output", *(known.checks or ()))
    failing = check.status == "failed" or (check.status == "unknown" and excusable)
    return failing and (known.checks is None or check.name in known.checks)


def _only_the_base_crashed(case: CaseResult) -> bool:
    refused = any(check.name == "base" and check.failure for check in case.checks)
    return case.failure is None and (refused or any(one.metric == ERROR_RATE and one.value for one in case.samples))


def with_checks(case: CaseResult, checks: list[Check]) -> CaseResult:
    status, reason = conclude(checks)
    return case.model_copy(update={"checks": checks, "status": status, "reason": reason})


def _was_tried(known: KnownFailure, case: CaseResult) -> bool:
    """A check that did not run, as speed does not without a base, has not started to pass."""
    passed = {"preflight", "launch", *(check.name for check in case.checks if check.status == "passed")}
    return known.checks is None or not passed.isdisjoint(known.checks)


def apply_known_failures(entries: Sequence[KnownFailure], build: str, case: CaseResult, *, checked: bool) -> CaseResult:
    """`entries` are those that match the phone. A run that measures noise has not `checked` its results."""
    measured = bool(case.checks or case.samples)
    for known in entries:
        if not measured or not _applies(known, build, case):
            continue
        if (known.checks is None or "launch" in known.checks) and _only_the_base_crashed(case):
            # This is the change that mends it, so a base that does not work is expected.
            checks = [c.model_copy(update={"status": "notice"}) if c.name == "base" else c for c in case.checks]
            case = with_checks(case, checks)
        if any(_excuses(known, check) for check in case.checks):
            checks = [
                check.model_copy(update={"status": "known", "message": f"{check.message} (known: {known.reason})"})
                if _excuses(known, check)
                else check
                for check in case.checks
            ]
            case = with_checks(case, checks).model_copy(update={"known_failure": known.reason})
        elif case.status == "passed" and checked and _was_tried(known, case):
            message = f"a known failure now passes, so remove it from the config: {known.reason}"
            case = case.model_copy(
                update={"checks": [*case.checks, Check(name="known", status="notice", message=message)]}
            )
    return case
