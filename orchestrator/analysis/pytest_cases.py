"""Recognises the cases of the pytest runtime, which come and go with a commit's tests."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from orchestrator.api_models.history import Suspect
from orchestrator.api_models.runs import CaseView
from workers.protocol import Cell, Params
from workers.runtimes.built_in.pytest_suite import PYTEST, TEST, is_under


class _Case(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def build(self) -> str: ...
    @property
    def params(self) -> Params: ...
    @property
    def status(self) -> str: ...


CaseT = TypeVar("CaseT", bound=_Case)


def is_of_tests(cell: Cell) -> bool:
    """Whether the cell is a pytest suite's, whose cases are known only once it has run."""
    return cell.cases[0].name == PYTEST


def is_test(case: CaseView) -> bool:
    """Whether the case is a test that was not skipped."""
    return any(check.name == TEST for check in case.checks)


def case_of(cases: Sequence[CaseT], suspect: Suspect) -> CaseT | None:
    """The suspect's case, or else a test that passed and so shows that the suspect's failure is absent.

    A module, or pytest as a whole, is a case only while it fails. A test cannot fail in a commit that lacks it.
    """
    cell = [case for case in cases if (case.build, case.params) == (suspect.build, suspect.params)]
    if own := next((case for case in cell if case.name == suspect.case), None):
        return own
    if suspect.check != TEST and suspect.case != PYTEST:
        return None
    if any(case.status != "passed" and (case.name == PYTEST or is_under(suspect.case, case.name)) for case in cell):
        return None
    return next((case for case in cell if case.status == "passed"), None)
