"""Applies the config's known failures, which do not fail a run and are reported once they pass."""

from collections.abc import Sequence

from orchestrator.config.schema import KnownFailure
from workers.common.text import spell
from workers.protocol import CaseResult, Check
from workers.runtimes.built_in.pytest_suite import TEST
from workers.runtimes.metrics import ERROR_RATE


def _applies(known: KnownFailure, build: str, case: CaseResult) -> bool:
    own = {**case.params, "build": build, "case": case.name}
    return all(key in own and spell(own[key]) in map(spell, values) for key, values in known.when.items())


def _excuses(known: KnownFailure, check: Check) -> bool:
    # A crash that the base shares has the status unknown instead of failed, and is excused too.
    # Other unknown checks are excused only if the entry names them.
    excusable = check.name in ("preflight", "launch", "output", *(known.checks or ()))
    if check.name == TEST:  # a test that never ran has not failed
        excusable = check.code != "not_run"
    failing = check.status == "failed" or (check.status == "unknown" and excusable)
    return failing and (known.checks is None or check.name in known.checks)


def _a_base_crashed(case: CaseResult) -> bool:
    refused = any(check.name == "base" and check.failure for check in case.checks)
    return refused or any(one.metric == ERROR_RATE and one.value for one in case.samples)


def _now_passes(known: KnownFailure, checks: Sequence[Check]) -> bool:
    """Whether a known failure has started to pass. A check that did not run, like speed without a base, has not."""
    passed = {"preflight", "launch", *(check.name for check in checks if check.status == "passed")}
    was_tried = known.checks is None or not passed.isdisjoint(known.checks)
    return was_tried and all(check.status in ("passed", "notice") for check in checks)


def apply_known_failures(
    entries: Sequence[KnownFailure], build: str, case: CaseResult, *, has_failed: bool, checked: bool
) -> tuple[list[Check], str | None]:
    """Returns the case's checks with the excused ones marked `known`, and the reason of the entry that excused them."""
    checks, reason = case.checks, None
    for known in entries if case.checks or case.samples else ():
        if not _applies(known, build, case):
            continue
        if (known.checks is None or "launch" in known.checks) and not has_failed and _a_base_crashed(case):
            # The head fixes the known failure, so a base that does not work is expected.
            checks = [c.model_copy(update={"status": "notice"}) if c.name == "base" else c for c in checks]
        if any(_excuses(known, check) for check in checks):
            reason = known.reason
            checks = [
                check.model_copy(update={"status": "known", "message": f"{check.message} (known: {reason})"})
                if _excuses(known, check)
                else check
                for check in checks
            ]
        elif checked and _now_passes(known, checks):
            message = f"a known failure now passes, so remove it from the config: {known.reason}"
            checks = [*checks, Check(name="known", status="notice", code="now_passes", message=message)]
    return checks, reason
