"""The HTTP client for the coordinator's API, with retries. Workers and the command line both use it."""

import json
import random
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import httpx
import tenacity
from pydantic import BaseModel

from workers.common.addresses import is_loopback
from workers.common.errors import Cancelled, HostError
from workers.protocol import API

T = TypeVar("T")
Query = Mapping[str, str | int | None]

_TIMEOUT = httpx.Timeout(60, connect=10)
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=2)
_MOST_THROTTLED_S = 300
_PAGE = 500
_MOST_IDLE = 32


def _detail(response: httpx.Response) -> str:
    try:
        return str(json.loads(response.read())["detail"])
    except (ValueError, KeyError, TypeError):
        moved = f" to {response.headers.get('location')}" if response.is_redirect else ""
        return f"{response.reason_phrase}{moved}, from {response.url.copy_with(query=None)}"


class Refused(HostError):
    """Raised when the coordinator rejects a request. Retrying will not help."""

    def __init__(self, response: httpx.Response) -> None:
        self.status, self.detail, self.headers = response.status_code, _detail(response), response.headers
        super().__init__(f"the coordinator answered {self.status}: {self.detail}")


class Unavailable(HostError):
    """Raised for a temporary failure, where a retry may help. `status` is None if there was no response."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Throttled(Unavailable):
    """Raised when a request hit the rate limit. It was not processed, and may be sent again after `wait_s`."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"the coordinator answered {response.status_code}: {_detail(response)}", response.status_code)
        self.wait_s = max(1, int(response.headers["retry-after"]))


def check_status(response: httpx.Response) -> None:
    """Raises the error that an unsuccessful response stands for."""
    status = response.status_code
    if status == httpx.codes.TOO_MANY_REQUESTS and response.headers.get("retry-after", "").isdecimal():
        raise Throttled(response)
    if status in (httpx.codes.LOCKED, httpx.codes.REQUEST_TIMEOUT) or (
        response.is_server_error and status != httpx.codes.INSUFFICIENT_STORAGE
    ):
        raise Unavailable(f"the coordinator answered {status}: {_detail(response)}", status)
    if not response.is_success:
        raise Refused(response)


@dataclass
class _Patience:
    """Decides whether a call that failed is tried again."""

    seconds: float
    progress: Callable[[], int]
    furthest: int = -1
    ends: float = 0
    throttled_s: int = 0

    def lasts(self, error: BaseException) -> bool:
        if isinstance(error, Throttled):
            self.throttled_s += error.wait_s
            return self.throttled_s <= _MOST_THROTTLED_S
        if not isinstance(error, Unavailable):
            return False
        # LOCKED means that another transfer holds the blob. That one has its own deadlines, so keep waiting.
        if (reached := self.progress()) > self.furthest or error.status == httpx.codes.LOCKED:
            self.furthest, self.ends = max(reached, self.furthest), time.monotonic() + self.seconds
        return time.monotonic() < self.ends


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    # Jitter keeps the many callers that share a token from all retrying at once.
    return error.wait_s + random.random() if isinstance(error, Throttled) else _BACKOFF(state)


class Client:
    """An HTTP client for the coordinator. `call` and `persist` retry temporary failures for up to `patience_s`."""

    def __init__(self, url: str, token: str | None, patience_s: float = 4) -> None:
        address = httpx.URL(url)
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self.patience_s = patience_s
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading certificates takes as long as several calls, and plain HTTP has no use for them.
        self.tls = httpx.create_ssl_context() if address.scheme == "https" else None
        self._http = httpx.Client(
            base_url=self.url + API,
            headers=self.headers,
            limits=httpx.Limits(max_keepalive_connections=_MOST_IDLE, keepalive_expiry=30),
            verify=self.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not is_loopback(address.host),  # no proxy for loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def send(
        self,
        method: str,
        path: str,
        content: Iterable[bytes] | bytes | None = None,
        query: Query | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: httpx.Timeout = _TIMEOUT,
    ) -> Iterator[httpx.Response]:
        """Sends one request, with no retry, and yields the streamed response."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        try:
            with self._http.stream(
                method, path, content=content, params=given, headers=headers, timeout=timeout
            ) as response:
                check_status(response)
                yield response
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise Unavailable(f"no answer from the coordinator at {self.url}: {cause}") from error

    def persist(
        self,
        action: Callable[[], T],
        *,
        patience_s: float | None = None,
        cancel: threading.Event | None = None,
        progress: Callable[[], int] = int,
    ) -> T:
        """Calls `action`, and retries it after temporary failures for up to `patience_s`.

        That time runs from the first failure, and restarts whenever `progress` has grown. Waiting for a rate limit does
        not count against it.
        """
        patience = _Patience(self.patience_s if patience_s is None else patience_s, progress)

        def sleep(seconds: float) -> None:
            if (cancel or threading.Event()).wait(seconds):
                raise Cancelled

        retry = tenacity.retry_if_exception(patience.lasts)
        return tenacity.Retrying(retry=retry, wait=_pause, sleep=sleep)(action)

    def call(
        self,
        method: str,
        path: str,
        body: BaseModel | bytes | None = None,
        *,
        query: Query | None = None,
        patience_s: float | None = None,
        timeout: httpx.Timeout = _TIMEOUT,
    ) -> bytes:
        """Sends a JSON request, with retries, and returns the response body."""
        content = body.model_dump_json().encode() if isinstance(body, BaseModel) else body

        def once() -> bytes:
            with self.send(method, path, content, query, {"Content-Type": "application/json"}, timeout) as response:
                return response.read()

        return self.persist(once, patience_s=patience_s)

    def pages(self, path: str, most: int | None = None, query: Query | None = None) -> list[Any]:
        """Fetches the items of a paginated list, up to `most`."""
        items: list[Any] = []
        after = None
        while most is None or len(items) < most:
            limit = _PAGE if most is None else min(_PAGE, most - len(items))
            page = json.loads(self.call("GET", path, query={**(query or {}), "limit": limit, "after": after}))
            items += page["items"]
            if (after := page["next"]) is None:
                break
        return items
