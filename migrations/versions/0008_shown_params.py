"""Cases' parameters hold no secrets, and no values of `env`."""

import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

from workers.blobs import hash_json
from workers.redaction import Redactor, shown_params
from workers.text import shorten

revision = "0008"
down_revision = "0007"

_SPELT_ENV = re.compile(r"(env=|env: |(?<=[…}]) against )\{'[^}…]*[}…]")
_BY_SHAPE, _FIXED_WORDS = Redactor(), ("name", "status", "failure")
_IDENTITY = ("project", "suite", "build", "case_name", "params", "metric")


def _table(name: str, plain: tuple[str, ...], as_json: tuple[str, ...]) -> sa.TableClause:
    return sa.table(
        name, *map(sa.column, ("id", *plain)), *(sa.column(one, sa.JSON(none_as_null=True)) for one in as_json)
    )


def _rewrite(table: sa.TableClause, change: Callable[[dict[str, Any]], dict[str, Any]], *where: Any) -> None:
    connection, changed = op.get_bind(), {}
    for row in connection.execute(sa.select(table).where(*where).execution_options(yield_per=500)).mappings():
        if values := {name: value for name, value in change(dict(row)).items() if value != row[name]}:
            changed[row["id"]] = values
    for number, values in changed.items():
        connection.execute(table.update().where(table.c.id == number).values(values))


def _in_words(node: Any, params: dict[str, Any] | None = None, redactor: Redactor = _BY_SHAPE) -> Any:
    """Masks prose. Labels and messages also spell the start of `env`."""
    if isinstance(node, dict):
        return {key: one if key in _FIXED_WORDS else _in_words(one, params, redactor) for key, one in node.items()}
    if isinstance(node, list):
        return [_in_words(one, params, redactor) for one in node]
    if not isinstance(node, str):
        return node
    env = shorten(str(params["env"]), 30) if params and "env" in params else "{}"
    return redactor.text(_SPELT_ENV.sub(lambda match: match[1] + env, node))


def _with_params(holder: dict[str, Any]) -> dict[str, Any]:
    return holder | {"params": shown_params(holder["params"])}


def _rekeyed(row: dict[str, Any]) -> dict[str, Any]:
    if (new := _with_params(row)) == row:
        return row
    new["key"] = hash_json({name: new[name] for name in (*_IDENTITY, "phone_id") if name in new})
    return new | ({"label": _in_words(row["label"], new["params"])} if "label" in row else {})


def _symptom(row: dict[str, Any]) -> dict[str, Any]:
    suspect = _with_params(row["suspect"])
    return {"suspect": suspect, "label": _in_words(row["label"], suspect["params"])}


def _alert(row: dict[str, Any]) -> dict[str, Any]:
    docket = row["hunt"]
    if docket and (hunt := docket.get("hunt")):
        docket = docket | {"hunt": hunt | {"suspect": _with_params(hunt["suspect"])}}
    return {"suspect": _with_params(row["suspect"]), "hunt": docket}


def _output(produced: dict[str, Any], redactor: Redactor) -> dict[str, Any]:
    return produced | {"text": produced.get("text") and redactor.output(produced["text"])}


def _rewrite_run(number: int, cases: sa.TableClause, jobs: sa.TableClause, runs: sa.TableClause) -> None:
    submission = op.get_bind().scalar(sa.select(runs.c.submission).where(runs.c.id == number))
    cells = [cell for suite in submission["suites"].values() for cell in suite["cells"]]
    redactor = Redactor.of_params(cell["params"] for cell in cells)

    def prose(row: dict[str, Any], *names: str) -> dict[str, Any]:
        return {name: _in_words(row[name], None, redactor) for name in names}

    def case(row: dict[str, Any]) -> dict[str, Any]:
        produced = {role: _output(one, redactor) for role, one in row["produced"].items()}
        differences = {_in_words(name): _in_words(one) for name, one in row["differences"].items()}
        return _with_params(row) | prose(row, "reason", "checks") | {"produced": produced, "differences": differences}

    for cell in cells:
        cell["cases"] = list(map(_with_params, cell["cases"]))
    for suite in submission["suites"].values():
        suite["reference_name"] = _in_words(suite["reference_name"])
    own_jobs = sa.select(jobs.c.id).where(jobs.c.run_id == number)
    own_cases = sa.select(cases.c.id).where(cases.c.job_id.in_(own_jobs))
    launches, comparisons = (
        _table("launches", ("job_id", "command"), ()),
        _table("comparisons", ("case_id", "against"), ()),
    )
    _rewrite(runs, lambda row: prose(row, "reason") | {"submission": submission}, runs.c.id == number)
    _rewrite(jobs, lambda row: prose(row, "sweeps"), jobs.c.run_id == number)
    _rewrite(cases, case, cases.c.job_id.in_(own_jobs))
    _rewrite(launches, lambda row: {"command": redactor.output(row["command"])}, launches.c.job_id.in_(own_jobs))
    _rewrite(comparisons, lambda row: prose(row, "against"), comparisons.c.case_id.in_(own_cases))


def _rekey_accepted(cases: sa.TableClause, jobs: sa.TableClause, runs: sa.TableClause) -> None:
    connection, accepted = op.get_bind(), _table("accepted", ("key", "case_id"), ("produced",))
    joined = accepted.join(cases, cases.c.id == accepted.c.case_id).join(jobs, jobs.c.id == cases.c.job_id)
    columns = runs.c.project, jobs.c.suite, jobs.c.phone_id, jobs.c.phone_facts, cases.c.build, cases.c.name
    query = sa.select(accepted, cases.c.params, *columns).select_from(joined.join(runs, runs.c.id == jobs.c.run_id))
    for row in connection.execute(query).all():
        for phone in (row.phone_id, [row.phone_facts.get("model"), row.phone_facts.get("soc")]):
            start = [row.project, row.suite, phone, row.build, row.name]
            if hash_json([*start, row.params]) == row.key:
                key, produced = (
                    hash_json([*start, shown_params(row.params)]),
                    _output(row.produced, Redactor.of_params([row.params])),
                )
                connection.execute(accepted.update().where(accepted.c.id == row.id).values(key=key, produced=produced))


def upgrade() -> None:
    cases = _table("cases", ("job_id", "build", "name", "reason"), ("params", "differences", "checks", "produced"))
    jobs = _table("jobs", ("run_id", "suite", "phone_id"), ("phone_facts", "sweeps"))
    runs = _table("runs", ("project", "reason"), ("submission",))
    _rekey_accepted(cases, jobs, runs)
    _rewrite(_table("builds", ("reason",), ()), lambda row: {"reason": _in_words(row["reason"])})
    names = tuple(name for name in _IDENTITY if name != "params")
    _rewrite(_table("series", ("key", "phone_id", *names), ("params",)), _rekeyed)
    _rewrite(_table("charts", ("key", "label", *names), ("params",)), _rekeyed)
    _rewrite(_table("symptoms", ("label",), ("suspect",)), _symptom)
    _rewrite(_table("alerts", (), ("suspect", "hunt")), _alert)
    stored = sa.select(jobs.c.run_id, cases.c.params).join_from(cases, jobs, jobs.c.id == cases.c.job_id)
    rows = op.get_bind().execute(stored.execution_options(yield_per=500))
    for number in {run for run, params in rows if shown_params(params) != params}:
        _rewrite_run(number, cases, jobs, runs)
