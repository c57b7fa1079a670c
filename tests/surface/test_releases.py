"""What each release stored opens whole, and can be worked on."""

import json
import re
import zipfile

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import select, update

from orchestrator.store.tables import Base, Job, Run, StoredCase, now
from tests.support.coordinator import open_coordinator, phone
from tests.support.projects import failed_checks, home
from tests.support.release import CONFIG, RELEASES, answers, tool
from workers.client.http import Client
from workers.common.blobs import hash_file

ARCHIVES = sorted(path.name for path in RELEASES.glob("*.zip"))


def restore(name, request, monkeypatch):
    with zipfile.ZipFile(RELEASES / name) as archive:
        archive.extractall(home())
    if "postgresql" in name:
        monkeypatch.setenv("PHONERACK_DATABASE_URL", url := request.getfixturevalue("postgres").new_database())
        with psycopg.connect(url) as connection:
            connection.execute(re.sub(r"(?m)^\\\w+ .*$", "", (home() / "dump.sql").read_text()))
    return json.loads((home() / "expected.json").read_text())


def assert_holds(now, then, where=""):
    """Keys may have been added, and what is put into words on reading may be worded anew."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}/{key}"
            if key not in ("title", "finding"):
                assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, value in enumerate(then):
            assert_holds(now[index], value, f"{where}/{index}")
    else:
        assert now == then, where


def test_the_first_release_is_there():
    assert {"0.1.0-postgresql.zip", "0.1.0-sqlite.zip"} <= set(ARCHIVES)


@pytest.mark.parametrize("name", ARCHIVES)
def test_it_opens_whole(name, project, request, monkeypatch):
    expected = restore(name, request, monkeypatch)
    blobs, then = {path.name: hash_file(path) for path in home().glob("blobs/*/*")}, expected["answers"]
    with open_coordinator(project) as coordinator:
        assert_holds(answers(coordinator), then)
        with Client(coordinator.url, expected["token"]) as reader:
            logs = [launch["log"] for launch in then["/runs/2"]["jobs"][0]["cases"][0]["launches"]]
            assert all(b"GOPS=" in reader.call("GET", f"/blobs/{log}") for log in logs)
            for blob, sha256 in blobs.items():
                assert blob == sha256 and reader.call("HEAD", f"/blobs/{blob}") == b""
        assert coordinator.call("POST", "/points", json.dumps(then["/points"]).encode())["imported"] == 0
        with coordinator.database.reading() as session:
            assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
            suites = [suite for run in session.scalars(select(Run)) for suite in run.submission_json["suites"].values()]
            assert False not in {cell["expect"]["output"]["exact"] for suite in suites for cell in suite["cells"]}
            checks = [check for case in session.scalars(select(StoredCase)) for check in case.checks]
        assert {(check["name"], check["code"], check["metric"], check["side"]) for check in checks} >= {
            ("base", "nothing_to_compare", None, None),
            ("offload", "same", None, "base"),
            ("output", "differs", None, None),
            ("output", "differs", None, "base"),
            ("output", "sense", None, None),
            ("speed", "worse", "gops", "base"),
        }
        listed = coordinator.client.pages("/imports")
        assert [one["source"].startswith("all earlier imports") and one["samples"] > 0 for one in listed] == [True]
        assert then["/runs"][0]["status"] == "running"
        coordinator.beat(phones=[phone()])
        with coordinator.database.writing() as session:  # as if the upgrade had taken minutes, and not until today
            session.execute(update(Job).values(not_before=now()))
        while attempts := coordinator.turn():
            coordinator.complete(attempts[0], coordinator.claim(attempts[0]))
        assert coordinator.run(then["/runs"][0]["id"])["status"] == "passed"


@pytest.mark.parametrize("name", [name for name in ARCHIVES if "sqlite" in name])
def test_its_pinned_baseline_is_launched_again(name, project, request, monkeypatch):
    restore(name, request, monkeypatch)
    project.commit({"phonerack.yml": CONFIG, "weights.bin": "weights", **tool(80)})
    run = project.run("--virtual", 1, expect=1)
    [comparison] = [one for one in run["jobs"][0]["cases"][0]["comparisons"] if one["metric"] == "gops"]
    assert (failed_checks(run), comparison["against"], comparison["base"]) == ({"speed"}, "baseline", 100)
