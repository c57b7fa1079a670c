"""Projects' secrets at rest, the rights of a forge's token, and what a restored database must not bring back."""

import json
import sqlite3
import zipfile
from contextlib import closing

import pytest
from sqlalchemy import select

from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.tables import now
from orchestrator.store.trigger_tables import Post, RegisteredProject
from tests.support.coordinator import TWO_CELLS
from tests.support.github import running_github
from tests.support.http import calling, new_token
from tests.support.projects import home, phonerack
from tests.support.release import RELEASES
from workers.client.http import Refused

DIGEST_URL = "https://chat.invalid/hooks/the-secret-part"


@pytest.fixture
def github(coordinator, tmp_path):
    with running_github(tmp_path / "github", False) as github:
        github.clock = lambda: coordinator.farm.clock.now().timestamp()
        coordinator.project.commit({"phonerack.yml": TWO_CELLS})
        github.push(coordinator.project.path, "main")
        yield github
        assert github.violations == []


def register(coordinator, github, **more):
    secrets = {"forge_token": github.token, "digest_url": DIGEST_URL} | more.pop("secrets", {})
    return coordinator.register(github.clone_url, forge="github", forge_api=github.api_url, secrets=secrets, **more)


def stored_bytes():
    return b"".join(path.read_bytes() for path in home().glob("phonerack.db*"))


def test_secrets_are_encrypted_and_a_lost_key_has_a_way_back(coordinator, github):
    webhook_secret = register(coordinator, github)["webhook_secret"]
    register(coordinator, github, name="spare")
    assert [secret for secret in (github.token, webhook_secret, DIGEST_URL) if secret.encode() in stored_bytes()] == []
    assert coordinator.farm.project("kernels").secrets.webhook_secret == webhook_secret
    assert (home() / "secrets.key").stat().st_mode & 0o077 == 0

    (home() / "secrets.key").unlink()
    [problem] = coordinator.client.pages("/projects")[0]["problems"]
    assert "secrets.key is missing" in problem and "project add kernels ... --replace" in problem
    with pytest.raises(Refused, match="needs a token"):
        register(coordinator, github, replace=True, secrets={"forge_token": None})
    assert register(coordinator, github, replace=True)["problems"] == []
    assert "has another key" in coordinator.client.pages("/projects")[1]["problems"][0]
    coordinator.call("DELETE", "/projects/spare")


@pytest.mark.parametrize("key", ["", "a-key-that-is-kept-outside-the-home"])
def test_the_migration_leaves_no_secret_in_the_file(monkeypatch, key):
    monkeypatch.setenv("PHONERACK_SECRETS_KEY", key)
    with zipfile.ZipFile(RELEASES / "0.1.0-sqlite.zip") as release:
        release.extract("phonerack.db", home())
    with closing(sqlite3.connect(home() / "phonerack.db")) as old, old:
        old.execute("PRAGMA secure_delete=off")
        for name in ("kept", *(f"removed{number}" for number in range(100))):
            secrets = json.dumps({"forge_token": f"plain-{name}", "webhook_secret": None, "digest_url": None})
            old.execute(
                "insert into projects values (?, '{}', ?, '{}', null, ?3, ?3, null)",
                (name, secrets, "2026-01-01 00:00:00"),
            )
        old.execute("delete from projects where name != 'kept'")
    assert b"plain-removed" in stored_bytes()
    with Database(Settings.from_environment()) as database, database.reading() as session:
        assert (
            database.vault.decrypt("kept", session.get(RegisteredProject, "kept").secrets)["forge_token"]
            == "plain-kept"
        )
        assert b"plain-" not in stored_bytes()
    assert (home() / "secrets.key").exists() != bool(key)


def test_a_digest_does_not_go_to_another_host_in_clear(coordinator):
    with pytest.raises(Refused, match="would be sent unencrypted"):
        coordinator.register(coordinator.project.path.as_uri(), secrets={"digest_url": "http://chat.invalid/hook"})


@pytest.mark.parametrize(
    ("path", "has_pull", "cause"),
    [("/statuses/", False, "set statuses"), ("/comments", True, "comment"), ("/comments", False, "comment")],
)
def test_a_token_that_cannot_write_is_refused_whatever_its_users_role(coordinator, github, path, has_pull, cause):
    if has_pull:
        coordinator.project.commit({"tool.sh": "# a change"})
        github.open_pull(coordinator.project.path, "topic")
    for method in ("POST", "PATCH"):
        github.refuse(method, path, 403, "Resource not accessible by personal access token")
    with pytest.raises(Refused, match=f"the token cannot {cause} in"):
        register(coordinator, github)
    github.refusals.clear()
    register(coordinator, github)
    assert (github.statuses_by_sha, github.comments_by_id) == ({}, {})


@pytest.mark.slow
def test_after_a_restore_no_old_token_works_and_no_post_is_sent_again(coordinator, github):
    register(coordinator, github)
    token = new_token(coordinator, "submit")
    with coordinator.database.writing() as session:
        session.add(Post(project="kernels", kind="status", subject="c", content={}, queued_at=now(), send_at=now()))
    assert "Revoked 1 token, and dropped 1 unsent post" in phonerack("db", "after-restore").stderr
    with calling(coordinator.url, token) as http, coordinator.database.reading() as session:
        assert (http.get("/api/v1/runs").status_code, session.scalars(select(Post.send_at)).all()) == (401, [None])
