"""A real Gitea on loopback, under a sub-path, and repositories on it with the methods of the stand-in for GitHub."""

import itertools
import os
import pwd
import shutil
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

import httpx

from tests.support.helpers import wait_for
from tests.support.servers import PASSWORD, Server
from workers.common.process import Service

BOT, SCOPES = "lab-bot", ("write:repository", "write:issue", "read:user", "read:organization")
_SETTINGS = """
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = {url}/
USE_SUB_URL_PATH = true
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
[api]
MAX_RESPONSE_ITEMS = 2
[webhook]
ALLOWED_HOST_LIST = loopback
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[log]
LEVEL = Warn
"""


def gitea_program():
    installed = Path(__file__).parents[2] / ".cache/gitea/bin"
    return shutil.which("gitea", path=f"{installed}{os.pathsep}{os.environ['PATH']}")


class Gitea(Server):
    """Its pages hold two items, so that short lists need paging."""

    def __init__(self, folder):
        super().__init__(folder)
        self.url, self.tokens, self._names = f"http://127.0.0.1:{self.port}/git", {}, itertools.count(1)
        (folder / "app.ini").write_text(_SETTINGS.format(port=self.port, url=self.url))
        self._env = {"HOME": str(folder), "GITEA_WORK_DIR": str(folder), "PATH": os.environ["PATH"]}
        # A copy, because `nobody` may be unable to enter the checkout.
        self._program = [shutil.copy(gitea_program(), folder), "--config", str(folder / "app.ini")]
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            for path in (folder, folder / "app.ini"):
                os.chown(path, user.pw_uid, user.pw_gid)
            self._program[:0] = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        self._env["USER"] = pwd.getpwuid(folder.stat().st_uid).pw_name
        account = ["--username", "root", "--password", PASSWORD, "--email", "root@a.invalid", "--admin"]
        for words in (["migrate"], ["admin", "user", "create", *account, "--must-change-password=false"]):
            command = [*self._program, *words]
            subprocess.run(command, cwd=folder, env=self._env, check=True, capture_output=True, timeout=120)

    def start(self):
        self._process = Service("Gitea", [*self._program, "web"], self.folder / "log", self._env, grace_s=0)
        self._process.wait_until(self._answers, 120)
        self.tokens["root"] = self.new_token("root", "all")
        for user in ("maintainer", BOT, "reader", "outsider"):
            account = {"username": user, "email": f"{user}@a.invalid", "password": PASSWORD}
            self.call("root", "POST", "admin/users", **account, must_change_password=False)
            self.tokens[user] = self.new_token(user, "all")

    def _answers(self):
        with suppress(httpx.HTTPError):
            return httpx.get(f"{self.url}/api/healthz", trust_env=False, timeout=5).is_success

    def new_token(self, user, *scopes):
        wanted = {"name": uuid.uuid4().hex, "scopes": scopes}
        return self._request("POST", f"users/{user}/tokens", wanted, auth=(user, PASSWORD))["sha1"]

    def call(self, user, method, path, /, **body):
        return self._request(method, path, body or None, headers={"Authorization": f"Bearer {self.tokens[user]}"})

    def _request(self, method, path, body, **login):
        answer = httpx.request(method, f"{self.url}/api/v1/{path}", json=body, trust_env=False, timeout=60, **login)
        assert answer.is_success, f"{method} {path}: {answer.status_code} {answer.text}"
        return answer.json() if answer.content else None

    def new_repository(self, organisation=False):
        return Repository(self, f"kernels{next(self._names)}", organisation)


class Repository:
    """A private repository of `maintainer`, or of their organisation. The bot may write, and is no admin."""

    def __init__(self, server, name, organisation):
        self.server, self.name, self.owner = server, name, f"acme-{name}" if organisation else "maintainer"
        self.full_name, self.token = f"{self.owner}/{name}", server.new_token(BOT, *SCOPES)
        self.clone_url, self._sources = f"{server.url}/{self.full_name}.git", {}
        if organisation:
            server.call("maintainer", "POST", "orgs", username=self.owner)
        place = f"orgs/{self.owner}" if organisation else "user"
        server.call("maintainer", "POST", f"{place}/repos", name=name, private=True, default_branch="main")
        for user, permission in {BOT: "write", "reader": "read", "outsider": "read"}.items():
            self.call("PUT", f"/collaborators/{user}", permission=permission)

    def call(self, method, path, /, user="maintainer", **body):
        return self.server.call(user, method, f"repos/{self.full_name}{path}", **body)

    def add_team(self, name, *members, **units):
        rights = {f"repo.{unit}": right for unit, right in units.items()}
        team = self.server.call("maintainer", "POST", f"orgs/{self.owner}/teams", name=name, units_map=rights)
        for member in members:
            self.server.call("maintainer", "PUT", f"teams/{team['id']}/members/{member}")
        self.call("PUT", f"/teams/{name}")

    def git_push(self, work_tree, user, owner, ref):
        url = f"{self.server.url}/{owner}/{self.name}.git".replace("//", f"//{user}:{self.server.tokens[user]}@", 1)
        git = ["git", "-c", "http.proxy=", "-C", work_tree]
        subprocess.run([*git, "push", "--quiet", "--force", url, f"HEAD:{ref}"], check=True, timeout=120)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True, timeout=30).strip()

    def push(self, work_tree, branch):
        commit = self.git_push(work_tree, "maintainer", self.owner, f"refs/heads/{branch}")
        wait_for(lambda: not self.call("GET", "")["empty"])
        return commit

    def open_pull(self, work_tree, branch, base="main", title="A change", fork=False, labels=(), draft=False):
        user, owner = ("outsider", "outsider") if fork else ("maintainer", self.owner)
        if fork and not self.call("GET", "")["forks_count"]:
            self.call("POST", "/forks", user, name=self.name)
        self.git_push(work_tree, *(source := (user, owner, f"refs/heads/{branch}")))
        ids = [self.call("POST", "/labels", name=name, color="#00aa00")["id"] for name in labels]
        head = f"{owner}:{branch}" if fork else branch
        pull = self.call("POST", "/pulls", user, title="WIP: " * draft + title, head=head, base=base, labels=ids)
        self._sources[pull["number"]] = source
        return pull["number"]

    def update_pull(self, number, work_tree):
        return self.git_push(work_tree, *self._sources[number])

    def edit_pull(self, number, state):
        self.call("PATCH", f"/pulls/{number}", state=state)

    def comment(self, number, user, body):
        return self.call("POST", f"/issues/{number}/comments", user, body=body)["id"]

    def delete_comment(self, comment_id):
        self.call("DELETE", f"/issues/comments/{comment_id}")

    def comments(self, number):
        return self.call("GET", f"/issues/{number}/comments")

    def statuses(self, commit):
        """Only the latest of each name."""
        return [
            one | {"state": one["status"]} for one in self.call("GET", f"/commits/{commit}/status")["statuses"] or ()
        ]

    def set_webhook(self, url, secret, form=False, events=("pull_request",)):
        config = {"url": url, "secret": secret, "content_type": "form" if form else "json"}
        self.call("POST", "/hooks", type="gitea", active=True, events=events, config=config)
