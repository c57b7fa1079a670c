"""`db backup` and `db restore`: what comes back, from either database into either, and what is refused."""

import gzip
import io
import json
import tarfile
import zipfile
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256

import pytest
from sqlalchemy import select

from orchestrator.config.settings import Settings
from orchestrator.hosting import backup as backup_module
from orchestrator.hosting.backup import back_up
from orchestrator.hosting.restore import restore_backup
from orchestrator.store.backup_file import Manifest, write_backup
from orchestrator.store.copying import filled_tables
from orchestrator.store.database import Database
from orchestrator.store.pruning import prune
from orchestrator.store.removal_lock import BlobsInUse
from orchestrator.store.tables import Attempt, Base, PhoneLease, now
from tests.support.coordinator import TWO_CELLS, open_coordinator, phone
from tests.support.http import new_token
from tests.support.projects import home, phonerack
from tests.support.release import RELEASES
from workers.common.blobs import BlobStore, hash_file
from workers.common.errors import LabError, UsageError

CONFIG = TWO_CELLS.replace("dir: .", "dir: out")


def pin_a_run(coordinator):
    """Returns the hash of its log."""
    coordinator.project.write({"out/tool.sh": "the pinned build"})
    coordinator.submit(CONFIG)
    attempt, _ = coordinator.take()
    log = coordinator.service.blobs.add([b"the pinned log"])
    for index in (0, 1):
        coordinator.report(attempt, index, log=log)
    coordinator.finish(attempt)
    coordinator.run(1)
    coordinator.call("POST", "/runs/1/pin", {"reason": "the release"})
    return log


def backup_of(settings):
    contents = back_up(settings, file := io.BytesIO())
    return file.getvalue(), contents


def restore(data, settings):
    return restore_backup(settings, io.BytesIO(data), "the file", print)


def new_home(folder, url=None):
    return replace(Settings.from_environment(folder), database_url=url)


def rows(settings):
    with Database(settings) as database, database.reading() as session:
        tables = Base.metadata.sorted_tables
        return {one.name: session.execute(select(one).order_by(*one.primary_key)).all() for one in tables}


@pytest.mark.usefixtures("either_database")
@pytest.mark.parametrize("into", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def test_a_backup_taken_during_a_run_restores_and_its_baseline_works(coordinator, into, request, monkeypatch, tmp_path):
    log = pin_a_run(coordinator)
    pinned = coordinator.call("GET", "/runs/1")
    coordinator.project.write({"out/tool.sh": "a later build"})
    coordinator.submit(CONFIG)
    coordinator.report(coordinator.take()[0], 0)
    coordinator.call("POST", "/leases", {"key": "the-key-of-a-lease", "phones": []})
    new_token(coordinator, "submit")
    stray = coordinator.service.blobs.add([b"no row names this"])
    write = backup_module.write_backup

    def meanwhile(*arguments):
        coordinator.submit(CONFIG)
        with pytest.raises(BlobsInUse):
            prune(coordinator.database, coordinator.settings, timedelta(0))
        return write(*arguments)

    monkeypatch.setattr(backup_module, "write_backup", meanwhile)
    data, _ = backup_of(coordinator.settings)

    url = request.getfixturevalue("postgres").new_database() if into == "postgresql" else ""
    monkeypatch.setenv("PHONERACK_DATABASE_URL", url)
    monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "new"))
    done = restore(data, Settings.from_environment())
    assert (done.runs, done.blobs, done.cancelled, done.tokens, done.bare_pins) == (2, 3, [2], 1, [])
    with open_coordinator(coordinator.project) as restored:
        assert (restored.service.blobs.has(log), restored.service.blobs.has(stray)) == (True, False)
        assert restored.call("GET", "/runs/1") == pinned
        with restored.database.reading() as session:
            assert session.scalars(select(PhoneLease.status)).all() == ["ended"]
            assert None not in session.scalars(select(Attempt.ended_at)).all()
        restored.beat(phones=[phone()])
        assert restored.submit(CONFIG) == 3
        attempt, order = restored.take()
        [file] = order.trees["tool"]["baseline"].files
        assert restored.service.blobs.path(file.sha256).read_text() == "the pinned build"
        restored.complete(attempt, order)
        assert [restored.run(number)["status"] for number in (2, 3)] == ["cancelled", "passed"]
    with pytest.raises(UsageError, match="is not empty"):
        restore(data, Settings.from_environment())


def of_the_release(folder):
    """A backup whose database has an older schema, as today's will have in later releases."""
    with zipfile.ZipFile(RELEASES / "0.1.0-sqlite.zip") as release:
        release.extractall(folder)
    database, file = folder / "phonerack.db", io.BytesIO()
    about = {"kind": "phonerack backup", "format": 1, "version": "0.1.0", "taken_at": now(), "blob_bytes": 0}
    write_backup(file, Manifest(database_sha256=hash_file(database), **about), database, list(folder.glob("blobs/*/*")))
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("through", ["sqlite", "postgresql"])
def test_an_older_backup_is_migrated_and_every_row_survives_a_round_trip(through, request, tmp_path):
    first, last = new_home(tmp_path / "first"), new_home(tmp_path / "last")
    url = request.getfixturevalue("postgres").new_database() if through == "postgresql" else None
    done = restore(of_the_release(tmp_path / "old"), first)
    assert (done.bare_pins, done.lost_keys) == ([], [])
    data, contents = backup_of(first)
    assert contents.has_secrets and (first.home / "secrets.key").read_bytes().strip() not in data
    [lost] = restore(data, middle := new_home(tmp_path / "middle", url)).lost_keys
    assert "secrets.key is missing" in lost
    restore(gzip.compress(backup_of(middle)[0], 1), last)
    before, after = rows(first), rows(last)
    assert len(before.pop("projects")) == len(after.pop("projects")) == 1  # each restore restarts the schedule
    assert before == after and all(before[name] for name in ("samples", "points", "alerts", "accepted"))
    assert {path.name for path in last.blobs.glob("??/*")} == {path.name for path in first.blobs.glob("??/*")}


