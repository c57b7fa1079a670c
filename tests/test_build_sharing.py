"""Which host makes a build, and that it is made once, on both databases."""

import pytest
from sqlalchemy import select

from orchestrator.store.tables import Build
from tests.support.desk import TWO_CELLS, phone
from workers.protocol import File, Tree

pytestmark = pytest.mark.usefixtures("either_database")
COMPILED = TWO_CELLS.replace("{dir: .}", "{run: $CC a.c -o $OUT/a}")
ANDROID = "android-arm64-v8a"


def builder(desk, name, ndk="r27", **more):
    desk.beat(worker=name, tools=[f"CC {ANDROID}"], toolchains={ANDROID: ndk}, **more)


def build(desk, attempt, **more):
    order = desk.claim(attempt)
    content = f"{order.recipe.commit} {order.toolchain}".encode()
    file = File(path="a", sha256=desk.coordinator.blobs.add([content]), size=len(content))
    desk.finish(attempt, tree=Tree(files=[file]), **more)
    return order.toolchain


def test_a_build_runs_once_on_a_host_with_its_toolchain_and_is_shared(desk):
    desk.beat(phones=[phone()])
    builder(desk, "x")
    builder(desk, "y", "r28")
    desk.submit(COMPILED)
    desk.submit(COMPILED)
    [attempt] = desk.turn()
    assert (desk.workers, desk.turn()) == (["x"], [])
    build(desk, attempt)
    desk.submit(COMPILED)
    assert (desk.take()[1].kind, desk.workers) == ("job", ["host"])
    builds = [desk.call("GET", f"/runs/{number}")["builds"][0] for number in (1, 2, 3)]
    assert [(one["status"], one["cached"]) for one in builds] == [("built", False), ("built", True), ("built", True)]


def test_both_sides_get_one_toolchain_even_if_its_host_dies_between_them(desk):
    desk.project.commit({"a.c": "a change"})
    desk.beat(phones=[phone()])
    builder(desk, "x")
    builder(desk, "y", "r28")
    desk.submit(COMPILED, base="HEAD~1")
    [head] = desk.turn()  # y is free, and has another compiler
    assert build(desk, head) == "r27"
    builder(desk, "x", state="stopped")
    assert [build(desk, *desk.turn()) for _ in range(2)] == ["r28", "r28"]
    trees = desk.take()[1].trees["tool"]
    assert all(desk.coordinator.blobs.path(tree.files[0].sha256).read_text().endswith("r28") for tree in trees.values())


def test_a_build_that_one_host_cannot_make_goes_to_the_next(desk):
    desk.beat(phones=[phone()])
    builder(desk, "x")
    builder(desk, "y")
    desk.submit(COMPILED)
    for worker in ("x", "y"):
        attempt, _ = desk.take()
        assert desk.workers == [worker]
        desk.finish(attempt, "error", reason="the build needs a command that this host lacks")
    run = desk.run()
    assert (run["status"], "a command that this host lacks" in run["reason"]) == ("inconclusive", True)


def test_a_build_waits_for_its_only_host_and_then_says_what_is_missing(desk):
    desk.beat(phones=[phone()])
    builder(desk, "x", state="stopped")
    desk.submit(COMPILED)
    assert desk.run()["status"] == "running"
    desk.let_pass(minutes=11, silent=["x"])
    assert "needs the Android NDK" in desk.run()["reason"]


def test_a_cached_build_whose_files_were_pruned_is_made_again(desk):
    builder(desk, "host", phones=[phone()])
    desk.submit(COMPILED)
    build(desk, *desk.turn())
    attempt, order = desk.take()
    desk.complete(attempt, order)
    desk.coordinator.blobs.path(order.trees["tool"]["head"].files[0].sha256).unlink()
    desk.submit(COMPILED)
    assert desk.take()[1].kind == "build"


def test_a_build_that_is_skipped_in_the_middle_of_a_turn_does_not_stop_the_scheduler(desk):
    desk.beat(phones=[phone()], toolchains={})
    builder(desk, "x")
    desk.submit(COMPILED)
    build(desk, *desk.turn())
    two = COMPILED.replace("{tool:", "{other: {run: $CC b.c -o $OUT/b}, tool:").replace("d: tool", "d: [tool, other]")
    number = desk.submit(two, base="HEAD")
    with desk.database.writing() as session:  # as when its base is retried after its head has failed
        session.scalar(select(Build).filter_by(name="other", side="head")).status = "failed"
    builds = desk.run(number)["builds"]
    assert [one["status"] for one in builds] == ["built", "built", "failed", "skipped"]


def test_a_run_that_cannot_be_scheduled_ends_and_holds_up_no_other(desk):
    desk.beat(phones=[phone()])
    builder(desk, "x")
    desk.submit(COMPILED)
    desk.submit(COMPILED)
    with desk.database.writing() as session:
        session.scalar(select(Build).filter_by(run_id=1)).recipe = {"kind": "unheard of"}
    broken = desk.run(1)
    assert (broken["status"], "a fault in Phonerack: ValidationError" in broken["reason"]) == ("inconclusive", True)
    build(desk, *desk.turn())
    desk.complete(*desk.take())
    assert desk.run(2)["status"] == "passed"


def test_sides_that_were_built_from_different_inputs_are_not_compared(desk):
    desk.project.commit({"a.c": "a change"})
    desk.beat(phones=[phone()])
    builder(desk, "x")
    builder(desk, "y")
    desk.submit(COMPILED, base="HEAD~1")
    for attempt, speed in zip(desk.turn(), ("100", "50"), strict=True):
        build(desk, attempt, inputs={"variable SPEED": speed})
    attempt, order = desk.take()
    assert (desk.workers, order.side, order.control.commit) == (["y"], "head", desk.project.git("rev-parse", "HEAD~1"))
    desk.finish(attempt, tree=Tree(files=[]), inputs={"variable SPEED": "50"})
    assert desk.take()[1].kind == "job"


def test_a_host_says_whether_a_stored_builds_inputs_still_hold(desk):
    builder(desk, "host", phones=[phone()])
    desk.submit(COMPILED)
    build(desk, *desk.turn(), inputs={"tool cmake": "3"})
    desk.complete(*desk.take())
    desk.submit(COMPILED)
    attempt, order = desk.take()
    desk.finish(attempt, inputs=order.known[0])
    assert [(one["status"], one["cached"]) for one in desk.run(2)["builds"]] == [("built", True)]
