"""GitHub's REST conventions: addresses, authentication and rate limits."""

import re
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Protocol

import httpx

from orchestrator.forges.addresses import api_address, split_repository
from orchestrator.forges.http import CallThrottle, retry_after
from orchestrator.forges.rest import RestApi, server_time
from workers.common.text import shorten

_MOST_DESCRIPTION = 140
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
# Rate-limit messages. "submitted too quickly" comes with status 422.
_LIMITED = re.compile("rate limit|abuse detection|submitted too quickly", re.I)


def locate(repo: str, api: str | None) -> tuple[str, str]:
    """Returns the API's base URL and the repository's OWNER/NAME."""
    site, name = split_repository(repo, "GitHub", "https://github.com/OWNER/NAME", nested=False)
    host = site.partition("//")[2]
    if re.fullmatch(r"((www|ssh)\.)?github\.com", host):
        usual = "https://api.github.com"
    else:
        usual = f"https://api.{host}" if host.endswith(".ghe.com") else f"{site}/api/v3"
    return api_address(api or usual, "GitHub", "https://github.example.org/api/v3"), name


def one_line(text: str) -> str:
    """Fits text to a status's description, where GitHub refuses four-byte UTF-8 characters."""
    return shorten(re.sub(r"[\U00010000-\U0010ffff]", "\ufffd", " ".join(text.split())), _MOST_DESCRIPTION)


def _seconds_to_reset(response: httpx.Response) -> float | None:
    """Returns the seconds until a used-up hourly quota resets, else None. Uses GitHub's clock, as ours may differ."""
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") != "0" or not reset.isdecimal():
        return None
    return int(reset) - server_time(response).timestamp()


class Credentials(Protocol):
    """The source of the bearer token for each call."""

    def token(self) -> str: ...

    def discard(self, token: str) -> bool:
        """Takes note that GitHub refused `token`. Returns whether the next one may do better."""


class PersonalToken:
    """A user's token, which never changes."""

    def __init__(self, token: str) -> None:
        self._token = token

    def token(self) -> str:
        return self._token

    def discard(self, token: str) -> bool:
        return False


class ServerClock:
    """GitHub's time, as its last answer gave it. Tokens expire by that clock, and ours may differ."""

    def __init__(self) -> None:
        self._ahead = timedelta(0)

    def now(self) -> datetime:
        return datetime.now(UTC) + self._ahead

    def follow(self, response: httpx.Response) -> None:
        self._ahead = server_time(response) - datetime.now(UTC)


class GitHubApi(RestApi):
    """The REST client for GitHub. If a token is refused, it tries once more with a new one."""

    name = "GitHub"

    def __init__(self, url: str, credentials: Credentials, gate: CallThrottle, clock: ServerClock) -> None:
        super().__init__(url, _HEADERS, gate)
        self._credentials = credentials
        self._clock = clock

    def _send(self, method: str, url: httpx.URL, headers: dict[str, str], body: object) -> httpx.Response:
        for _ in range(2):
            token = self._credentials.token()
            response = super()._send(method, url, headers | {"Authorization": f"Bearer {token}"}, body)
            self._clock.follow(response)
            if response.status_code != HTTPStatus.UNAUTHORIZED or not self._credentials.discard(token):
                break
        return response

    def _obey_limits(self, response: httpx.Response) -> None:
        status, reset_s = response.status_code, _seconds_to_reset(response)
        wait_s = reset_s if (told := retry_after(response)) is None else told
        is_limit = wait_s is not None or (response.is_error and _LIMITED.search(self._message(response)))
        if status == HTTPStatus.TOO_MANY_REQUESTS or (response.is_error and is_limit):
            raise self._gate.pause(wait_s)
        if reset_s is not None:
            self._gate.pause(reset_s)
