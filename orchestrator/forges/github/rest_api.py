"""GitHub's REST conventions: addresses, authentication, rate limits, redirects and paging."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

import httpx

from orchestrator.config.settings import is_web_address
from orchestrator.forges.http import LOOPBACK, CallThrottle, RequestRejected, call, retry_after
from orchestrator.forges.interface import ForgeNotFound, Unauthorised
from workers.common.errors import LabError, UsageError
from workers.common.text import printable, shorten

_REPOSITORY = re.compile(
    r"(?:(?P<scheme>https?)://(?P<site>[^/@]+)/|ssh://(?:[^/@]+@)?(?P<ssh>[^/:]+)(?::\d+)?/|[^/@]+@(?P<scp>[^/:]+):/?)"
    r"(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?/?",
    re.A,
)
_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "Phonerack"}
# Rate-limit messages. "submitted too quickly" comes with status 422.
_LIMITED = re.compile("rate limit|abuse detection|submitted too quickly", re.I)
_MOST_REDIRECTS, _MOST_PAGES = 3, 100


def locate(repo: str, api: str | None) -> tuple[str, str]:
    """Returns the API's base URL and the repository's OWNER/NAME."""
    if not (found := _REPOSITORY.fullmatch(repo)):
        raise UsageError(f"{repo} is not the address of a GitHub repository, such as https://github.com/OWNER/NAME")
    site = (found["site"] or found["ssh"] or found["scp"]).lower()
    if re.fullmatch(r"((www|ssh)\.)?github\.com", site):
        usual = "https://api.github.com"
    else:
        usual = f"https://api.{site}" if site.endswith(".ghe.com") else f"{found['scheme'] or 'https'}://{site}/api/v3"
    api = (api or usual).rstrip("/")
    if not is_web_address(api) or "@" in api:
        raise UsageError("the address of GitHub's API must be like https://github.example.org/api/v3")
    for url in map(httpx.URL, (api, repo) if found["scheme"] else (api,)):
        if url.scheme == "http" and url.host not in LOOPBACK:
            raise UsageError(f"{url} would get the token unencrypted; use https://")
    return api, found["name"]


def server_time(response: httpx.Response) -> datetime:
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).replace(tzinfo=UTC)
    except ValueError:
        return datetime.now(UTC)


def _message(response: httpx.Response) -> str:
    try:
        said = response.json()
        details = [one["message"] for one in said.get("errors", ()) if isinstance(one, dict) and "message" in one]
        return shorten(printable("; ".join([said["message"], *details])), 300)
    except (ValueError, KeyError, TypeError, AttributeError):
        return response.reason_phrase


def _seconds_to_reset(response: httpx.Response) -> float | None:
    """Returns the seconds until a used-up hourly quota resets, else None. Uses GitHub's clock, as ours may differ."""
    reset = response.headers.get("x-ratelimit-reset", "")
    if response.headers.get("x-ratelimit-remaining") != "0" or not reset.isdecimal():
        return None
    return int(reset) - server_time(response).timestamp()


class GitHubApi:
    """A REST client that obeys GitHub's rate limits, and sends the token only to the API's own host."""

    def __init__(self, url: str, token: str, gate: CallThrottle) -> None:
        self._url = httpx.URL(url + "/")
        self._headers = _HEADERS | {"Authorization": f"Bearer {token}"}
        self._gate = gate

    def call(self, method: str, path: str, body: object = None, etag: str | None = None) -> httpx.Response:
        url = self._url.join(path)
        for _ in range(_MOST_REDIRECTS):
            if (url.scheme, url.netloc) != (self._url.scheme, self._url.netloc):
                raise LabError(f"GitHub's answer points to {url.host}, which does not get the token")
            with self._gate.turn(writes=method != "GET"):
                response = call(method, url, self._headers | ({"If-None-Match": etag} if etag else {}), body)
                self._obey_limits(response)
            if not response.has_redirect_location:
                return _checked(response, f"{method} {url.path}")
            url = url.join(response.headers["location"])  # a repository that was renamed
        raise LabError("GitHub redirects in a circle")

    def _obey_limits(self, response: httpx.Response) -> None:
        status, reset_s = response.status_code, _seconds_to_reset(response)
        wait_s = reset_s if (told := retry_after(response)) is None else told
        is_limit = wait_s is not None or (response.is_error and _LIMITED.search(_message(response)))
        if status == HTTPStatus.TOO_MANY_REQUESTS or (response.is_error and is_limit):
            raise self._gate.pause(wait_s)
        if reset_s is not None:
            self._gate.pause(reset_s)

    def pages(self, path: str, etag: str | None = None) -> Iterator[httpx.Response]:
        for _ in range(_MOST_PAGES):
            yield (response := self.call("GET", path, etag=etag))
            if "next" not in response.links:
                return
            path, etag = response.links["next"]["url"], None
        raise LabError(f"GitHub's list has more than {_MOST_PAGES} pages")


def _checked(response: httpx.Response, what: str) -> httpx.Response:
    if response.is_success or response.status_code == HTTPStatus.NOT_MODIFIED:
        return response
    kinds: dict[int, type[LabError]] = {404: ForgeNotFound, 410: RequestRejected, 422: RequestRejected}
    kind = kinds.get(response.status_code, Unauthorised if response.status_code in (401, 403) else LabError)
    raise kind(f"GitHub answered {response.status_code} to {what}: {_message(response)}")
