"""Two runs side by side."""

import re
from html import unescape

import httpx
import pytest

from orchestrator.reports.run.setup_differences import BuildFacts
from orchestrator.reports.run.side_by_side import side_by_side
from tests.support.coordinator import OWNER, TWO_CELLS
from tests.support.traces import profile_of
from tests.support.views import LAUNCH, build, case, job, run, skipped
from workers.protocol import Check, CMakeRecipe, File, Recipe, Tree
from workers.protocol.offload import Offload


def measured(name="a", change=0.0, metric="decode_tps", better="higher", **more):
    value = 20 * (1 + change)
    figure = {"value": value, "samples": [value - 0.1, value + 0.1], "throttled": [False] * 2, "better": better}
    return case(name, None, **{"metrics": {metric: figure}} | more)


def test_a_gain_and_a_loss_of_one_size_are_told_apart():
    def both(change, slight):
        return run(
            job(measured("time", change, "latency_ms", "lower"), measured("rate", change), measured("c", slight))
        )

    pair = side_by_side(both(0, 0), both(-0.2, -0.005))
    assert [(one.case_name, one.direction, one.stands_out) for one in pair.matches] == [
        ("gpu rate", "worse", True),
        ("gpu time", "better", True),
        ("gpu c", "worse", False),
    ]
    assert pair.summary == [
        "decode_tps is 20% worse in B, in gpu rate on s25",
        "latency_ms is 20% better in B, in gpu time on s25",
    ]
    assert side_by_side(both(0, 0), both(0, 0)).summary == []
    assert {one.direction for one in side_by_side(both(0, 0), both(-1, -1)).matches} == {"worse"}


def test_output_and_offload_that_changed_are_shown_from_both_runs():
    def side(ending, nodes):
        offload = [Offload(backend="gpu", unit="nodes", delegated=nodes, total=7)]
        return run(job(measured(output="x" * 500 + ending, offload=offload)))

    output, offload = side_by_side(side("right", 6), side("wrong", 4)).differences
    assert (output.kind, output.first[-6:], output.second[-6:], len(output.first) < 100) == (
        "output",
        "xright",
        "xwrong",
        True,
    )
    assert (offload.kind, "6 of 7" in offload.first, "4 of 7" in offload.second) == ("offload", True, True)


def test_a_bound_that_only_one_run_failed_is_shown():
    hot = Check(name="temperature", code="bound", status="failed", message="it peaked at 50 °C")
    [found] = side_by_side(run(job(measured())), run(job(measured(checks=[hot])))).differences
    assert (found.first, found.second) == ("none failed", "it peaked at 50 °C")


def dead(kind):
    check = Check(name="launch", code="launch_failed", status="failed", message="the program died")
    return measured(metrics={}, checks=[check], failure=kind, launches=[LAUNCH.model_copy(update={"failure": kind})])


UNBUILT = build("head", "failed", "exit 1\nno such header").model_copy(update={"target": "android-arm64-v8a"})
ABSENCES = {
    "crashed in B": (run(job(dead("crash"))), "1 case ended differently"),
    "hung in B": (run(job(dead("timeout"))), "1 case ended differently"),
    "the build failed in B": (run(job(skipped("a", "not built")), builds=[UNBUILT]), "B does not build (tool, for"),
    "not yet measured in B": (run(job(status="running"), status="running"), "B is still running"),
    "B was cancelled before it": (run(job(status="cancelled"), status="cancelled"), "B was cancelled"),
    "not reached in B: lost s25": (run(job(status="inconclusive", reason="lost s25")), ""),
    "B did not run this suite": (run(job(measured(), suite="npu")), ""),
    "B did not use this phone": (run(job(measured(), device={"id": "other"})), ""),
    "B has no such case": (run(job(measured("b"))), ""),
    "not reported in B": (run(job(measured(metric="gops"))), ""),
}


@pytest.mark.parametrize("note", ABSENCES)
def test_a_missing_figure_says_why(note):
    (second, first_line), first = ABSENCES[note], run(job(measured()))
    pair = side_by_side(first, second)
    assert [one.note for one in pair.matches if one.first] == [note]
    assert pair.summary[0].startswith(first_line)
    assert [one.note for one in side_by_side(second, first).matches if one.second] == [note.replace("B", "A")]


