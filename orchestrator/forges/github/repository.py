"""The part of the GitHub forge that does not depend on how it signs in."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from http import HTTPStatus
from urllib.parse import quote

from orchestrator.forges.github.rest_api import Credentials, GitHubApi
from orchestrator.forges.interface import (
    Comment,
    Delivery,
    Forge,
    ForgeNotFound,
    MergeGroup,
    PullRequestInfo,
    User,
)
from orchestrator.forges.own_comment import put_own_comment
from orchestrator.forges.rest import server_time
from orchestrator.forges.webhooks import about_pull_request, check_hub_signature, payload_of
from orchestrator.store.tables import Json

# The hash is that of the commit which the pull request was merged onto.
_QUEUE_BRANCH = re.compile(r"refs/heads/gh-readonly-queue/(.+)/pr-([1-9][0-9]{0,8})-([0-9a-f]{40,64})")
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


def _merge_groups(branches: list[Json]) -> list[MergeGroup]:
    return [
        MergeGroup(target=found[1], number=int(found[2]), base=found[3], head=branch["object"]["sha"])
        for branch in branches
        if (found := _QUEUE_BRANCH.fullmatch(branch["ref"]))
    ]


class GitHubRepository(Forge):
    """The base of the clients for one GitHub repository. `Forge` documents its methods."""

    most_comment_bytes = 65_535  # a comment's limit is in characters, so this errs on the safe side
    _events: tuple[str, ...] = ("pull_request", "issue_comment")

    def __init__(self, name: str, api: GitHubApi, credentials: Credentials, webhook_secret: str | None) -> None:
        self._name, self._repo = name, f"repos/{name}"
        self._api = api
        self._credentials = credentials
        self._secret = webhook_secret
        self._queue: tuple[str | None, list[MergeGroup]] = None, []  # with its ETag

    @abstractmethod
    def _own_login(self) -> str: ...

    def git_login(self) -> tuple[str, str]:
        return "x-access-token", self._credentials.token()

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> Delivery | None:
        check_hub_signature(self._secret, headers.get("x-hub-signature-256", ""), body)
        if (event := headers.get("x-github-event", "")) not in self._events:
            return None
        with payload_of(event, body) as told:
            return self._read_event(event, told, headers.get("x-github-delivery", ""))

    def _read_event(self, event: str, told: Json, delivery: str) -> Delivery | None:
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

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        def write(own: str | None) -> str:
            method, path = ("PATCH", f"comments/{own}") if own else ("POST", f"{number}/comments")
            written = self._api.call(method, f"{self._repo}/issues/{path}", {"body": text})
            return self._api.read(written, lambda comment: str(comment["id"]))

        return put_own_comment(marker, handle, lambda: self.comments(number), self._own_login, write)

    def merge_groups(self) -> list[MergeGroup]:
        etag, groups = self._queue
        answer = self._api.call(
            "GET", f"{self._repo}/git/matching-refs/heads/gh-readonly-queue?per_page=100", etag=etag
        )
        if answer.status_code != HTTPStatus.NOT_MODIFIED:
            groups = self._api.read(answer, _merge_groups)
            self._queue = answer.headers.get("etag"), groups
        return groups
