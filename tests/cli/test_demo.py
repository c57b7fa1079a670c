"""The demo's real C program, through the whole path."""

import json
from pathlib import Path

import pytest

from orchestrator.demo.repository import BASE, FAULTS, make_repository
from tests.support.projects import Project, failed_checks, phonerack, query, started_by_this_test

pytestmark = pytest.mark.slow


def demo_with(tmp_path, *edits):
    make_repository(tmp_path / "demo", edits)
    return Project(tmp_path / "demo")


def test_the_demo_finds_three_faults_and_a_second_run_builds_and_pushes_nothing(perf):
    first = phonerack("demo")
    assert first.returncode == 0
    assert first.stdout.startswith("Failed: decode_tps is ")
    report = Path(first.stdout.rpartition("Report: ")[2].splitlines()[0]).read_text()
    for found in ("worse than the base", "output differs from the base", "offload to gpu fell from 6 of 7"):
        assert found in report

    assert "normalise takes" in first.stdout or "the likeliest is normalise" in first.stdout  # on a busy host
    oldest, before = (json.loads(phonerack("report", run, "--json").stdout) for run in (1, "last"))
    assert [job["cases"][0]["profile"]["rows"][0]["name"] for job in before["jobs"]] == ["normalise"] * 2
    assert (oldest["status"], oldest["builds"][0]["cached"]) == ("passed", False)
    assert all(job["pushed_bytes"] > 100_000 for job in oldest["jobs"])
    trends = json.loads(phonerack("trends", "--metric", "decode_tps", "--json").stdout)
    assert [[point["depth"] for point in trend["points"]] for trend in trends] == [list(range(1, 11))] * 2
    assert any(
        alert["title"].startswith("decode_tps is ") for alert in json.loads(phonerack("alerts", "--json").stdout)
    )

    again = json.loads(phonerack("demo", "--json").stdout)
    assert again["id"] == before["id"] + 1
    assert failed_checks(again) == {"speed", "output", "offload"}
    assert [build["cached"] for build in again["builds"]] == [True, True]
    assert [job["pushed_bytes"] for job in again["jobs"]] == [0, 0]
    assert query("select count(*) from series where metric like '%_tps'") == [
        (2 * 2,)
    ]  # both runs feed the same series
    assert started_by_this_test() == []


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_alone_trips_only_its_own_check(tmp_path, fault):
    result = demo_with(tmp_path, FAULTS[fault]).run("--base", BASE, "--virtual", 1, expect=1)
    assert failed_checks(result) == {fault}
    [case] = result["jobs"][0]["cases"]
    worse = [one["metric"] for one in case["comparisons"] if one["verdict"] == "worse"]
    assert worse == (["decode_tps"] if fault == "speed" else [])


def test_a_phone_that_was_already_hot_gives_no_verdict_and_a_cool_one_beside_it_passes(tmp_path, attach_phone):
    attach_phone("hot", "HOT")
    attach_phone("legacy", "COOL")
    project = demo_with(tmp_path, ("/* Prefill", "/* Here, prefill"))
    project.commit({"phonerack.yml": (project.path / "phonerack.yml").read_text() + "measure: {gate: {wait_s: 1}}"})
    result = project.run("--base", BASE, expect=3)
    assert failed_checks(result) == set()
    assert {job["phone"]: job["status"] for job in result["jobs"]} == {
        "virtual-hot": "inconclusive",
        "virtual-legacy": "passed",
    }
    assert "peaked at 46.5 °C (skin:SKIN)" in result["reason"] and "already hot" in result["reason"]


def test_a_commit_that_changes_only_a_comment_passes(tmp_path):
    result = demo_with(tmp_path, ("/* Prefill", "/* Here, prefill")).run("--base", BASE, "--virtual", 1)
    [case] = result["jobs"][0]["cases"]
    assert (result["status"], case["comparisons"]) == ("passed", [])
    assert case["reason"].startswith("nothing differed")
    assert case["output"].startswith(" runs the same model every night.")
