"""Keeps a phone's lock for a lease, through restarts of the phone."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Self

from workers.common.deadline import POLL_S
from workers.common.errors import HostError, LabError
from workers.device.adb_device import AdbDevice
from workers.device.conditions import restore_leftovers
from workers.device.identity import read_id
from workers.device.launching import stop_leftovers
from workers.device.lock import Lock, PhoneBusy, locked
from workers.gateway.services import PhoneServices
from workers.gateway.streams import ServiceRefused, Stream

_COMES_BACK_MINUTES = 5
_LOOK_AGAIN_S = 0.5


class LeasedPhone:
    """A phone that is lent to a user. Its lock lapses after `period_s` without a renewal."""

    def __init__(self, phone: AdbDevice, phone_id: str, period_s: float) -> None:
        self._phone = phone
        self._id = phone_id
        self._period_s = period_s
        self._owner = uuid.uuid4().hex
        self._holding, self._changing = ExitStack(), threading.Lock()
        self._lock: Lock | None = None
        self._services: PhoneServices | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._let_go()

    def _let_go(self) -> None:
        """The lock's shell then ends what the user left running on the phone."""
        with self._changing:
            self._services = None
            self._holding.close()

    def take(self, wait_s: float = 0, progress: Callable[[str], None] = lambda _: None) -> None:
        """Locks the phone, and clears what an earlier holder left. Raises PhoneBusy if it is not free in time."""
        phone, earlier = self._phone, self._lock
        if read_id(phone) != self._id:
            raise LabError(f"{phone.adb_serial} is no longer the phone that was asked for")
        with ExitStack() as holding:
            lock = self._lock = holding.enter_context(locked(phone, self._period_s, wait_s, progress, self._owner))
            if earlier and lock.number != earlier.number + 1:
                raise _Overtaken
            stop_leftovers(phone)
            restore_leftovers(phone)
            self._services = PhoneServices(phone, lambda: not lock.has_expired, self._lock_again)
            holding.callback(self._services.close)
            self._holding = holding.pop_all()

    def _lock_again(self) -> None:
        """Takes a new lock, without cutting any stream, after the user has deleted the lock's files."""
        with self._changing:
            if services := self._services:
                self._lock = self._holding.enter_context(locked(self._phone, self._period_s, owner=self._owner))
                self._holding.callback(services.close)  # before this lock is released

    def open(self, service: bytes) -> AbstractContextManager[Stream]:
        if not (services := self._services):
            raise ServiceRefused("the phone is offline")
        return services.open(service)

    def keep(self) -> None:
        """Keeps the phone until the work is cancelled, or the phone is lost for good. It always raises."""
        while self._lock:
            self._phone.pause(POLL_S)
            if self._lock.has_expired:
                raise HostError("the process that kept the phone's lock stood still, and the lock expired")
            if self._lock.keeper.has_news():
                self._let_go()
                self._take_again()

    def _take_again(self) -> None:
        give_up = time.monotonic() + 60 * _COMES_BACK_MINUTES
        while time.monotonic() < give_up:
            try:
                # If the phone has not noticed that its link dropped, our own earlier lock has yet to expire.
                return self.take(wait_s=self._period_s + 2)
            except (_Overtaken, PhoneBusy):
                raise HostError("another user took the phone while it was offline") from None
            except LabError:
                self._phone.pause(_LOOK_AGAIN_S)
        raise LabError(f"the phone went offline, and was not back after {_COMES_BACK_MINUTES} min")


class _Overtaken(HostError):
    pass
