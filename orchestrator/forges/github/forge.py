"""The `Forge` implementation for GitHub and GitHub Enterprise."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from http import HTTPStatus
from urllib.parse import quote

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.forges.github.rest_api import GitHubApi, locate
from orchestrator.forges.http import CallThrottle, RequestRejected
from orchestrator.forges.interface import (
    Comment,
    Delivery,
    Forge,
    ForgeNotFound,
    PullRequestInfo,
    Status,
    Unauthorised,
    User,
)
from orchestrator.forges.own_comment import put_own_comment
from orchestrator.forges.rest import server_time
from orchestrator.forges.webhooks import about_pull_request, check_hub_signature, payload_of
from orchestrator.store.tables import Json
from workers.common.errors import UsageError
from workers.common.text import shorten

_MOST_DESCRIPTION = 140
# Polls overlap by this much, because GitHub's list of pull requests can lag behind their update times.
_OVERLAP = timedelta(minutes=2)


def _change(pull: Json) -> PullRequestInfo:
    return PullRequestInfo(
        number=pull["number"],
        is_open=pull["state"] == "open",
        is_draft=pull.get("draft", False),
        # `repo` is null if the fork was deleted.
        from_fork=(pull["head"]["repo"] or {}).get("id") != pull["base"]["repo"]["id"],
        head=pull["head"]["sha"],
        ref=f"refs/pull/{pull['number']}/head",
        target=pull["base"]["ref"],
        labels=sorted(label["name"] for label in pull["labels"]),
        updated_at=pull["updated_at"],
    )


def _comment(said: Json) -> Comment:
    return Comment(id=said["id"], author=User((said["user"] or {}).get("login", "")), text=said["body"] or "")


class GitHub(Forge):
    """The client for one GitHub repository. `Forge` documents its methods."""

    most_comment_bytes = 65_536  # the limit is in characters, so this errs on the safe side

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Callable[[str], CallThrottle]) -> None:
        url, self._name = locate(settings.repo, settings.forge_api)
        if not secrets.forge_token:
            raise UsageError("GitHub needs a token: set PHONERACK_GITHUB_TOKEN")
        self._token, self._secret = secrets.forge_token, secrets.webhook_secret
        self._api = GitHubApi(url, self._token, throttle_for(f"{url} {self._token}"))
        self._repo = f"repos/{self._name}"
        self.webhook_fields = {"Events": "Pull requests, Issue comments"}

    def git_login(self) -> tuple[str, str]:
        return "x-access-token", self._token

    def check(self) -> None:
        try:
            self._own_login()
            self._api.call("GET", self._repo)
        except ForgeNotFound as error:
            raise UsageError(f"{error}; is {self._name} its name, and may the token see it?") from error
        except Unauthorised as error:
            raise UsageError(f"{error}; it needs a user's own token") from error
        # A repository's `permissions` are the user's, not the token's. Only a write tests the token, so send
        # invalid writes: GitHub checks the permission first, and then rejects them.
        with self._needed_to("set statuses", "Commit statuses"):
            self._api.call("POST", f"{self._repo}/statuses/{'0' * 40}", {"state": "pending"})
        newest = self._api.call("GET", f"{self._repo}/pulls?state=all&per_page=10")
        numbers = self._api.read(
            newest, lambda pulls: [int(pull["number"]) for pull in pulls if not pull.get("locked")]
        )
        method, path = ("POST", f"{numbers[0]}/comments") if numbers else ("PATCH", "comments/0")
        with self._needed_to("comment", "Pull requests"), suppress(ForgeNotFound):
            self._api.call(method, f"{self._repo}/issues/{path}", {"body": ""})

    @contextmanager
    def _needed_to(self, doing: str, permission: str) -> Iterator[None]:
        """Turns a denied test write into a UsageError that names the missing permission."""
        try:
            with suppress(RequestRejected):
                yield
        except (ForgeNotFound, Unauthorised) as error:
            raise UsageError(
                f"the token cannot {doing} in {self._name}: its user must be able to write there, and it needs"
                f" '{permission}: write', or the scope 'repo' ({error})"
            ) from error

    def _own_login(self) -> str:
        return self._api.get("user", lambda user: str(user["login"]))

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        check_hub_signature(self._secret, headers.get("x-hub-signature-256", ""), body)
        if (event := headers.get("x-github-event", "")) not in ("pull_request", "issue_comment"):
            return None
        with payload_of(event, body) as told:
            if event == "issue_comment" and "pull_request" not in told["issue"]:
                return None
            return about_pull_request(told["issue" if event == "issue_comment" else "pull_request"]["number"])

    def changes(self, cursor: Json | None) -> tuple[list[PullRequestInfo], Json]:
        pages = self._api.pages(
            f"{self._repo}/pulls?state=all&sort=updated&direction=desc&per_page=100", (cursor or {}).get("etag")
        )
        page = next(pages)
        if cursor and page.status_code == HTTPStatus.NOT_MODIFIED:
            return [], cursor
        moment, found = server_time(page), list[PullRequestInfo]()
        since = datetime.fromisoformat(cursor["since"]) if cursor else moment
        following = {"etag": page.headers.get("etag"), "since": max(since, moment - _OVERLAP).isoformat()}
        while True:
            listed = self._api.read(page, lambda pulls: list(map(_change, pulls)))
            found += [change for change in listed if change.updated_at >= since]
            if not listed or listed[-1].updated_at < since or not (later := next(pages, None)):
                return found, following
            page = later

    def change(self, number: int) -> PullRequestInfo:
        return self._api.get(f"{self._repo}/pulls/{number}", _change)

    def comments(self, number: int) -> list[Comment]:
        return self._api.get_all(f"{self._repo}/issues/{number}/comments?per_page=100", _comment)

    def is_maintainer(self, user: User) -> bool:
        with suppress(ForgeNotFound):
            path = f"{self._repo}/collaborators/{quote(user.name, safe='')}/permission"
            return self._api.get(path, lambda rights: rights["permission"] in ("admin", "write"))
        return False

    def set_status(self, status: Status) -> None:
        # GitHub refuses four-byte UTF-8 characters in a description.
        plain = re.sub(r"[\U00010000-\U0010ffff]", "\ufffd", " ".join(status.description.split()))
        body = {"state": status.state, "context": status.name, "target_url": status.link}
        body["description"] = shorten(plain, _MOST_DESCRIPTION)
        self._api.call("POST", f"{self._repo}/statuses/{status.commit}", body)

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        def write(own: str | None) -> str:
            method, path = ("PATCH", f"comments/{own}") if own else ("POST", f"{number}/comments")
            written = self._api.call(method, f"{self._repo}/issues/{path}", {"body": text})
            return self._api.read(written, lambda comment: str(comment["id"]))

        return put_own_comment(marker, handle, lambda: self.comments(number), self._own_login, write)
