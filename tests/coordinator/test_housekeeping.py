"""Renaming, merging and deleting projects and suites; hiding runs; and what `runs` and `trends` list."""

import io
import json
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from orchestrator.cli.app import app
from orchestrator.cli.support.confirmation import confirm
from orchestrator.scheduling.runs import Origin, create_run, plan_submission
from orchestrator.store import tables
from orchestrator.store.database import DatabaseBusy
from orchestrator.store.trigger_tables import PullRequest, RegisteredProject
from tests.support.coordinator import TIMING, TWO_CELLS, measured, phone
from tests.support.history import alerts, levels, post, records
from tests.support.http import calling
from tests.support.nights import Nights
from workers.client.http import Refused
from workers.common.errors import UsageError
from workers.protocol import Produced, SampleValue

KERNELS = "project: kernels" + TWO_CELLS
BOTH = KERNELS + TWO_CELLS[TWO_CELLS.index("  main:") :].replace("main", "decode")
DROP = ((100, 30), (90, 12))


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def change(coordinator, action, project="kernels", **more):
    return coordinator.call("POST", f"/history/{action}", {"project": project, **more})


def finished(coordinator, config=KERNELS, value=5, **more):
    """Plays a run of the main line, and returns it with the orders of its jobs."""
    coordinator.beat(phones=[phone()])
    submission = coordinator.submission(config).model_copy(update={"history": True, **more})
    number, orders = coordinator.call("POST", "/runs", submission)["id"], []
    while attempts := coordinator.turn():
        orders.append(coordinator.claim(attempts[0]))
        for cell in orders[-1].cells:
            result = measured(cell.index, "a")
            own = {"params": cell.cases[0].params, "produced": {"head": Produced(text="hello")}}
            own["samples"] = [SampleValue(launch=0, metric="gops", value=value)]
            result = result.model_copy(update={"cases": [result.cases[0].model_copy(update=own)]})
            coordinator.call("POST", f"/attempts/{attempts[0]}/results", result)
        coordinator.finish(attempts[0])
    return coordinator.run(number), orders


def decide_on(coordinator, run, *actions, **more):
    for action in actions:
        coordinator.call("POST", f"/runs/{run}/{action}", {"reason": "released", **more})


def lengths(coordinator):
    return sorted((one["project"], one["suite"], len(one["points"])) for one in coordinator.client.pages("/trends"))


def pins(coordinator):
    return [(one["project"], one["suite"], one["run"]) for one in coordinator.client.pages("/baselines")]


def row_counts(coordinator):
    with coordinator.database.reading() as session:
        every = tables.Base.metadata.tables.items()
        return {name: session.scalar(select(func.count()).select_from(table)) for name, table in every}


def is_held_to_run_one(order):
    return all(cell.pinned == {"run": {"gops": 5}} and cell.accepted.text == "hello" for cell in order.cells)


def test_renames_keep_every_kind_of_history_and_an_old_name_is_told_of(either_database, coordinator):
    finished(coordinator)
    decide_on(coordinator, 1, "pin", "accept")
    finished(coordinator, value=6)
    post(coordinator, records(levels(*DROP)))
    alerts(coordinator)
    coordinator.call("POST", "/alerts/1/decide", {"status": "dismissed", "reason": "meant"})
    before = row_counts(coordinator)
    assert change(coordinator, "rename", suite="main", to="decode")["points"] == 46
    assert "`project: ops`" in change(coordinator, "rename", to="ops")["notes"][0]
    assert row_counts(coordinator) == before | {"former_names": 2}
    [alert] = alerts(coordinator)
    assert (alert["project"], alert["suspect"]["suite"], alert["symptoms"][0]["suite"]) == ("ops", "decode", "decode")
    assert (alert["status"], alert["reason"], pins(coordinator)) == ("dismissed", "meant", [("ops", "decode", 1)])
    assert coordinator.client.pages("/commits", query={"project": "ops"})

    run, [order] = finished(coordinator, KERNELS.replace("kernels", "ops").replace("main", "decode"))
    assert is_held_to_run_one(order) and not run["warnings"] and not run["gaps"]
    run, [order] = finished(coordinator)
    assert is_held_to_run_one(order) and (run["project"], run["suites"]) == ("ops", ["decode"])
    assert ["'kernels' is now called 'ops'" in one or "'main' is now" in one for one in run["warnings"]] == [True] * 2
    assert lengths(coordinator) == [("ops", "decode", count) for count in (4, 4, 42)]
    assert post(coordinator, records(levels(*DROP), project="ops", suite="decode"))["imported"] == 0
    with pytest.raises(Refused, match="'main' of ops is now called 'decode'"):
        post(coordinator, records([1], project="ops"))

    change(coordinator, "rename", "ops", suite="decode", to="main")
    coordinator.call("POST", "/runs/2/rerun", {})
    assert coordinator.take()[1].cells[0].pinned and not coordinator.run(5)["warnings"]
    for action, more in (("rename", {"to": "x"}), ("delete", {"suite": "main"})):
        with pytest.raises(Refused, match="run 5 is using"):
            change(coordinator, action, "ops", **more)
    coordinator.call("POST", "/runs/5/cancel")
    with pytest.raises(Refused, match="still stopping run 5"):
        change(coordinator, "delete", "ops")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["suite", "project"])
