"""WebSocket connections to the coordinator's API, with the errors of its HTTP client."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from workers.client.http import Client, Unavailable, check_status
from workers.common.addresses import is_loopback
from workers.protocol import API
from workers.protocol.leases import MOST_MESSAGE_BYTES

_OPEN_S, _CLOSE_S, _MOST_QUEUED = 30, 2, 4
_QUIET = logging.Logger(__name__, logging.CRITICAL)  # each failure also reaches the caller


class _Connection(ClientConnection):
    recv_bufsize = MOST_MESSAGE_BYTES


@contextmanager
def web_socket(client: Client, path: str, headers: Mapping[str, str] | None = None) -> Iterator[ClientConnection]:
    """Opens one connection, with no retry."""
    address = httpx.URL(client.url + API + path)
    with ExitStack() as stack:
        try:
            opening = connect(
                str(address.copy_with(scheme="wss" if client.tls else "ws")),
                ssl=client.tls,
                proxy=None if is_loopback(address.host) else True,
                additional_headers={**client.headers, **(headers or {})},
                compression=None,  # adb compresses files itself
                open_timeout=_OPEN_S,
                close_timeout=_CLOSE_S,
                # Pings keep proxies from closing an idle stream. A reader that pauses, as `less` does, delays pongs.
                ping_timeout=None,
                max_size=MOST_MESSAGE_BYTES,
                max_queue=_MOST_QUEUED,
                create_connection=_Connection,
                logger=_QUIET,
            )
            connection = stack.enter_context(opening)
        except InvalidStatus as error:
            answer = error.response
            given = list(answer.headers.raw_items())
            request = httpx.Request("GET", address)
            check_status(httpx.Response(answer.status_code, headers=given, content=bytes(answer.body), request=request))
            raise Unavailable(f"{client.url} did not accept a WebSocket") from error
        except (OSError, WebSocketException) as error:
            raise Unavailable(f"no answer from the coordinator at {client.url}: {error}") from error
        yield connection
