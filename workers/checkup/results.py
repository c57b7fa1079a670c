"""The result type for the checks of `phonerack doctor`."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

Status = Literal["ok", "warning", "failure"]
_GRAVEST_FIRST: tuple[Status, ...] = ("failure", "warning")


class DoctorCheck(BaseModel):
    """The result of one check, shown as one line of `phonerack doctor`."""

    name: str
    status: Status
    detail: str
    advice: str | None = None


def ok(name: str, detail: str) -> DoctorCheck:
    return DoctorCheck(name=name, status="ok", detail=detail)


def warning(name: str, detail: str, advice: str) -> DoctorCheck:
    return DoctorCheck(name=name, status="warning", detail=detail, advice=advice)


def failure(name: str, detail: str, advice: str) -> DoctorCheck:
    return DoctorCheck(name=name, status="failure", detail=detail, advice=advice)


def gravest(findings: Iterable[DoctorCheck]) -> Status:
    statuses = {finding.status for finding in findings}
    return next((status for status in _GRAVEST_FIRST if status in statuses), "ok")