def test_a_merge_keeps_every_point_and_says_which_pin_stays(either_database, coordinator, kind):
    old, new = ("main", "decode") if kind == "suite" else ("kernels", "ops")
    names = {"to": new} | ({"suite": old} if kind == "suite" else {})
    target = ("kernels", new) if kind == "suite" else (new, "main")
    finished(coordinator, renamed := KERNELS.replace(old, new))
    decide_on(coordinator, 1, "pin")
    finished(coordinator, value=7, baseline=False)
    decide_on(coordinator, 2, "pin", "accept")
    post(coordinator, records(levels(*DROP)), records([50, 51], **{kind: new}))  # two nights have a point in both
    alerts(coordinator)
    values = lambda: sorted(p["value"] for one in coordinator.client.pages("/trends") for p in one["points"])  # noqa: E731
    before = values(), row_counts(coordinator)
    with pytest.raises(Refused, match=f"`phonerack {kind} merge {old} {new}`"):
        change(coordinator, "rename", **names)
    assert (
        "run 1 stays pinned, and run 2 is unpinned" in change(coordinator, "merge", dry_run=True, **names)["notes"][1]
    )
    assert row_counts(coordinator) == before[1]
    change(coordinator, "merge", **names)
    assert values() == before[0] and pins(coordinator) == [(*target, 1)] and len(alerts(coordinator)) == 1
    assert is_held_to_run_one(finished(coordinator, renamed)[1][0])
    assert coordinator.call("POST", "/imports/1/undo")["samples"] == 44
    assert lengths(coordinator) == [(*target, 3)] * 2


@pytest.mark.slow
def test_suites_that_ran_side_by_side_can_be_merged_and_then_deleted(either_database, coordinator):
    finished(coordinator, BOTH)
    decide_on(coordinator, 1, "pin", "accept", suites=["main"])
    change(coordinator, "merge", suite="main", to="decode")
    change(coordinator, "rename", to="ops")
    assert [job["suite"] for job in coordinator.run(1)["jobs"]] == ["main", "decode"]
    assert is_held_to_run_one(finished(coordinator, KERNELS.replace("main", "decode"))[1][0])
    assert lengths(coordinator) == [("ops", "decode", 3)] * 2
    assert change(coordinator, "delete", "ops", suite="decode")["runs"] == 2
    assert not lengths(coordinator) and not pins(coordinator) and not coordinator.runs()


def test_deleting_shows_what_is_needed_asks_and_leaves_nothing_behind(either_database, cli_on_coordinator):
    coordinator = cli_on_coordinator
    finished(coordinator, other := KERNELS.replace("kernels", "other"))
    alone = row_counts(coordinator)
    finished(coordinator, BOTH)
    decide_on(coordinator, 2, "pin", "accept")
    post(coordinator, records(levels(*DROP)), records(levels((100, 30), (95, 12)), suite="decode"))
    post(coordinator, records([99]))
    assert [one["symptom_count"] for one in alerts(coordinator)] == [2]
    before = row_counts(coordinator)
    with pytest.raises(UsageError, match="no terminal"):
        command("suite", "delete", "main", "--project", "kernels")
    with pytest.raises(Refused, match="suit: Extra inputs"):
        change(coordinator, "delete", suit="main")
    assert row_counts(coordinator) == before
    shown = command("suite", "delete", "main", "--project", "kernels", "--yes").stderr
    assert "3 trends, 44 points, 1 alert, 2 accepted outputs" in shown and "goes: run 2 (released)" in shown
    assert coordinator.run(2)["suites"] == ["decode"] and pins(coordinator) == [("kernels", "decode", 2)]
    assert [(one["symptom_count"], one["suspect"]["suite"]) for one in alerts(coordinator)] == [(1, "decode")]

    decide_on(coordinator, 2, "carry", to="1")
    assert "suite 'main' of other goes: run 2" in command("project", "delete", "kernels", "--yes").stderr
    left = {name for name, count in row_counts(coordinator).items() if count != alone[name]}
    assert left == {"attempts", "deleted_runs", "imports", "phones", "pool_members"}
    assert finished(coordinator, other)[0]["id"] == 3