def test_a_run_is_set_beside_its_base_or_else_the_last_that_passed(coordinator):
    def measure(status, config=TWO_CELLS, **request):
        config = config.replace("{dir: .}", "{run: 'true'}")
        number = coordinator.submit(config, history=False, **request)
        while attempts := coordinator.turn():
            order = coordinator.claim(attempts[0])
            if order.kind == "job":
                for cell in order.cells:
                    coordinator.report(attempts[0], cell.index, status=status)
            coordinator.finish(attempts[0], **{} if order.kind == "job" else {"tree": {"files": []}})
        assert coordinator.run(number)["status"] == status

    def page(query):
        answer = httpx.get(
            f"{coordinator.url}/compare?{query}", headers={"Authorization": f"Bearer {OWNER}"}, trust_env=False
        )
        return answer.status_code, re.findall(r'name="[ab]"[^>]* value="(.*?)"', answer.text), unescape(answer.text)

    measure("passed", head="HEAD")
    coordinator.project.commit({"tool.sh": "echo later"})
    measure("passed", head="HEAD")
    measure("passed", TWO_CELLS.replace("main:", "other:"), head="HEAD")
    measure("failed", head="HEAD")
    measure("failed", head="HEAD")
    measure("failed", head="HEAD", base="HEAD~1")
    assert [page(f"b={b}")[1][0] for b in (1, 2, 5, 6)] == ["", "1", "2", "1"]
    status, typed, text = page("a=1&b=77")
    assert (status, typed, "There is no run '77'" in text) == (404, ["1", "77"], True)


def test_flags_files_the_os_and_profiles_are_explained():
    def side(threads, model, os_build, softmax, cflags):
        files = {"head": {"model": File(path="m.gguf", sha256=model * 64, size=1)}}
        profile = profile_of({}, {("matvec",): 500, ("softmax",): softmax})
        cases = [
            measured(name, -softmax / 1000, params={"threads": threads}, files=files, profile=profile) for name in "ab"
        ]
        cmake = CMakeRecipe(kind="cmake", cflags=cflags)
        recipe = Recipe(repo="r", commit="c", cmake=cmake, timeout_s=1)
        facts = BuildFacts(Tree(files=[File(path="libx.so", sha256=model * 64, size=1)]), recipe)
        return run(job(*cases, device={"id": "p", "os_build": os_build})), {("tool", "android-arm64-v8a"): facts}

    (a, old), (b, new) = side(4, "a", "14.1", 100, "-O3 -g"), side(2, "b", "15.0", 300, "-O1 -g")
    pair = side_by_side(a, b, (old, new))
    assert [(one.kind, one.first, one.second) for one in pair.differences if one.case_name != "gpu b"] == [
        ("profile", "softmax 100 ms", "softmax 300 ms"),
        ("flags", "threads: 4", "threads: 2"),
        ("inputs", "model: m.gguf (aaaaaaaa)", "model: m.gguf (bbbbbbbb)"),
        ("phone", "OS build: 14.1", "OS build: 15.0"),
        ("build flags", "-O3", "-O1"),
        ("build files", "libx.so: aaaaaaaa", "libx.so: bbbbbbbb"),
    ]
    assert (pair.matches[0].direction, pair.matches[0].note.split(", ")[0]) == ("worse", "other flags")


def test_energy_from_two_sources_is_not_compared():
    a, b = (
        run(job(measured("a", n, "power_w", "lower", energy={"source": s}))) for n, s in enumerate(("rails", "battery"))
    )
    [match] = side_by_side(a, b).matches
    assert (match.difference, match.direction, match.note) == (
        None,
        None,
        "not compared: A measured the rails, and B the battery",
    )


def test_build_flags_that_could_be_secrets_are_shown_as_hashes():
    def facts(secret, level):
        cmake = CMakeRecipe(kind="cmake", defines={"KEYSTORE_PASS": "1234", "ANY": secret, "GGML_VULKAN": "ON"})
        run = f"login --with {secret} KEY={secret}; cc -march=armv8.2-a+dotprod -O{level}"
        recipe = Recipe(repo="r", commit="c", run=run, cmake=cmake, env={"CFLAGS": f"-O{level} {secret}"}, timeout_s=1)
        return BuildFacts(Tree(files=[]), recipe)

    flags = facts("hunter2", 3).flags
    assert {"-march=armv8.2-a+dotprod", "-O3", "-DGGML_VULKAN=ON"} <= set(flags)
    assert not re.search("hunter2|=1234", " ".join(flags))
    assert [word[:9] for word in facts("hunter2", 0).flags if word not in flags] == ["-O0", "$CFLAGS=#"]
