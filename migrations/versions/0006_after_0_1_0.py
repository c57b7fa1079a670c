"""Upgrades what release 0.1.0 stored: adds tables and columns, hides secrets, and turns sentences into facts."""

import copy
import json
import re
import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import context, op

from workers.common.blobs import hash_json
from workers.common.secret_masking import SecretMasker, shown_params
from workers.common.text import shorten

revision = "0006"
down_revision = "0005"

_LONG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_SPELT_ENV = re.compile(r"(env=|env: |(?<=[…}]) against )\{'[^}…]*[}…]")
_BY_SHAPE, _FIXED_WORDS = SecretMasker(), ("name", "status", "failure")
_IDENTITY = ("project", "suite", "build", "case_name", "params", "metric")

# By a check's name, the patterns of 0.1.0's messages and the code that each stands for. The first match counts.
_OF_A_METRIC = {
    r"(?P<metric>.+?) is no worse than (?P<side>.+)": "same",
    r"(?P<metric>.+?) is (\S+% )?worse than (?P<side>.+)": "worse",
    r"(?P<metric>.+?) is (\S+% )?better than (?P<side>.+)": "better",
    r"(?P<metric>.+?) against (?P<side>.+) was too noisy": "too_noisy",
    r"(?P<metric>.+?) against (?P<side>.+) ran out of time": "out_of_time",
    r"(?P<metric>.+?) against (?P<side>.+) had only": "too_few_pairs",
    r"(?P<metric>.+?) has no pair in which both the head and (?P<side>.+)": "too_few_pairs",
    r"\d+ pairs? cannot tell": "too_few_pairs",
    r"(?P<metric>.+?) is \S+; expected .*, but ": "unsteady_phone",
    r"(?P<metric>.+?) is \S+; expected": "bound",
    r"(?P<metric>.+?) was not reported;": "no_evidence",
    r"(?P<metric>.+?) has a limit but": "not_compared",
    r"(?P<side>the \w+) reports (?P<metric>.+) and the head": "metric_lost",
    "only the exit status": "exit_status_only",
    "": "not_compared",
}
_CODES = {
    "speed": _OF_A_METRIC,
    "metric": _OF_A_METRIC,
    "preflight": {"the base fits": "head_unsupported", "": "cannot_start"},
    "launch": {
        r"both sides fail: .*, and (?P<side>the base(line)?) ": "both_sides_fail",
        r"the program .*; (?P<side>the base(line)?) failed in \d+ of": "launch_failed",
        r"(?P<side>the base(line)?) ": "other_side_failed",
        "the head rebooted": "rebooted",
        "": "launch_failed",
    },
    "base": {
        r"(?P<side>the baseline) lacks": "not_in_baseline",
        r"(?P<side>the baseline)'s own (?P<metric>.+?) was": "baseline_drifted",
        "output has nothing": "nothing_to_compare",
        r"(?P<side>.*)": "side_unusable",
    },
    "output": {
        r"output is identical to (?P<side>.+)": "matches",
        "output is the accepted one": "accepted",
        r"output differs from (?P<side>.+)": "differs",
        r"output is \d+% similar to (?P<side>.+)": "similarity",
        r"output of (?P<side>.+) varies": "varies",
        r"output is empty, as in (?P<side>.+)|this runtime": "empty",
        "output could not": "no_evidence",
        "output is (?!the expected|free of)": "sense",
        "": "pattern",
    },
    "file": {
        r".*? agrees with (?P<side>the base(line)?:)?": "matches",
        r".*? differs from (?P<side>the base(line)?:)?": "differs",
        r".* of (?P<side>.+) has NaN or varies": "varies",
        ".* (lacks its reference|has nothing to be)": "nothing_to_compare",
        "": "unreadable",
    },
    "log": {".*(but logcat|could not be checked)": "no_evidence", "": "pattern"},
    "offload": {
        r"(?P<side>the \w+)'s log shows|.*log (does not|has no count)": "no_evidence",
        "the log claims": "weights_stayed",
        "offload to |on ": "offload_fell",
        "work moved": "offload_moved",
        "work ": "backend",
        r".*, against .* on (?P<side>the \w+)": "same",
        "": "bound",
    },
    "temperature": {"the phone has no": "no_evidence", "": "bound"},
    "conditions": {"simpleperf": "counters_refused", "the phone could not": "setting_refused", "": "hot"},
    "throttling": {r".* under (?P<side>.+) alone": "head_throttles", "": "head_throttles"},
    "known": {"": "now_passes"},
}


