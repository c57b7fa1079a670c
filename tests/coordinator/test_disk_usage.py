"""`db usage`, the size cap, and the question that `db prune` asks."""

import os
import pty
import subprocess
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from filelock import FileLock

from orchestrator.config.settings import Settings
from orchestrator.hosting.serve import Pruner
from orchestrator.store.pruning import prune
from orchestrator.store.removal_lock import keeping_blobs
from tests.support.coordinator import TWO_CELLS
from tests.support.projects import COMMAND, home, phonerack
from workers.common.errors import UsageError
from workers.virtual.storage import running_lock

MB = 1_000_000
CONFIG = "models: {m: {path: ../model}}" + TWO_CELLS.replace("with: {", "with: {model: m, ").replace(
    "dir: .", "dir: out"
)


def last_used(path, hours):
    os.utime(path, (time.time() - hours * 3600,) * 2)


def add_run(coordinator, name, hours, finish=True):
    """Returns the paths of its model and its log, which are 1 MB each and were last used that long ago."""
    blobs, model = coordinator.service.blobs, name.ljust(MB)
    coordinator.project.write({"out/tool.sh": "one build", "../model": model.replace(" ", ".")})
    number = coordinator.submit(CONFIG, baseline=False)
    files = [blobs.add([model.replace(" ", filler).encode()]) for filler in (".", "-")[: 1 + finish]]
    if finish:
        attempt, _ = coordinator.take()
        for index in (0, 1):
            coordinator.report(attempt, index, log=files[1])
        coordinator.finish(attempt)
        coordinator.run(number)
    for sha256 in files:
        last_used(blobs.path(sha256), hours)
    return [blobs.path(sha256) for sha256 in files]


def add_phone(settings, name, hours):
    """Returns the path of a model on a virtual phone, beside a file of the user's."""
    copy = settings.virtual / name / "data/local/tmp/phonerack/files/model"
    copy.parent.mkdir(parents=True)
    copy.write_bytes(bytes(MB))
    (settings.virtual / name / "data/local/tmp/mine").write_text("mine")
    last_used(settings.virtual / name, hours)
    return copy


@pytest.mark.usefixtures("either_database")
def test_the_cap_removes_the_oldest_of_what_may_go_and_says_when_that_is_too_little(coordinator):
    settings, files = coordinator.settings, {}
    for name, hours in (("pinned", 90), ("old", 80), ("newer", 40), ("today", 2)):
        files[f"{name} model"], files[f"{name} log"] = add_run(coordinator, name, hours)
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    coordinator.let_pass(days=4)
    [files["waiting model"]] = add_run(coordinator, "waiting", 85, finish=False)
    [files["newest model"]] = add_run(coordinator, "newest", 85, finish=False)
    coordinator.call("POST", "/runs/6/cancel")
    files["phone"], files["running phone"] = add_phone(settings, "a-1", 60), add_phone(settings, "b-1", 70)
    files["another database's"] = coordinator.service.blobs.path(coordinator.service.blobs.add([bytes(MB)]))
    last_used(files["another database's"], 1000)

    usage = coordinator.call("GET", "/usage")
    in_mb = {kind: size // MB for kind, size in usage["parts"].items() if kind != "database" and size >= MB}
    assert in_mb == {"models": 6, "logs": 4, "virtual": 2, "unknown": 1}
    assert usage["bytes"] == sum(usage["parts"].values()) and usage["parts"]["database"]
    assert [(one["bytes"] // MB, one["pinned_bytes"] // MB) for one in usage["projects"]] == [(10, 3)]
    assert (usage["pinned_bytes"] // MB, usage["prunable_bytes"], usage["max_bytes"]) == (3, 0, None)

    def cap(mb_less):
        """Returns the names of the files that go for a cap that much below the present size, and any complaint."""
        most = max(1, coordinator.call("GET", "/usage")["bytes"] - mb_less * MB)
        pruned = prune(coordinator.database, replace(settings, max_gb=most / 1e9), keep=None)
        gone = [name for name, path in files.items() if not path.exists()]
        assert pruned.bytes // MB == len(gone)
        return [name for name in gone if files.pop(name)], pruned.over_cap

    with running_lock(settings.virtual / "b-1"):
        assert cap(-0.5) == ([], None)
        assert cap(1.5) == (["old model", "phone"], None)
        with FileLock(settings.coordinator_lock):  # a client may be about to submit today's model
            gone, complaint = cap(100)
        assert gone == ["newer model"] and "cannot be met" in complaint and "3.0 MB of that is pinned" in complaint
        assert cap(1.5) == (["old log", "today model"], None)
        assert cap(0.5) == (["newer log"], None)
        assert cap(0.5)[0] == []
    assert prune(coordinator.database, settings, timedelta(days=30)).bytes == 0
    coordinator.let_pass(hours=1)
    assert prune(coordinator.database, settings, timedelta(days=2)).parts == {"virtual": MB}
    assert len(list(settings.virtual.glob("*/data/local/tmp/mine"))) == 2


def test_the_caps_setting(monkeypatch):
    for typed, size in (("20", 20e9), ("0.5 GB", 5e8), ("2g\r", 2e9), ("", None)):
        monkeypatch.setenv("PHONERACK_MAX_GB", typed)
        assert Settings.from_environment().max_bytes == size
    for typed in ("0", "-1", "1,5", "500MB", "nan"):
        monkeypatch.setenv("PHONERACK_MAX_GB", typed)
        with pytest.raises(UsageError, match="PHONERACK_MAX_GB must be a number of gigabytes"):
            Settings.from_environment()


@pytest.mark.slow
def test_prune_asks_at_a_terminal_and_not_in_a_script(cli_on_coordinator):
    model, _ = add_run(cli_on_coordinator, "old", 40 * 24)
    cli_on_coordinator.let_pass(days=40)
    assert "`phonerack db prune` would free 2.0 MB" in phonerack("db", "usage").stdout
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    assert subprocess.run([*COMMAND, "db", "prune"], stdin=terminal, stderr=terminal, timeout=120).returncode == 2
    shown = os.read(keyboard, 4096).decode()
    os.close(keyboard), os.close(terminal)
    assert "1.0 MB  models" in shown and "Remove them? [y/N]" in shown and model.exists()
    assert "Removed 2 files, 2.0 MB" in phonerack("db", "prune").stderr and not model.exists()


def test_serve_prunes_once_a_backup_has_ended_and_applies_the_cap_in_between(coordinator, caplog):
    old, _ = add_run(coordinator, "old", 40 * 24)
    coordinator.let_pass(days=40)
    newer, _ = add_run(coordinator, "newer", 30)
    coordinator.let_pass(days=2)
    newest, _ = add_run(coordinator, "newest", 26)
    pruner = Pruner(coordinator.database, coordinator.settings, timedelta(days=30))
    with keeping_blobs(coordinator.settings):
        pruner()
    assert old.exists()
    pruner()
    assert (old.exists(), newer.exists()) == (False, True)
    pruner.settings = replace(coordinator.settings, max_gb=0.001)
    pruner()
    assert (newer.exists(), newest.exists()) == (False, True) and "cannot be met" in caplog.text


@pytest.mark.slow
def test_a_local_run_applies_the_cap_and_keeps_its_verdict(project, monkeypatch):
    monkeypatch.setenv("PHONERACK_MAX_GB", "0.000001")
    done = project.phonerack("run", "--virtual", 1)
    assert done.returncode == 0 and "The size cap of 1.0 kB cannot be met" in done.stderr
    [phone] = home().glob("virtual/*/data/local/tmp/phonerack")
    assert (phone / "id").exists() and not (phone / "files").exists()
