"""Which host makes a build, and that it is made once, on both databases."""

import pytest
from sqlalchemy import select

from orchestrator.store.tables import Build
from tests.support.coordinator import TWO_CELLS, phone
from workers.protocol import File, Tree

pytestmark = pytest.mark.usefixtures("either_database")
COMPILED = TWO_CELLS.replace("{dir: .}", "{run: $CC a.c -o $OUT/a}")
ANDROID = "android-arm64-v8a"


def builder(coordinator, name, ndk="r27", **more):
    coordinator.beat(worker=name, tools=[f"CC {ANDROID}"], toolchains={ANDROID: ndk}, **more)


def build(coordinator, attempt, **more):
    order = coordinator.claim(attempt)
    content = f"{order.recipe.commit} {order.toolchain}".encode()
    file = File(path="a", sha256=coordinator.service.blobs.add([content]), size=len(content))
    coordinator.finish(attempt, tree=Tree(files=[file]), **more)
    return order.toolchain


def test_a_build_runs_once_on_a_host_with_its_toolchain_and_is_shared(coordinator):
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x")
    builder(coordinator, "y", "r28")
    coordinator.submit(COMPILED)
    coordinator.submit(COMPILED)
    [attempt] = coordinator.turn()
    assert (coordinator.workers, coordinator.turn()) == (["x"], [])
    build(coordinator, attempt)
    coordinator.submit(COMPILED)
    assert (coordinator.take()[1].kind, coordinator.workers) == ("job", ["host"])
    builds = [coordinator.call("GET", f"/runs/{number}")["builds"][0] for number in (1, 2, 3)]
    assert [(one["status"], one["cached"]) for one in builds] == [("built", False), ("built", True), ("built", True)]


def test_both_sides_get_one_toolchain_even_if_its_host_dies_between_them(coordinator):
    coordinator.project.commit({"a.c": "a change"})
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x")
    builder(coordinator, "y", "r28")
    coordinator.submit(COMPILED, base="HEAD~1")
    [head] = coordinator.turn()  # y is free, and has another compiler
    assert build(coordinator, head) == "r27"
    builder(coordinator, "x", state="stopped")
    assert [build(coordinator, *coordinator.turn()) for _ in range(2)] == ["r28", "r28"]
    trees = coordinator.take()[1].trees["tool"]
    assert all(
        coordinator.service.blobs.path(tree.files[0].sha256).read_text().endswith("r28") for tree in trees.values()
    )


def test_a_build_that_one_host_cannot_make_goes_to_the_next(coordinator):
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x")
    builder(coordinator, "y")
    coordinator.submit(COMPILED)
    for worker in ("x", "y"):
        attempt, _ = coordinator.take()
        assert coordinator.workers == [worker]
        coordinator.finish(attempt, "error", reason="the build needs a command that this host lacks")
    run = coordinator.run()
    assert (run["status"], "a command that this host lacks" in run["reason"]) == ("inconclusive", True)


def test_a_build_waits_for_its_only_host_and_then_says_what_is_missing(coordinator):
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x", state="stopped")
    coordinator.submit(COMPILED)
    assert coordinator.run()["status"] == "running"
    coordinator.let_pass(minutes=11, silent=["x"])
    assert "needs the Android NDK" in coordinator.run()["reason"]


def test_a_cached_build_whose_files_were_pruned_is_made_again(coordinator):
    builder(coordinator, "host", phones=[phone()])
    coordinator.submit(COMPILED)
    build(coordinator, *coordinator.turn())
    attempt, order = coordinator.take()
    coordinator.complete(attempt, order)
    coordinator.service.blobs.path(order.trees["tool"]["head"].files[0].sha256).unlink()
    coordinator.submit(COMPILED)
    assert coordinator.take()[1].kind == "build"


def test_a_build_that_is_skipped_in_the_middle_of_a_turn_does_not_stop_the_scheduler(coordinator):
    coordinator.beat(phones=[phone()], toolchains={})
    builder(coordinator, "x")
    coordinator.submit(COMPILED)
    build(coordinator, *coordinator.turn())
    two = COMPILED.replace("{tool:", "{other: {run: $CC b.c -o $OUT/b}, tool:").replace("d: tool", "d: [tool, other]")
    number = coordinator.submit(two, base="HEAD")
    with coordinator.database.writing() as session:  # as when its base is retried after its head has failed
        session.scalar(select(Build).filter_by(name="other", side="head")).status = "failed"
    builds = coordinator.run(number)["builds"]
    assert [one["status"] for one in builds] == ["built", "built", "failed", "skipped"]


def test_a_run_that_cannot_be_scheduled_ends_and_holds_up_no_other(coordinator):
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x")
    coordinator.submit(COMPILED)
    coordinator.submit(COMPILED)
    with coordinator.database.writing() as session:
        session.scalar(select(Build).filter_by(run_id=1)).recipe = {"kind": "unheard of"}
    broken = coordinator.run(1)
    assert (broken["status"], "a fault in Phonerack: ValidationError" in broken["reason"]) == ("inconclusive", True)
    build(coordinator, *coordinator.turn())
    coordinator.complete(*coordinator.take())
    assert coordinator.run(2)["status"] == "passed"


def test_sides_that_were_built_from_different_inputs_are_not_compared(coordinator):
    coordinator.project.commit({"a.c": "a change"})
    coordinator.beat(phones=[phone()])
    builder(coordinator, "x")
    builder(coordinator, "y")
    coordinator.submit(COMPILED, base="HEAD~1")
    for attempt, speed in zip(coordinator.turn(), ("100", "50"), strict=True):
        build(coordinator, attempt, inputs={"variable SPEED": speed})
    attempt, order = coordinator.take()
    assert (coordinator.workers, order.side, order.control.commit) == (
        ["y"],
        "head",
        coordinator.project.git("rev-parse", "HEAD~1"),
    )
    coordinator.finish(attempt, tree=Tree(files=[]), inputs={"variable SPEED": "50"})
    assert coordinator.take()[1].kind == "job"


def test_a_host_says_whether_a_stored_builds_inputs_still_hold(coordinator):
    builder(coordinator, "host", phones=[phone()])
    coordinator.submit(COMPILED)
    build(coordinator, *coordinator.turn(), inputs={"tool cmake": "3"})
    coordinator.complete(*coordinator.take())
    coordinator.submit(COMPILED)
    attempt, order = coordinator.take()
    coordinator.finish(attempt, inputs=order.known[0])
    assert [(one["status"], one["cached"]) for one in coordinator.run(2)["builds"]] == [("built", True)]
