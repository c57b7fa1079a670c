"""API models for housekeeping: renaming, merging and deleting history, and naming phones and noting runs."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api_models.history import MOST_REASON, Name


class HistoryRequest(BaseModel):
    """Names a project, or with `suite` one of its suites. With `dry_run`, nothing is changed."""

    model_config = ConfigDict(extra="forbid")  # a misspelt `suite` or `dry_run` must not delete a project

    project: Name
    suite: Name | None = None
    dry_run: bool = False


class MoveRequest(HistoryRequest):
    """A request to rename a project or suite, or to merge it into `to`."""

    to: Name


class Affected(BaseModel):
    """What a rename, merge or deletion covers. `accepted` counts accepted outputs, and `notes` say what follows.

    `only_name` is true if a deletion frees a former name, which has no history.
    """

    runs: int = 0
    trends: int = 0
    points: int = 0
    alerts: int = 0
    accepted: int = 0
    only_name: bool = False
    notes: list[str] = []


class NoteRequest(BaseModel):
    """A run's note. An empty one removes it."""

    note: Annotated[str, Field(max_length=MOST_REASON)]


class AliasRequest(BaseModel):
    """A phone's new alias."""

    name: Name