@pytest.mark.parametrize(("answer", "goes_on"), [("y\n", True), ("YES\n", True), ("\n", False), ("", False)])
def test_only_yes_is_a_yes(monkeypatch, answer, goes_on):
    monkeypatch.setattr("sys.stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})(answer))
    if goes_on:
        confirm("all of it", "Delete it?", yes=False)
    else:
        with pytest.raises(UsageError, match="nothing was changed"):
            confirm("all of it", "Delete it?", yes=False)


def test_what_cannot_be_renamed_or_merged(coordinator):
    post(coordinator, records([1], metric="m", unit="ms"), records([1], metric="m", suite="b", unit="s"))
    for action, names, message in (
        ("merge", {"suite": "main", "to": "b"}, "cannot share a trend"),
        ("merge", {"suite": "main", "to": "main"}, "both names"),
        ("rename", {"suite": "mian", "to": "c"}, "did you mean 'main'"),
        ("rename", {"to": "a/b"}, "cannot be a name"),
    ):
        with pytest.raises(Refused, match=message):
            change(coordinator, action, **names)
    coordinator.beat(phones=[phone()])
    with coordinator.database.reading() as session:
        submission = coordinator.submission(KERNELS)
        planned = plan_submission(session, coordinator.service.blobs, submission, Origin("cli", "me"), TIMING)
    change(coordinator, "rename", suite="main", to="c")
    with pytest.raises(DatabaseBusy, match="renamed"), coordinator.database.writing() as session:
        create_run(session, planned)
    assert change(coordinator, "delete", suite="main")["only_name"]
    assert finished(coordinator)[0]["suites"] == ["main"] and ("kernels", "c", 1) in lengths(coordinator)


@pytest.mark.slow
def test_a_registered_project_keeps_its_secrets_and_nightly_reference(either_database, coordinator):
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    coordinator.project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'})
    coordinator.beat(phones=[phone()])
    coordinator.register(coordinator.project.path.as_uri())
    with coordinator.database.writing() as session:
        row = session.get(RegisteredProject, "kernels")
        row.secrets = row.secrets | coordinator.database.vault.encrypt({"webhook_secret": "s" * 20})
    night = Nights(coordinator)
    night()
    change(coordinator, "rename", to="ops")
    change(coordinator, "rename", "ops", suite="main", to="decode")
    run = night(90, "worse")
    assert (run["project"], run["jobs"][0]["suite"], run["jobs"][0]["baseline_run"]) == ("ops", "decode", 1)
    assert coordinator.farm.project("ops").secrets.webhook_secret == "s" * 20 and row_counts(coordinator)["nights"] == 2
    night(90, "worse")
    for action, run, status in (("hide", 2, "open"), ("hide", 3, "recovered"), ("unhide", 2, "open")):
        coordinator.call("POST", f"/runs/{run}/{action}")
        assert [one["status"] for one in alerts(coordinator)] == [status]
    with pytest.raises(Refused, match="project remove ops"):
        change(coordinator, "delete", "ops")
    change(coordinator, "delete", "ops", suite="decode")
    assert night()["jobs"][0]["baseline_run"] is None and not alerts(coordinator)


@pytest.mark.slow
def test_a_pull_request_is_not_run_again_because_its_target_has_a_former_name(scene):
    scene.coordinator.beat(phones=[phone()])
    scene.open()
    scene.settle(minutes=2)
    scene.coordinator.work_off()
    [suite] = scene.coordinator.run(1)["suites"]
    change(scene.coordinator, "rename", suite=suite, to="renamed")
    change(scene.coordinator, "rename", to="ops")
    with scene.coordinator.database.writing() as session:
        session.scalars(select(PullRequest)).one().look_again(scene.coordinator.farm.clock.now())
    scene.settle(minutes=2)
    assert len(scene.coordinator.runs()) == 1
    scene.push()
    scene.settle(minutes=2)
    assert scene.coordinator.run(2)["suites"] == ["renamed"] and len(scene.comments()) <= 1


@pytest.mark.slow
def test_hidden_runs_leave_the_trends_with_their_alert_and_come_back(either_database, cli_on_coordinator):
    coordinator = cli_on_coordinator
    for value in (90, 90.1, 89.9, 90):
        finished(coordinator, KERNELS.replace("1, 2", "1"), value)
    params = coordinator.client.pages("/trends")[0]["params"]
    earlier = {"case": "run", "params": params, "metric": "gops", "phone": "pixel", "commit": None, "depth": None}
    post(coordinator, records(levels((100, 30), noise=0.001), first=-2000, **earlier))

    def state():
        [trend] = coordinator.client.pages("/trends")
        exported = sum(len(one["points"]) for one in coordinator.client.pages("/points"))
        return len(trend["points"]), exported, len(trend["changes"]), [one["status"] for one in alerts(coordinator)]

    assert state() == (34, 34, 1, ["open"])
    command("runs", "hide", 1, 2, 3, "last")
    assert state()[3] == ["recovered"]
    command("runs", "unhide", 1, 2, 3, 4)
    assert state() == (34, 34, 1, ["open"])
    command("runs", "hide", 1, 2, 3, 4)
    command("runs", "note", 1, "<b>fan</b> was off")
    assert state() == (30, 30, 0, ["recovered"])
    with calling(coordinator.url) as http:
        for page in (http.get("/runs").text, http.get("/runs/1").text):
            assert "&lt;b&gt;fan" in page and "hidden from the trends" in page
        coordinator.call("POST", "/imports/1/undo")  # which leaves only hidden points
        assert not coordinator.client.pages("/trends") and "gops" not in http.get("/trends").text
        assert http.get("/").status_code == 200 and "its runs are hidden" in http.get("/trends/1").text


def test_runs_are_filtered_and_a_phone_is_named(either_database, cli_on_coordinator):
    coordinator = cli_on_coordinator
    finished(coordinator)
    coordinator.let_pass(days=3)
    coordinator.beat(phones=[phone(), phone("p2", "Galaxy")])
    coordinator.submit(BOTH.replace("kernels", "ops"))
    coordinator.submit(KERNELS, bisecting=True)
    command("runs", "note", 1, "100% [red]Cold")

    def listed(*words):
        return [int(line[:3]) for line in command("runs", *words).stdout.splitlines() if line[:3].strip().isdigit()]

    assert (listed(), listed("--all"), listed("--kind", "bisect")) == ([2, 1], [3, 2, 1], [3])
    assert listed("--project", "ops") == listed("--suite", "decode") == listed("--since", "2d") == [2]
    assert listed("--status", "passed") == listed("--search", "cold 0%") == [1] and not listed("--search", "1%0")
    assert "100% [red]Cold" in command("runs").stdout
    assert [(one["suites"], one["config"]) for one in json.loads(command("runs", "--json").stdout)][1] == (
        ["decode", "main"],
        "desk.yml",
    )
    with pytest.raises(UsageError, match="--since takes"):
        command("runs", "--since", "7")

    command("devices", "name", "pixel", "desk-1")
    coordinator.beat(phones=[phone()])
    assert {one["phone"] for one in coordinator.client.pages("/trends")} == {"desk-1"}
    for name, message in (("GALAXY", "already answers"), ("p2", "already answers"), ("a/b", "cannot be")):
        with pytest.raises(UsageError, match=message):
            command("devices", "name", "desk-1", name)


def test_trends_shows_this_project_changes_first_and_stays_short(cli_on_coordinator, tmp_path):
    quiet = [
        records([5, 5], case=f"c{n}", metric=metric) for n in range(25) for metric in ("decode_tps", "temperature_c")
    ]
    post(cli_on_coordinator, *quiet, records(levels(*DROP), case="zz"), records([1], project="elsewhere"))
    (tmp_path / "phonerack.yml").write_text(KERNELS)
    short, full = (command("trends", *more).stdout for more in ([], ["--full", "--all-projects"]))
    assert short.startswith("zz decode_tps") and len(short.splitlines()) <= 43 and "elsewhere" not in short
    assert "temperature_c  kernels" not in short and f"Not shown: {51 - short.count('  s25 ')} series" in short
    assert full.count("  s25 ") == 52 and "c3 temperature_c" in command("trends", "c3").stdout
    (tmp_path / "phonerack.yml").write_text(KERNELS.replace("kernels", "new"))
    assert "--all-projects" in command("trends").stderr
