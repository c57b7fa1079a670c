"""GitLab's REST conventions: addresses, errors and rate limits."""

from http import HTTPStatus

import httpx

from orchestrator.forges.addresses import api_address, split_repository
from orchestrator.forges.http import RequestRejected, retry_after
from orchestrator.forges.rest import UNEXPECTED, RestApi, server_time
from workers.common.text import printable, shorten


def locate(repo: str, api: str | None) -> tuple[str, str]:
    """Returns the API's base URL and the project's path, with all its groups.

    A server's own sub-path looks like a group, so only `api` can tell them apart.
    """
    site, path = split_repository(repo, "GitLab", "https://gitlab.com/GROUP/NAME")
    usual = f"{site.replace('//altssh.gitlab.com', '//gitlab.com')}/api/v4"
    api = api_address(api or usual, "GitLab", "https://gitlab.example.org/api/v4")
    prefix = httpx.URL(api).path.removesuffix("api/v4").lstrip("/")
    return api, path.removeprefix(prefix) if repo.startswith("http") else path


class GitLabApi(RestApi):
    """The REST client for GitLab."""

    name = "GitLab"
    errors = {**RestApi.errors, HTTPStatus.BAD_REQUEST: RequestRejected}

    def _obey_limits(self, response: httpx.Response) -> None:
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            reset = response.headers.get("ratelimit-reset", "")
            to_reset = int(reset) - server_time(response).timestamp() if reset.isdecimal() else None
            raise self._gate.pause(retry_after(response) or to_reset)

    def _message(self, response: httpx.Response) -> str:
        try:
            said = response.json()
            return shorten(printable(str(said.get("message") or said.get("error_description") or said["error"])), 300)
        except UNEXPECTED:
            return response.reason_phrase
