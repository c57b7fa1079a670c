"""HTTP calls to external servers, with limits on time, response size and call rate."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Protocol

import httpx

from orchestrator.scheduling.clock import FURTHEST_AHEAD, Clock, is_due
from orchestrator.store.database import Database
from orchestrator.store.trigger_tables import Pause
from workers.common.deadline import Deadline
from workers.common.errors import LabError

LOOPBACK = ("127.0.0.1", "localhost", "::1")
_TIMEOUT, _TOTAL_S, _MOST_BYTES = httpx.Timeout(30, connect=10), 90, 64 << 20
_HOUR = timedelta(hours=1)
_FIRST_PAUSE_S = 60


class Postponed(LabError):
    """A rate limit blocks the call until the time in `until`."""

    def __init__(self, until: datetime) -> None:
        super().__init__(f"a rate limit holds until {until:%F %T} UTC")
        self.until = until


class RequestRejected(LabError):
    """The server rejected the request, and retrying will not help."""


def call(method: str, url: httpx.URL, headers: Mapping[str, str], body: object = None) -> httpx.Response:
    """Makes one HTTP request. Errors name only the host, because a URL can be a secret."""
    deadline, content = Deadline(_TOTAL_S, f"the call to {url.host}"), bytearray()
    options = {"trust_env": url.host not in LOOPBACK, "verify": url.scheme == "https"}  # no proxy for loopback
    try:
        with httpx.stream(method, url, headers=headers, json=body, timeout=_TIMEOUT, **options) as response:  # type: ignore[arg-type]
            for chunk in response.iter_bytes():
                content += chunk
                deadline.check()
                if len(content) > _MOST_BYTES:
                    raise LabError(f"{url.host} sent more than {_MOST_BYTES >> 20} MiB")
    except httpx.HTTPError as error:
        raise LabError(f"no answer from {url.host}: {error or type(error).__name__}") from error
    response.headers.pop("content-encoding", None)
    return httpx.Response(response.status_code, headers=response.headers, content=bytes(content))


def retry_after(response: httpx.Response) -> int | None:
    text = response.headers.get("retry-after", "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


@dataclass(frozen=True)
class WriteLimits:
    """How fast a server takes writes. The defaults suit GitHub, which allows 500 an hour, and chat services."""

    apart_s: float = 1.05
    most_an_hour: int = 450


class CallThrottle:
    """The rate limiter for one token or webhook URL, shared by all the projects that use it.

    Calls go one at a time, and writes no faster than `limits` allow.
    """

    def __init__(self, channel: str, database: Database, clock: Clock, limits: WriteLimits) -> None:
        self._apart = timedelta(seconds=limits.apart_s)
        self._channel = channel
        self._database = database
        self._clock = clock
        self._lock = threading.Lock()
        self._writes: deque[datetime] = deque(maxlen=limits.most_an_hour)
        # Counted separately for reads and writes, because reads keep working while writes are limited.
        self._limited_in_a_row = {False: 0, True: 0}
        self._is_writing = False

    @contextmanager
    def turn(self, *, writes: bool) -> Iterator[None]:
        """Holds the lock for one call. Raises Postponed while a rate limit applies."""
        with self._lock:
            self._wait(writes)
            self._is_writing = writes
            try:
                yield
                self._limited_in_a_row[writes] = 0
            finally:
                if writes:
                    self._writes.append(self._clock.now())

    def _wait(self, writes: bool) -> None:
        moment = self._clock.now()
        with self._database.reading() as session:
            pause = session.get(Pause, self._channel)
        if pause and not is_due(pause.until, moment):
            raise Postponed(pause.until)
        if not (writes and self._writes):
            return
        if len(self._writes) == self._writes.maxlen and self._writes[0] <= moment < self._writes[0] + _HOUR:
            raise Postponed(self._writes[0] + _HOUR)
        if (early := min(self._writes[-1] - moment, timedelta(0)) + self._apart) > timedelta(0):
            self._clock.sleep(early.total_seconds())

    def pause(self, seconds: float | None) -> Postponed:
        """Stores a rate-limit pause, and returns the error to raise. Call it inside `turn`.

        If the server does not say how long to wait, each consecutive pause is twice as long as the last.
        """
        if seconds is None:
            seconds = _FIRST_PAUSE_S * 2 ** min(self._limited_in_a_row[self._is_writing], 10)
        self._limited_in_a_row[self._is_writing] += 1
        until = self._clock.now() + min(timedelta(seconds=max(seconds, 0) + 1), FURTHEST_AHEAD)
        with self._database.writing() as session:
            session.merge(Pause(channel=self._channel, until=until))
        return Postponed(until)


class Throttles(Protocol):
    """Returns the one rate limiter for a secret, such as a server's address with a token."""

    def __call__(self, secret: str, limits: WriteLimits = ..., /) -> CallThrottle: ...