def repacked(data, change):
    """The backup, after `change` has edited a dict of its entries."""
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        entries = {entry.name: tar.extractfile(entry).read() for entry in tar}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in change(entries).items():
            entry = tarfile.TarInfo(name)
            if content is None:
                entry.type, entry.linkname = tarfile.SYMTYPE, "elsewhere"
            entry.size = len(content or b"")
            tar.addfile(entry, io.BytesIO(content or b""))
    return file.getvalue()


def test_a_bad_backup_is_refused_with_its_cause_and_leaves_nothing(coordinator, tmp_path):
    log = f"blobs/{pin_a_run(coordinator)}"
    data, _ = backup_of(coordinator.settings)
    with coordinator.database.writing() as session:
        session.connection().exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with coordinator.database.engine.connect().execution_options(bare=True) as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(tmp_path / "newer.db"),))
    newer = (tmp_path / "newer.db").read_bytes()

    def described(entries, **about):
        return entries | {"manifest.json": json.dumps(json.loads(entries["manifest.json"]) | about).encode()}

    def renamed(name):
        return repacked(data, lambda entries: {name if one == log else one: entries[one] for one in entries})

    def with_database(content):
        digest = sha256(content).hexdigest()
        return repacked(data, lambda entries: described(entries, database_sha256=digest) | {"phonerack.db": content})

    bad = [
        (b"", "is not a backup"),
        (newer, "is not a backup"),
        (repacked(data, lambda _: {"notes.txt": b"mine"}), "is not a backup"),
        (data[:5000], "cut short"),
        (data[: data.index(b"end.json")], "cut short"),
        (gzip.compress(data)[:-400], "cut short"),
        (data.replace(b"the release", b"the relapse"), "its database does not have the right hash"),
        (data.replace(b"the pinned log", b"the sinned log"), "its file .* does not have the right hash"),
        (repacked(data, lambda entries: {one: entries[one] for one in entries if one != log}), "holds 1 of its 2"),
        (repacked(data, lambda entries: entries | {log: None}), "does not belong"),
        (renamed("blobs/../../escaped"), "does not belong"),
        (renamed(str(tmp_path / "escaped")), "does not belong"),
        (repacked(data, lambda entries: described(entries, format=2, version="9.0")), r"newer Phonerack \(9.0\)"),
        (with_database(newer), "newer Phonerack"),
    ]
    settings = new_home(tmp_path / "new")
    for content, cause in bad:
        with pytest.raises(UsageError, match=cause):
            restore(content, settings)
        assert BlobStore(settings.blobs).by_last_use() == [], cause
    assert not (tmp_path / "escaped").exists()
    with Database(settings) as database, database.writing() as session:
        assert filled_tables(session.connection()) == []
        refuse = "CREATE TRIGGER refuse BEFORE INSERT ON samples BEGIN SELECT RAISE(ABORT, 'not today'); END"
        session.connection().exec_driver_sql(refuse)
    with pytest.raises(LabError, match="refused the rows of the file: not today"):
        restore(data, settings)
    assert not any(rows(settings).values()) and BlobStore(settings.blobs).by_last_use() == []


def test_a_rotten_file_spoils_only_itself_and_its_baseline_says_so(coordinator, monkeypatch, tmp_path):
    log, blobs = pin_a_run(coordinator), coordinator.service.blobs
    blobs.path(sha256(b"the pinned build").hexdigest()).write_text("rot")
    data, contents = backup_of(coordinator.settings)
    assert (contents.blobs, contents.damaged, contents.bare_pins) == (1, 1, [1])
    monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "new"))
    assert restore(data, Settings.from_environment()).bare_pins == [1]
    with open_coordinator(coordinator.project) as restored:
        assert [path.name for _, _, path in restored.service.blobs.by_last_use()] == [log]
        restored.project.write({"out/tool.sh": "a later build"})
        restored.submit(CONFIG)
        restored.work_off()
        run = restored.run(2)
    assert run["status"] == "inconclusive" and "which is pinned as the baseline of suite main, are not stored" in str(
        run
    )


@pytest.mark.slow
def test_the_commands(coordinator, monkeypatch, tmp_path):
    file = tmp_path / "my backup"
    assert "nothing to back up" in phonerack("db", "backup", file).stderr
    assert not list(tmp_path.glob("*backup")) + list(tmp_path.glob(".phonerack*"))
    pin_a_run(coordinator)
    assert "Backed up 1 run and 2 files" in phonerack("db", "backup", file).stderr
    assert file.stat().st_mode & 0o077 == 0
    file.write_text("mine")
    assert "add --overwrite" in phonerack("db", "backup", file).stderr and file.read_text() == "mine"
    assert "is not a backup" in phonerack("db", "backup", home() / "phonerack.db", "--overwrite").stderr
    assert phonerack("db", "backup", file, "--overwrite").returncode == 0
    monkeypatch.setenv("PHONERACK_HOME", str(tmp_path / "new"))
    assert "Restored 1 run and 2 files" in phonerack("db", "restore", file).stderr
    monkeypatch.setenv("PHONERACK_URL", coordinator.url)
    refused = phonerack("db", "restore", file)
    assert refused.returncode == 2 and "run it on the coordinator's host" in refused.stderr
