"""Joins each of a user's adb streams to a connection that the phone's worker has opened. It reads neither."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException, WebSocket, WebSocketDisconnect, status
from sqlalchemy.exc import SQLAlchemyError
from starlette.types import Message

from orchestrator.scheduling.attempts import LeaseRefused
from orchestrator.store.database import DatabaseBusy

MOST_STREAMS = 64  # for one lease
_CHECK_EVERY_S, _WORKER_S, _CLOSE_S = 1.0, 30.0, 5.0
_GONE = (WebSocketDisconnect, RuntimeError, OSError)  # Starlette raises RuntimeError once a socket is closed
# Raises if the connection is no longer allowed.
Check = Callable[[], Awaitable[object]]


def is_shutdown(closing: Message) -> bool:
    return closing.get("code") == status.WS_1012_SERVICE_RESTART


@dataclass(eq=False)
class _End:
    socket: WebSocket
    peer: asyncio.Future["_End"] = field(default_factory=asyncio.Future)
    has_left: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class _Tunnel:
    """The connections of one attempt. `waiting` has those with no peer yet, by whether they are the user's."""

    ends: dict[bool, set[_End]] = field(default_factory=lambda: {True: set(), False: set()})
    waiting: dict[bool, deque[_End]] = field(default_factory=lambda: {True: deque(), False: deque()})


class Tunnels:
    """The open tunnels, by attempt. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self._tunnels: dict[int, _Tunnel] = {}
        self._news = asyncio.Event()

    def check_now(self) -> None:
        """Has every connection check at once that it is still allowed."""
        self._news.set()
        self._news = asyncio.Event()

    async def connect_user(self, socket: WebSocket, attempt: int, check: Check) -> None:
        await self._connect(socket, attempt, check, is_user=True)

    async def connect_worker(self, socket: WebSocket, attempt: int, check: Check) -> None:
        await self._connect(socket, attempt, check, is_user=False)

    async def _connect(self, socket: WebSocket, attempt: int, check: Check, *, is_user: bool) -> None:
        if is_user and attempt in self._tunnels and len(self._tunnels[attempt].ends[True]) >= MOST_STREAMS:
            raise HTTPException(status.HTTP_429_TOO_MANY_REQUESTS, f"a lease may have {MOST_STREAMS} streams at once")
        await socket.accept()
        with self._joined(end := _End(socket), attempt, is_user):
            reason = await _first_of(_forward(end), self._watch(check), _await_leaving(end, is_user))
        with suppress(TimeoutError, *_GONE):
            await asyncio.wait_for(socket.close(reason=reason), _CLOSE_S)

    @contextmanager
    def _joined(self, end: _End, attempt: int, is_user: bool) -> Iterator[None]:
        tunnel = self._tunnels.setdefault(attempt, _Tunnel())
        tunnel.ends[is_user].add(end)
        if others := tunnel.waiting[not is_user]:
            end.peer.set_result(other := others.popleft())
            other.peer.set_result(end)
        else:
            tunnel.waiting[is_user].append(end)
        try:
            yield
        finally:
            end.has_left.set()
            tunnel.ends[is_user].remove(end)
            if not end.peer.done():
                tunnel.waiting[is_user].remove(end)
            if not any(tunnel.ends.values()):
                del self._tunnels[attempt]

    async def _watch(self, check: Check) -> str:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), _CHECK_EVERY_S)
            try:
                # While the database is down, the worker's own lease runs out and ends the streams.
                with suppress(SQLAlchemyError, DatabaseBusy):
                    await check()
            except (LeaseRefused, HTTPException):
                return "the lease has ended"


async def _forward(end: _End) -> str:
    with suppress(*_GONE):
        while (data := (await end.socket.receive()).get("bytes")) is not None:
            await (await asyncio.shield(end.peer)).socket.send_bytes(data)
    return ""


async def _await_leaving(end: _End, is_user: bool) -> str:
    """Returns once the peer has left, by when all that it sent has been forwarded."""
    try:
        peer = await asyncio.wait_for(asyncio.shield(end.peer), _WORKER_S if is_user else None)
    except TimeoutError:
        return "it has no connection to the coordinator"
    await peer.has_left.wait()
    return ""


async def _first_of(*work: Coroutine[Any, Any, str]) -> str:
    tasks = [asyncio.create_task(one) for one in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return max(task.result() for task in done)
    finally:
        for task in tasks:
            task.cancel()
