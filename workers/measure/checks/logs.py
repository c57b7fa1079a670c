"""Checks a launch's log for required and forbidden text."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from workers.common.errors import CodeError
from workers.common.patterns import find_all
from workers.common.text import printable, shorten
from workers.protocol import Check, CheckCode, CheckStatus
from workers.protocol.expectations import LogExpectation

_PARTIAL = "but logcat overflowed, dropped lines or could not be read"
# How logd, some makers' quotas and logcat itself say that lines are gone. chatty's "identical" ones are no loss.
_DROPPED = re.compile(
    r"chatty *: uid=[^\n]{0,300} expire \d+ line|LOGS OVER PROC QUOTA|(?:logcat|read): [Uu]nexpected EOF!"
)


def check_log(expect: LogExpectation, log: str, *, is_whole: bool) -> Iterator[Check]:
    """Checks one launch's log. If logcat is incomplete, the absence of a line proves nothing."""
    is_whole = is_whole and not _DROPPED.search(log)

    def check(status: CheckStatus, message: str) -> Check:
        advice = "run `adb logcat -G 16M` on the phone, or simplify expect.log" if status == "unknown" else None
        code: CheckCode = "no_evidence" if status == "unknown" else "pattern"
        return Check(name="log", status=status, code=code, message=f"the log {message}", advice=advice)

    def required(found: bool, what: str) -> Check:
        if found or is_whole:
            return check("passed" if found else "failed", f"{'has' if found else 'lacks'} {what}")
        return check("unknown", f"lacks {what}, {_PARTIAL}")

    for text in expect.contains or ():
        yield required(text in log, repr(text))
    try:
        for pattern in expect.matches or ():
            yield required(bool(find_all(pattern, log)), f"/{pattern}/")
        for pattern in expect.forbids or ():
            if hits := find_all(pattern, log):
                yield check("failed", f"has {shorten(printable(hits[0]), 80)!r}, which /{pattern}/ forbids")
            else:
                yield check(
                    "passed" if is_whole else "unknown", f"is free of /{pattern}/{'' if is_whole else f', {_PARTIAL}'}"
                )
    except CodeError as error:
        yield check("unknown", f"could not be checked: {error}")


def worst_of(launches: Sequence[Sequence[Check]]) -> Iterator[Check]:
    """Yields the worst result of each check across all launches.

    Checks are aligned separately for each name, because a launch without text has no output checks.
    """
    order = ("failed", "unknown", "passed")
    for name in dict.fromkeys(check.name for checks in launches for check in checks):
        for alike in zip_longest(*([check for check in checks if check.name == name] for checks in launches)):
            yield min(filter(None, alike), key=lambda check: order.index(check.status))
