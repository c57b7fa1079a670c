"""What the REST APIs of all forges share: redirects, paging by `Link`, errors and JSON answers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, ClassVar, TypeVar

import httpx

from orchestrator.forges.http import CallThrottle, RequestRejected, call, retry_after
from orchestrator.forges.interface import ForgeNotFound, Unauthorised
from workers.common.errors import LabError
from workers.common.text import printable, shorten

T = TypeVar("T")
# What reading JSON of the wrong shape can raise.
UNEXPECTED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_MOST_REDIRECTS, _MOST_PAGES = 3, 100


def server_time(response: httpx.Response) -> datetime:
    try:
        return parsedate_to_datetime(response.headers.get("date", "")).replace(tzinfo=UTC)
    except ValueError:
        return datetime.now(UTC)


class RestApi:
    """A REST client that obeys rate limits, and sends its login only to the API's own host. A forge subclasses it."""

    name: ClassVar[str]
    errors: ClassVar[Mapping[int, type[LabError]]] = {
        401: Unauthorised,
        403: Unauthorised,
        404: ForgeNotFound,
        410: RequestRejected,
        422: RequestRejected,
    }

    def __init__(self, url: str, headers: Mapping[str, str], gate: CallThrottle) -> None:
        self._url = httpx.URL(url + "/")
        self._headers = {"User-Agent": "Phonerack", **headers}
        self._gate = gate

    def call(self, method: str, path: str, body: object = None, etag: str | None = None) -> httpx.Response:
        url, headers = self._url.join(path), self._headers | ({"If-None-Match": etag} if etag else {})
        for _ in range(_MOST_REDIRECTS):
            if (url.scheme, url.netloc) != (self._url.scheme, self._url.netloc):
                raise LabError(f"{self.name}'s answer points to {url.host}, which does not get the token")
            response = self._send(method, url, headers, body)
            if response.is_success or response.status_code == HTTPStatus.NOT_MODIFIED:
                return response
            if not response.has_redirect_location:
                said = f"{self.name} answered {response.status_code} to {method} {url.path}: {self._message(response)}"
                raise self.errors.get(response.status_code, LabError)(said)
            url = url.join(response.headers["location"])  # a repository that was renamed
        raise LabError(f"{self.name} redirects in a circle")

    def pages(self, path: str, etag: str | None = None) -> Iterator[httpx.Response]:
        for _ in range(_MOST_PAGES):
            yield (response := self.call("GET", path, etag=etag))
            if "next" not in response.links:
                return
            # Take only the link's query: a self-hosted server may know itself by another address than we do.
            path, etag = f"{path.partition('?')[0]}?{response.links['next']['url'].partition('?')[2]}", None
        raise LabError(f"{self.name}'s list has more than {_MOST_PAGES} pages")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raises LabError if the block finds that an answer has another shape than it expects."""
        try:
            yield
        except UNEXPECTED as error:
            raise LabError(f"the answer is not what {self.name}'s API gives; is the address right?") from error

    def read(self, response: httpx.Response, convert: Callable[[Any], T]) -> T:
        with self.reading():
            return convert(response.json())

    def get(self, path: str, convert: Callable[[Any], T]) -> T:
        return self.read(self.call("GET", path), convert)

    def get_all(self, path: str, convert: Callable[[Any], T]) -> list[T]:
        """Converts each item on every page of a list."""
        return [one for page in self.pages(path) for one in self.read(page, lambda items: list(map(convert, items)))]

    def _send(self, method: str, url: httpx.URL, headers: dict[str, str], body: object) -> httpx.Response:
        with self._gate.turn(writes=method != "GET"):
            response = call(method, url, headers, body)
            self._obey_limits(response)
        return response

    def _obey_limits(self, response: httpx.Response) -> None:
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise self._gate.pause(retry_after(response))

    def _message(self, response: httpx.Response) -> str:
        try:
            said = response.json()
            details = [one["message"] for one in said.get("errors") or () if isinstance(one, dict) and "message" in one]
            return shorten(printable("; ".join([said["message"], *details])), 300)
        except UNEXPECTED:
            return response.reason_phrase
