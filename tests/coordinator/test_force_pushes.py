"""Commits that a force-push dropped leave the trend's line."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.coordinator import TWO_CELLS, phone
from tests.support.history import alerts, levels, post, records
from tests.support.projects import Project


def line_of(coordinator):
    alerts(coordinator)
    return [[point["commit"] for point in trend["points"]] for trend in coordinator.client.pages("/trends")]


@pytest.mark.slow
def test_a_run_on_the_rewritten_branch_drops_them_and_a_clone_that_is_behind_drops_nothing(
    project, tmp_path, monkeypatch
):
    def trend():
        [found] = json.loads(project.phonerack("trends", "--metric", "gops", "--json").stdout)
        return [point["value"] for point in found["points"]]

    first = project.git("rev-parse", "HEAD")
    project.git("clone", "--quiet", ".", tmp_path / "behind")
    project.commit({"tool.sh": "echo GOPS=70"})
    project.run("--virtual", 1)
    Project(tmp_path / "behind").run("--virtual", 1)
    assert trend() == [100, 70]
    project.git("reset", "--quiet", "--hard", first)
    project.commit({"tool.sh": "echo GOPS=101"})
    project.run("--virtual", 1)
    assert trend() == [100, 101]
    for name in ("all.csv", "all.json"):
        project.phonerack("export", "--metric", "gops", "--output", tmp_path / name)
        assert "70.0" in (tmp_path / name).read_text()
        monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / f"home of {name}"))
        project.phonerack("import", tmp_path / name)
        assert trend() == [100, 101]


def test_a_night_drops_them_with_their_alert_and_no_longer_takes_one_as_its_reference(either_database, coordinator):
    def night():
        coordinator.settle(days=1)
        coordinator.work_off()
        return coordinator.call("GET", "/runs/last")["jobs"][0]["baseline_run"]

    project = coordinator.project
    coordinator.farm.clock.time = datetime(2027, 1, 1, 12, tzinfo=UTC)
    project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\nbisect: {budget_s: 0}\n'})
    coordinator.beat(phones=[phone()])
    coordinator.register(project.path.as_uri())
    kept = [project.commit({"tool.sh": f"# {number}"}) for number in range(12)]
    assert night() is None
    commits = kept + [project.commit({"tool.sh": f"# slow {number}"}) for number in range(6)]
    assert night() == 1
    post(coordinator, records(levels((100, 12), (70, 6)), each=lambda night: {"commit": commits[night]}))
    assert ([one["status"] for one in alerts(coordinator)], line_of(coordinator)[-1]) == (["open"], commits)

    project.git("reset", "--quiet", "--hard", kept[-1])
    project.commit({"tool.sh": "# rewritten"})
    assert night() == 1
    assert ([one["status"] for one in alerts(coordinator)], line_of(coordinator)[-1]) == (["recovered"], kept)
