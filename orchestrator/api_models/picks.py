"""The JSON of `phonerack pick`."""

from typing import Literal

from pydantic import BaseModel

from workers.protocol import Params
from workers.protocol.expectations import Direction

Outcome = Literal["best", "close", "beaten", "ruled_out"]
ReasonCode = Literal["too_close", "worse", "limit", "failed", "known_failure", "inconclusive", "skipped", "no_figure"]


class Reason(BaseModel):
    """One reason why a cell is not the best. `figure` and `suite` name what it is about, where that applies.

    - `too_close`: the best cell does not clearly beat it. More `measure.launches` may settle that.
    - `worse`: the best cell clearly beats it.
    - `limit`: it breaks a `--where`.
    - `failed`, `known_failure`: it failed a check, in its own suite or a joined one.
    - `inconclusive`: a check has no verdict. Doubt about its speed against a base does not count.
    - `skipped`: the phone could not run it.
    - `no_figure`: it lacks a figure that the command names.
    """

    code: ReasonCode
    message: str
    figure: str | None = None
    suite: str | None = None


class PickRow(BaseModel):
    """One cell, with the figures of all the suites that measured it.

    `params` are those that differ among the cells, and `fixed_params` the rest. `throttled` names the figures that were
    mostly measured on a throttled phone.
    """

    label: str
    suite: str
    build: str
    params: Params
    fixed_params: Params
    figures: dict[str, float]
    throttled: list[str]
    outcome: Outcome
    reasons: list[Reason]


class Pick(BaseModel):
    """The choice for one phone model. `rows` has every cell, the best first."""

    run: int
    model: str
    soc: str | None
    virtual: bool
    phones: list[str]
    figure: str
    better: Direction
    best: PickRow | None
    close: list[PickRow]
    rows: list[PickRow]
    notes: list[str]
