"""The `Forge` implementation for GitHub and GitHub Enterprise."""

import hmac
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, unquote_to_bytes

import httpx

from orchestrator.api_models.projects import Registration, Secrets
from orchestrator.forges.github.rest_api import GitHubApi, locate, server_time
from orchestrator.forges.http import CallThrottle, RequestRejected
from orchestrator.forges.interface import BadSignature, Comment, ForgeNotFound, PullRequestInfo, State, Unauthorised
from orchestrator.store.tables import Json
from workers.common.errors import LabError, UsageError
from workers.common.text import shorten

T = TypeVar("T")
_MOST_DESCRIPTION = 140
# Polls overlap by this much, because GitHub's list of pull requests can lag behind their update times.
_OVERLAP = timedelta(minutes=2)
# Limits a payload's memory: each bracket may take 200 bytes once parsed. An event's longest texts hold far fewer.
_MOST_BRACKETS = 250_000
_UNEXPECTED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def _read(response: httpx.Response, convert: Callable[[Any], T]) -> T:
    try:
        return convert(response.json())
    except _UNEXPECTED as error:
        raise LabError("the answer is not what GitHub's API gives; is the address right?") from error


def _payload(body: bytes) -> Any:
    """Parses a webhook's body: JSON, or form-encoded JSON, which is GitHub's default for a new webhook."""
    if body.startswith(b"payload="):
        encoded = body.removeprefix(b"payload=").partition(b"&")[0].replace(b"+", b" ")
        # Decode in pieces that split no %-escape, because decoding takes 200 bytes of memory per escape.
        body = b"".join(unquote_to_bytes(piece[0]) for piece in re.finditer(rb"(?s).{1,50000}[^%]*", encoded))
    if body.count(b"[") + body.count(b"{") > _MOST_BRACKETS:
        raise ValueError("too many values")
    return json.loads(body)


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
    return Comment(id=said["id"], author=(said["user"] or {}).get("login", ""), text=said["body"] or "")


class GitHub:
    """The client for one GitHub repository. `Forge` documents its methods."""

    most_comment_bytes = 65_536  # the limit is in characters, so this errs on the safe side

    def __init__(self, settings: Registration, secrets: Secrets, throttle_for: Callable[[str], CallThrottle]) -> None:
        url, self._name = locate(settings.repo, settings.forge_api)
        if not secrets.forge_token:
            raise UsageError("GitHub needs a token: set PHONERACK_GITHUB_TOKEN")
        self._token, self._secret = secrets.forge_token, secrets.webhook_secret
        self._api = GitHubApi(url, self._token, throttle_for(f"{url} {self._token}"))
        self._repo = f"repos/{self._name}"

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
        numbers = _read(newest, lambda pulls: [int(pull["number"]) for pull in pulls if not pull.get("locked")])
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
        return _read(self._api.call("GET", "user"), lambda user: str(user["login"]))

    def read_delivery(self, headers: Mapping[str, str], body: bytes) -> int | None:
        expected = self._secret and f"sha256={hmac.new(self._secret.encode(), body, 'sha256').hexdigest()}"
        if not expected or not hmac.compare_digest(expected.encode(), headers.get("x-hub-signature-256", "").encode()):
            raise BadSignature
        if (event := headers.get("x-github-event")) not in ("pull_request", "issue_comment"):
            return None
        try:
            told = _payload(body)
            if event == "issue_comment" and "pull_request" not in told["issue"]:
                return None
            number = int(told["issue" if event == "issue_comment" else "pull_request"]["number"])
        except (*_UNEXPECTED, OverflowError) as error:
            raise UsageError(f"this is not the payload of a {event} event") from error
        return number if 0 < number < 2**31 else None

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
            listed = _read(page, lambda pulls: list(map(_change, pulls)))
            found += [change for change in listed if change.updated_at >= since]
            if not listed or listed[-1].updated_at < since or not (later := next(pages, None)):
                return found, following
            page = later

    def change(self, number: int) -> PullRequestInfo:
        return _read(self._api.call("GET", f"{self._repo}/pulls/{number}"), _change)

    def comments(self, number: int) -> list[Comment]:
        pages = self._api.pages(f"{self._repo}/issues/{number}/comments?per_page=100")
        return [comment for page in pages for comment in _read(page, lambda said: list(map(_comment, said)))]

    def is_maintainer(self, user: str) -> bool:
        with suppress(ForgeNotFound):
            answer = self._api.call("GET", f"{self._repo}/collaborators/{quote(user, safe='')}/permission")
            return _read(answer, lambda rights: rights["permission"] in ("admin", "write"))
        return False

    def set_status(self, commit: str, name: str, state: State, description: str, link: str | None) -> None:
        # GitHub refuses four-byte UTF-8 characters in a description.
        plain = shorten(re.sub(r"[\U00010000-\U0010ffff]", "\ufffd", " ".join(description.split())), _MOST_DESCRIPTION)
        status = {"state": state, "context": name, "description": plain, "target_url": link}
        self._api.call("POST", f"{self._repo}/statuses/{commit}", status)

    def put_comment(self, number: int, text: str, marker: str, handle: str | None) -> str:
        def write(method: str, path: str) -> str:
            return _read(self._api.call(method, f"{self._repo}/issues/{path}", {"body": text}), lambda c: str(c["id"]))

        with suppress(ForgeNotFound):
            if handle:
                return write("PATCH", f"comments/{handle}")
        # The comment may exist although GitHub's reply was lost, so search for the marker. Check the author too:
        # anyone can type the marker, and the token could edit their comment.
        marked = [comment for comment in self.comments(number) if comment.text.rstrip().endswith(marker)]
        us = self._own_login() if marked else None
        own = [comment for comment in marked if comment.author == us]
        return write("PATCH", f"comments/{own[0].id}") if own else write("POST", f"{number}/comments")
