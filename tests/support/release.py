"""Writes the fixtures that later releases must open: a database of each kind, its blobs, and what the API said of them.

Run it once for each release that changes the schema, and never again for that version: python -m tests.support.release
"""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path

from sqlalchemy import func, select

from orchestrator.store.tables import Base
from tests.support import servers
from tests.support.coordinator import TWO_CELLS, open_coordinator, phone
from tests.support.github import running_github
from tests.support.history import alerts, levels, post, records
from tests.support.inboxes import chat_server
from tests.support.ports import free_port
from tests.support.projects import Project, home
from workers.device.adb_server import NO_DISCOVERY

RELEASES = Path(__file__).parents[1] / "releases"
CONFIG = """
project: kept
models: {weights: {path: weights.bin}}
builds: {tool: {run: cp tool.sh $OUT}}
suites:
  main:
    build: tool
    runtime: command
    with:
      model: weights
      run: sh tool.sh {model}
      output: {regex: 'said: (.*)'}
      metrics: {gops: {regex: 'GOPS=(.*)', better: higher}}
    expect: {output: {exact: true}}
measure: {launches: 2}
"""
_OFFLOAD = "VERBOSE: Replacing 6 out of 7 node(s) with delegate (TfLiteGpuDelegateV2) node, yielding 2 partitions"
_LISTS = ("/runs", "/baselines", "/devices", "/workers", "/tokens", "/points", "/trends", "/alerts")


def tool(gops, says="你好"):
    return {"tool.sh": f"echo GOPS={gops}; echo said: {says}; echo '{_OFFLOAD} for the whole graph.' >&2"}


def answers(coordinator):
    found = {path: coordinator.client.pages(path) for path in _LISTS}
    found["/projects"] = [
        {key: one[key] for key in ("name", "settings")} for one in coordinator.client.pages("/projects")
    ]
    singles = [f"{path}/{one['id']}" for path in ("/runs", "/alerts") for one in found[path]]
    return found | {path: coordinator.call("GET", path) for path in singles}


def _measure(project):
    project.commit({"phonerack.yml": CONFIG, "weights.bin": "weights", **tool(100)})
    project.run("--virtual", 1, expect=3)  # its output has nothing to be compared with
    for command in ("baseline", "accept"):
        assert project.phonerack(command, 1, "--reason", "the release").returncode == 0
    project.commit(tool(90, "再见"))
    project.run("--virtual", 1, "--base", "HEAD~", expect=1)


def _run_a_farm(coordinator, folder):
    post(coordinator, records(levels((100, 30), (90, 12)), project="imported", context={"os": "15"}))
    post(coordinator, records(levels((100, 20), (80, 22)), project="imported", case="pp"))
    coordinator.call(
        "POST", f"/alerts/{alerts(coordinator)[0]['id']}/decide", {"status": "accepted", "reason": "meant"}
    )
    with running_github(folder / "github", False) as github, chat_server() as chat:
        github.clock = lambda: coordinator.farm.clock.now().timestamp()
        coordinator.project.commit({"phonerack.yml": TWO_CELLS + 'nightly: {cron: "0 2 * * *"}\n'})
        github.push(coordinator.project.path, "main")
        secrets = {"forge_token": github.token, "digest_url": chat.url}
        coordinator.register(github.clone_url, forge="github", forge_api=github.api_url, secrets=secrets)
        coordinator.beat(phones=[phone()])
        coordinator.let_pass(hours=1)  # so that the virtual phone is missed, and not waited for
        coordinator.settle(days=1)
        coordinator.work_off(host="failed")
        coordinator.project.git("checkout", "--quiet", "-b", "topic")
        coordinator.project.commit({"tool.sh": "# a change"})
        github.open_pull(coordinator.project.path, "topic")
        coordinator.settle(minutes=5)
        coordinator.work_off()
    coordinator.submit()  # which is still queued
    alerts(coordinator)
    with coordinator.database.reading() as session:
        empty = {
            name
            for name, table in Base.metadata.tables.items()
            if not session.scalar(select(func.count()).select_from(table))
        }
    assert empty <= {"pauses"}, empty


def write(kind, folder, url=None):
    own = {"PHONERACK_HOME": str(folder / "home"), "ANDROID_ADB_SERVER_PORT": str(free_port())}
    os.environ.update(NO_DISCOVERY | own | {"PHONERACK_DATABASE_URL": url or "", "PHONERACK_URL": ""})
    _measure(Project(folder / "kept"))
    with open_coordinator(Project(folder / "kernels")) as coordinator:
        token = coordinator.call("POST", "/tokens", {"name": "reader", "role": "read"})["token"]
        _run_a_farm(coordinator, folder)
        (home() / "expected.json").write_text(json.dumps({"token": token, "answers": answers(coordinator)}))
    if url:
        dump = ["pg_dump", "--inserts", "--no-owner", "--file", home() / "dump.sql", url]
        subprocess.run(dump, check=True, timeout=60)
    files = [home() / ("dump.sql" if url else "phonerack.db"), home() / "expected.json", *home().glob("blobs/??/*")]
    with zipfile.ZipFile(RELEASES / f"{version('phonerack')}-{kind}.zip", "x", zipfile.ZIP_DEFLATED) as archive:
        for path in files:
            archive.write(path, path.relative_to(home()))


def main():
    if any(RELEASES.glob(f"{version('phonerack')}-*")):
        sys.exit("This version has its fixtures, and they must not change. Raise the version first.")
    RELEASES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        write("sqlite", Path(scratch))
    with tempfile.TemporaryDirectory() as scratch, servers.running(servers.Postgres, False) as server:
        write("postgresql", Path(scratch), server.url())


if __name__ == "__main__":
    main()
