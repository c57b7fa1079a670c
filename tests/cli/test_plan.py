"""`phonerack plan` says what a run would do, and does none of it."""

import json
import re
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from orchestrator.cli.app import app
from tests.support.coordinator import measured, phone
from tests.support.projects import home
from workers.common.blobs import hash_file
from workers.common.errors import UsageError
from workers.protocol import HELD_PREFIX, Tree

CONFIG = """
models:
  small: {path: small.bin}
  far: {url: "http://127.0.0.1:1/far.gguf", sha256: HASH}
builds:
  made: {run: cp tool.sh $OUT}
  newer: {dir: bin, needs: i8mm, add: {url: "http://127.0.0.1:1/lib.so", sha256: HASH}}
suites:
  main:
    build: [made, newer]
    runtime: command
    with: {model: small, run: "sh tool.sh", metrics: {gops: {regex: 'GOPS=(.+)', better: higher}}}
  big: {build: made, runtime: command, with: {model: far, run: "true"}}
  npu: {build: made, phones: {soc: sm1}, runtime: command, with: {run: "true"}}
""".replace("HASH", "a" * 64)


@pytest.fixture
def project(project):
    project.commit({"phonerack.yml": CONFIG, "small.bin": "m" * 1000, "bin/tool.sh": "echo GOPS=1"})
    return project


def told(project, *arguments):
    config = str(project.path / "phonerack.yml")
    done = CliRunner().invoke(app, ["plan", "--config", config, *arguments], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def plan(project, *arguments):
    return json.loads(told(project, "--json", *arguments))


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rows():
    with closing(sqlite3.connect(home() / "phonerack.db")) as database:
        return list(database.iterdump())


def test_locally_it_changes_neither_repository_nor_records_nor_phone(project, coordinator, attach_phone):
    coordinator.beat(phones=[phone("another")])
    stored = attach_phone("legacy").system.folder
    project.write({"tool.sh": "echo GOPS=2", "bin/new.sh": "untracked"})
    before = files_in(project.path), rows(), files_in(home() / "blobs")
    found = plan(project, "--dirty", "--base", "HEAD")
    assert (files_in(project.path), rows(), files_in(home() / "blobs")) == before
    ours = stored / "data/local/tmp/phonerack"
    written = sorted(re.sub("[0-9a-f]{64}", "KEY", str(path.relative_to(ours))) for path in ours.rglob("*"))
    assert written == ["boots", "gpu", "gpu/KEY.tries", "id"]  # its facts
    assert found["downloads"] == ["http://127.0.0.1:1/far.gguf", "http://127.0.0.1:1/lib.so"]
    assert [(build["side"], build["status"]) for build in found["builds"]] == [("head", "needed"), ("base", "needed")]
    main, big, npu = found["jobs"]
    assert [case["skipped"] for case in main["cases"]] == [None, "lacks i8mm"]
    assert (main["phone"], main["push_bytes"], main["launches"]) == ("virtual-legacy", 1000, [9, 24])
    assert big["unsized"] == ["build made", "far.gguf"]
    assert (npu["phone"], found["not_tested"]) == (None, ["suite npu: no phone matches soc: sm1"])


def test_a_new_home_gets_no_database(project):
    text = told(project, "--virtual", "1", "--suite", "main")
    assert text.startswith("2 cases on 1 phone, in ")
    assert "run build=made, run build=newer" in text
    assert "never timed on its phone takes 1 to 30 s" in text
    assert [path.name for path in files_in(home())] == ["hashes.json"]


def test_a_farm_knows_its_builds_its_phones_files_and_earlier_times(project, cli_on_coordinator):
    config = CONFIG.replace("[made, newer]", "made").split("  big:")[0]
    cli_on_coordinator.beat(phones=[phone()])
    project.commit({"phonerack.yml": config})
    cli_on_coordinator.submit(config)
    cli_on_coordinator.finish(cli_on_coordinator.take()[0], tree=Tree(files=[]))
    attempt, order = cli_on_coordinator.take()
    result = measured_as_planned(order.cells[0], duration_s=20)
    cli_on_coordinator.call("POST", f"/attempts/{attempt}/results", result)
    cli_on_coordinator.finish(attempt)
    holds = [hash_file(project.path / "small.bin")[:HELD_PREFIX]]
    cli_on_coordinator.beat(phones=[phone(holds=holds), phone("p2", "Nokia")])
    before = rows(), files_in(home() / "blobs")
    found = plan(project)
    assert (rows(), files_in(home() / "blobs")) == before
    assert [build["status"] for build in found["builds"]] == ["cached"]
    nokia, pixel = found["jobs"]
    assert [(job["push_bytes"], job["held_bytes"]) for job in (nokia, pixel)] == [(1000, 0), (0, 1000)]
    assert 2 < pixel["minutes"][0] < pixel["minutes"][1] < 2.2  # six launches of 20 s
    assert nokia["minutes"][0] < 1 < 3 < nokia["minutes"][1]
    assert found["minutes"] == [pixel["minutes"][0], nokia["minutes"][1]]
    cli_on_coordinator.run()
    cli_on_coordinator.call("POST", "/runs/1/pin", {"reason": "Released"})
    project.commit({"small.bin": "n" * 500})
    [pixel] = plan(project, "--phone", "pixel")["jobs"]
    assert (pixel["against"], pixel["push_bytes"], pixel["held_bytes"]) == (["baseline"], 500, 1000)


def measured_as_planned(cell, duration_s):
    result = measured(cell.index, "a")
    launches = [result.launches[0].model_copy(update={"duration_s": duration_s})]
    cases = [result.cases[0].model_copy(update={"params": cell.cases[0].params})]
    return result.model_copy(update={"launches": launches, "cases": cases})


def test_a_config_from_windows_with_revisions_that_look_like_numbers(project, cli_on_coordinator):
    cli_on_coordinator.beat(phones=[phone()])
    config = CONFIG.replace("dir: bin", "dir: '版本 库/{rev}'").replace("[made, newer]", "newer").replace(": ", ":\t")
    project.write({"版本 库/0012345/tool.sh": "", "版本 库/1e10/tool.sh": ""})
    (project.path / "phonerack.yml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    found = plan(project, "0012345", "--base", "1e10", "--suite", "main")
    assert (found["head"]["name"], found["base"]["name"]) == ("0012345", "1e10")
    with pytest.raises(UsageError, match="HEAD; name the revision that"):
        plan(project, "--suite", "main")


def test_a_repository_at_a_url_is_not_fetched(project, cli_on_coordinator):
    cli_on_coordinator.beat(phones=[phone()])
    project.git("tag", "-a", "-m", "A release", "v1")
    project.write({"phonerack.yml": f"repo: 'file://{project.path}'{CONFIG}"})
    assert plan(project, "v1")["head"]["commit"] == project.git("rev-parse", "HEAD")
    with pytest.raises(UsageError, match="unknown revision 'v2'"):
        plan(project, "v2")
    assert not (home() / "cache/git").exists()