def upgrade() -> None:
    _add_columns()
    _add_imports()
    _add_commits()
    _add_decisions()
    _encrypt_secrets()
    _rewrite(_table("runs", (), ("submission",)), _unset_exact)
    _hide_secrets_in_params()
    _store_facts()


def _add_columns() -> None:
    columns: dict[str, dict[str, Any]] = {
        "alerts": {"cause_key": sa.Text()},
        "baselines": {"names": sa.JSON()},
        "cases": {"cores": sa.Text()},
        "jobs": {"baseline_names": sa.JSON(), "seed": sa.Integer()},
        "phones": {"boot_id": sa.Text(), "held_by": sa.Text()},
        "points": {"import_id": sa.Integer(), "repeated_by": sa.Integer()},
        "trends": {"unit": sa.Text()},
    }
    for table, kinds in columns.items():
        for name, kind in kinds.items():
            op.add_column(table, sa.Column(name, kind))
    for table, name, empty in (("runs", "gaps", "[]"), ("builds", "inputs", "{}"), ("cases", "drivers", "[]")):
        op.add_column(table, sa.Column(name, sa.JSON(), server_default=empty, nullable=False))
    op.create_index("ix_steps_point_id", "steps", ["point_id"])
    op.create_table(
        "checkouts",
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("checkout", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("folder", name="pk_checkouts"),
    )


def _add_imports() -> None:
    imports = op.create_table(
        "imports",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("by", sa.Text()),
        sa.Column("at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_imports"),
    )
    op.create_table(
        "imported_trends",
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("better", sa.Text()),
        sa.Column("unit", sa.Text()),
        sa.Column("left_out", sa.JSON()),
        sa.ForeignKeyConstraint(["import_id"], ["imports.id"], name="fk_imported_trends_import_id"),
        sa.ForeignKeyConstraint(["series_id"], ["trends.series_id"], name="fk_imported_trends_series_id"),
        sa.PrimaryKeyConstraint("import_id", "series_id", name="pk_imported_trends"),
    )
    op.create_index("ix_imported_trends_series_id", "imported_trends", ["series_id"])
    op.create_table(
        "additions",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("point_id", _LONG, nullable=False),
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("repeated", sa.JSON(), nullable=False),
        sa.Column("gave_depth", sa.Boolean(), nullable=False),
        sa.Column("depth", sa.Integer()),
        sa.Column("temperature_c", sa.Double()),
        sa.Column("context_id", sa.Integer()),
        sa.ForeignKeyConstraint(["context_id"], ["contexts.id"], name="fk_additions_context_id"),
        sa.ForeignKeyConstraint(["import_id"], ["imports.id"], name="fk_additions_import_id"),
        sa.ForeignKeyConstraint(["point_id"], ["points.id"], name="fk_additions_point_id"),
        sa.PrimaryKeyConstraint("id", name="pk_additions"),
    )
    op.create_index("ix_additions_point_id", "additions", ["point_id"])
    # Which file each stored point came from is not known, so those of a project count as one import.
    run = op.get_bind().execute
    projects = (
        "SELECT DISTINCT project FROM series JOIN points ON series_id = series.id WHERE run_id IS NULL ORDER BY 1"
    )
    for project in run(sa.text(projects)).scalars().all():
        row = imports.insert().values(status="finished", source=f"all earlier imports of {project}")
        own = {"id": run(row.returning(imports.c.id)).scalar_one(), "project": project}
        series = "SELECT id FROM series WHERE project = :project"
        run(sa.text(f"UPDATE points SET import_id = :id WHERE run_id IS NULL AND series_id IN ({series})"), own)
    op.execute(
        "INSERT INTO imported_trends (import_id, series_id, samples, better)"
        " SELECT import_id, points.series_id, sum(json_array_length(samples)), better FROM points"
        " JOIN trends ON trends.series_id = points.series_id JOIN charts ON charts.id = chart_id"
        " WHERE import_id IS NOT NULL GROUP BY import_id, points.series_id, better"
    )


def _add_commits() -> None:
    commits = op.create_table(
        "commits",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("line", sa.Text()),
        sa.Column("since", sa.DateTime()),
        sa.Column("dropped", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("tagged", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("project", "commit", name="pk_commits"),
    )
    op.create_index("ix_commits_project_dropped", "commits", ["project", "dropped"])
    named = op.get_bind().execute(
        sa.text('SELECT DISTINCT project, "commit" FROM series JOIN points ON series_id = series.id')
    )
    if rows := [dict(row) for row in named.mappings() if re.fullmatch("[0-9a-fA-F]{7,64}", row["commit"] or "")]:
        op.bulk_insert(commits, rows)


def _add_decisions() -> None:
    op.create_table(
        "alert_decisions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("alert_id", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime()),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_alert_decisions_alert_id"),
        sa.PrimaryKeyConstraint("id", name="pk_alert_decisions"),
    )
    op.create_index("ix_alert_decisions_alert_id", "alert_decisions", ["alert_id"])
    # One that recovered after a decision had been reopened, and its time is that of the recovery.
    op.execute(
        'INSERT INTO alert_decisions (alert_id, status, reason, "by", at)'
        " SELECT id, CASE status WHEN 'recovered' THEN 'open' ELSE status END, reason, decided_by,"
        " CASE status WHEN 'recovered' THEN NULL ELSE decided_at END"
        " FROM alerts WHERE decided_by IS NOT NULL ORDER BY id"
    )


def _encrypt_secrets() -> None:
    connection, vault = op.get_bind(), context.config.attributes["vault"]
    projects = sa.table("projects", sa.column("name"), sa.column("secrets", sa.JSON()))
    for name, values in connection.execute(sa.select(projects)).all():
        connection.execute(projects.update().where(projects.c.name == name).values(secrets=vault.encrypt(values)))
    if connection.dialect.name == "sqlite":
        # Free pages may hold these, and those of removed projects. The file is rewritten after the commit.
        connection.exec_driver_sql("PRAGMA user_version=1")


def _unset_exact(run: dict[str, Any]) -> dict[str, Any]:
    """`exact: false` was the default, and now says that a command's output may change."""
    submission = copy.deepcopy(run["submission"])
    for cell in (cell for suite in submission["suites"].values() for cell in suite["cells"]):
        cell["expect"]["output"]["exact"] = cell["expect"]["output"]["exact"] or None
    return {"submission": submission}


def _table(name: str, plain: tuple[str, ...], as_json: tuple[str, ...]) -> sa.TableClause:
    return sa.table(
        name, *map(sa.column, ("id", *plain)), *(sa.column(one, sa.JSON(none_as_null=True)) for one in as_json)
    )


def _rewrite(table: sa.TableClause, change: Callable[[dict[str, Any]], dict[str, Any]], *where: Any) -> None:
    """Updates the columns that `change` gives new values for, a page of rows at a time."""
    connection, query = op.get_bind(), sa.select(table).where(*where).order_by(table.c.id).limit(200)
    page = connection.execute(query).mappings().all()
    while page:
        for row in page:
            if values := {name: value for name, value in change(dict(row)).items() if value != row[name]}:
                connection.execute(table.update().where(table.c.id == row["id"]).values(values))
        page = connection.execute(query.where(table.c.id > page[-1]["id"])).mappings().all()


def _in_words(node: Any, params: dict[str, Any] | None = None, redactor: SecretMasker = _BY_SHAPE) -> Any:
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


def _output(produced: dict[str, Any], redactor: SecretMasker) -> dict[str, Any]:
    return produced | {"text": produced.get("text") and redactor.output(produced["text"])}


def _rewrite_run(number: int, cases: sa.TableClause, jobs: sa.TableClause, runs: sa.TableClause) -> None:
    submission = op.get_bind().scalar(sa.select(runs.c.submission).where(runs.c.id == number))
    cells = [cell for suite in submission["suites"].values() for cell in suite["cells"]]
    redactor = SecretMasker.of_params(cell["params"] for cell in cells)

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
                    _output(row.produced, SecretMasker.of_params([row.params])),
                )
                connection.execute(accepted.update().where(accepted.c.id == row.id).values(key=key, produced=produced))


def _hide_secrets_in_params() -> None:
    """Cases' parameters hold no secrets and no values of `env`, and nor does any text that quotes them."""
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


def _store_facts() -> None:
    """0.1.0 kept these only inside sentences."""
    jobs = _table("jobs", ("status", "seed"), ())
    _rewrite(jobs, lambda _: {"seed": secrets.randbits(31)}, jobs.c.status.in_(("waiting", "queued", "running")))
    _rewrite(_table("cases", ("cores",), ("checks", "conditions", "differences", "drivers")), _case_facts)
    _rewrite(_table("alerts", ("cause", "cause_key"), ("hunt",)), _alert_facts)
    _rewrite(_table("phones", ("held_by", "held_for"), ()), _hold_facts)


def _with_code(check: dict[str, Any]) -> dict[str, Any]:
    matches = ((re.match(pattern, check["message"], re.S), code) for pattern, code in _CODES[check["name"]].items())
    named, code = next((match.groupdict(), code) for match, code in matches if match)
    if title := named.get("side"):
        # Any other title is a reference's, unless it is that of accepted or expected output.
        known = re.match(r"the (baseline|base|accepted|expected)\b", title)
        named["side"] = {"base": "base", "baseline": "baseline"}.get(known[1]) if known else "reference"
    metric = "temperature_c" if check["name"] == "temperature" else named.get("metric")
    quotes_stdout = (check.get("detail") or "").startswith("stdout:\n")
    return check | {"code": code, "metric": metric, "side": named.get("side"), "quotes_stdout": quotes_stdout}


def _case_facts(case: dict[str, Any]) -> dict[str, Any]:
    drivers = [
        found.groupdict() | {"against": against}
        for against, lines in case["differences"].items()
        for line in lines
        if (found := re.fullmatch(r"(?P<name>.+?) driver: (?P<head>.+) against (?P<base>.+)", line))
    ]
    cores = next((held.split()[-1] for held in case["conditions"] if held.startswith("pinned to")), None)
    return {"checks": list(map(_with_code, case["checks"])), "cores": cores, "drivers": drivers}


def _alert_facts(alert: dict[str, Any]) -> dict[str, Any]:
    key, hunt, names = None, copy.deepcopy(alert["hunt"]), {"the OS build": "os", "the GPU driver": "driver"}
    if cause := alert["cause"]:
        found = re.findall(r"(.+?) changed from (.*?) to (.*?)(?:; |$)", cause)
        changes = [(names.get(name, name), before, after) for name, before, after in found]
        count = len(changes) + sum(map(int, re.findall(r"; and (\d+) more$", cause)))
        key = json.dumps([changes, count]) if changes else "no_new_commit"
    for probe in ((hunt or {}).get("hunt") or {}).get("probes", ()):
        probe["reading"]["same_files"] = probe["reading"]["note"] == "both have the same files"
    return {"cause_key": key, "hunt": hunt}


def _hold_facts(phone: dict[str, Any]) -> dict[str, Any]:
    who, _, reason = (phone["held_for"] or "").partition(" (")
    return {"held_by": who or None, "held_for": reason.removesuffix(")") or None}
