"""Leases a phone from a farm, and renews the lease."""

import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
from websockets.exceptions import ConnectionClosed

from orchestrator.api_models.leases import LeaseRequest, LeaseView
from orchestrator.cli.lease.held import HeldLease, Waiting, Wanted
from orchestrator.cli.support.connection import as_usage_error
from workers.client.http import Client, Refused, Unavailable
from workers.client.web_sockets import web_socket
from workers.common.deadline import POLL_S
from workers.common.errors import LabError
from workers.gateway.tunnel import open_through

_RENEW_S, _WAITING_RENEW_S = 0.5, 0.25
_TIMEOUT = httpx.Timeout(10)
_OUTAGE_S = 900  # long enough for a coordinator to be upgraded
_STARTING_S = 30  # a phone that has been given is worth this much more than `--wait`


@contextmanager
def lease_from_farm(client: Client, wanted: Wanted) -> Iterator[HeldLease]:
    seconds = wanted.length.total_seconds() if wanted.length else None
    request = LeaseRequest(key=uuid.uuid4().hex, phones=list(wanted.phones), seconds=seconds, reason=wanted.reason)
    with ExitStack() as stack:
        with as_usage_error():
            renewal = _Renewal(client, LeaseView.model_validate_json(client.call("POST", "/leases", request)))
        stack.callback(renewal.end)
        renewal.start()
        waiting = Waiting(wanted.wait)
        while not ((view := renewal.view).status == "held" and view.phone and view.until):
            if renewal.ended.done():
                raise LabError(f"the lease ended before it had a phone: {renewal.ended.result()}")
            if view.phone:
                waiting.because(f"{view.phone.alias}: {view.detail or 'starting'}", _STARTING_S)
            else:
                waiting.because(view.detail)
            time.sleep(POLL_S / 2)
        yield HeldLease(view.phone, view.until, partial(open_through, client, view.id), renewal.ended)


class _Renewal:
    """Renews a lease on a thread, and keeps its presence open on another. `view` is its latest status."""

    def __init__(self, client: Client, view: LeaseView) -> None:
        self._client = client
        self._path = f"/leases/{view.id}"
        self._over = threading.Event()
        self.view = view
        self.ended: Future[str] = Future()

    def start(self) -> None:
        for loop in (self._stay_present, self._renew):
            threading.Thread(target=loop, daemon=True).start()

    def _note_end(self, cause: str) -> None:
        self._over.set()
        with suppress(InvalidStateError):  # the other thread was first
            self.ended.set_result(cause)

    def _stay_present(self) -> None:
        while not self._over.is_set():
            try:
                with web_socket(self._client, f"{self._path}/presence") as connection:
                    connection.recv()
            except Refused as refused:
                self._note_end(refused.detail)
            except (Unavailable, ConnectionClosed):
                self._over.wait(_RENEW_S)

    def _renew(self) -> None:
        heard_at = time.monotonic()
        while not self._over.wait(_RENEW_S if self.view.status == "held" else _WAITING_RENEW_S):
            try:
                answer = self._client.call("POST", f"{self._path}/renew", patience_s=0, timeout=_TIMEOUT)
                self.view, heard_at = LeaseView.model_validate_json(answer), time.monotonic()
                if self.view.status == "ended":
                    self._note_end(self.view.detail)
            except Refused as refused:
                self._note_end(refused.detail)
            except Unavailable as error:
                if time.monotonic() - heard_at > _OUTAGE_S:
                    self._note_end(str(error))

    def end(self) -> None:
        self._over.set()
        with suppress(LabError):  # it then ends with this process's presence, or expires
            self._client.call("POST", f"{self._path}/end", patience_s=2, timeout=_TIMEOUT)
