"""Runs an ASGI app with uvicorn in a background thread."""

import asyncio
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from workers.common.errors import UsageError
from workers.protocol.leases import MOST_MESSAGE_BYTES

_MOST_HEAD_BYTES, _MOST_HEADERS = 64 << 10, 200


class _LimitedHeads(HttpToolsProtocol):
    """An HTTP protocol that limits the size and number of headers.

    uvicorn's own buffers headers without limit, before any token is checked.
    """

    _head_bytes: int | None = None  # None outside a request's head

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MOST_HEADERS:
            raise ValueError("too many headers")  # which uvicorn answers with 400
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.send_400_response(f"The headers are larger than the limit of {_MOST_HEAD_BYTES >> 10} KiB.")


class _PromptServer(uvicorn.Server):
    """A server that stops as soon as `stop` has a result. uvicorn's own takes up to 0.2 s, which each command pays."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop: Future[None] = Future()

    async def main_loop(self) -> None:
        ticking = asyncio.create_task(super().main_loop())  # it keeps the Date header current
        await asyncio.wrap_future(self.stop)
        ticking.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.connections or self.server_state.tasks:
            await super().shutdown(sockets)
        for server in self.servers:
            server.close()


def listen(host: str = "127.0.0.1", port: int = 0) -> socket.socket:
    """Opens a listening socket. Requests then wait for the server to start, instead of being refused."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}, port {port}: {str(error.strerror).partition(' (')[0]}") from error
    # Accepted sockets inherit this. Without it each small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    """Returns the URL at which this host can reach the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


@contextmanager
def serving(
    app: ASGIApp,
    listener: socket.socket | None = None,
    drain_s: int = 2,
    proxies: Sequence[str] = (),
    *,
    web_sockets: bool = False,
) -> Iterator[str]:
    """Serves the app in a thread, and yields its URL. On exit, requests in progress get `drain_s` to finish.

    Forwarded-for headers are trusted only from `proxies`.
    """
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="websockets-sansio" if web_sockets else "none",  # which is slow to load, and only a farm needs
        ws_max_size=MOST_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # pongs wait behind data that is read slowly
        http=_LimitedHeads,
        proxy_headers=bool(proxies),
        forwarded_allow_ips=list(proxies),
        server_header=False,
        timeout_keep_alive=60,
        timeout_graceful_shutdown=drain_s,
    )
    server = _PromptServer(config)
    with listener or listen() as bound:
        url = url_of(bound)
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.stop.set_result(None)
            thread.join(drain_s + 8)
