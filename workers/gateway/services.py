"""Decides which adb services the holder of a phone may use, and opens them.

This is the only way from a gateway or a tunnel to the host's adb server. Every request is sent after the choice of the
one phone, and only if it names a service of the phone itself.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from workers.common.text import decode, printable, shorten
from workers.device.adb_device import COMMAND_LIMIT, AdbDevice, LockLost
from workers.device.adb_server import LINK_ERRORS
from workers.device.launch_spec import new_marker
from workers.device.launching import adopt_processes
from workers.gateway.streams import FEATURES, STATE, OpenStreams, ServiceRefused, SocketStream, Stream

_COMMAND = re.compile(rb"(shell(?:,[^:]*)?|exec):(.*)", re.S)
# Left out: `reverse`, with which the phone reaches the host's ports, and whatever restarts adbd or changes its mode.
_OTHER = re.compile(
    rb"(?:sync|abb|abb_exec|tcp|local|localabstract|localreserved|localfilesystem|jdwp|framebuffer|reboot):.*"
    rb"|jdwp|track-jdwp|track-app",
    re.S,
)


def not_allowed(service: bytes) -> ServiceRefused:
    return ServiceRefused(f"a lease does not allow '{shorten(printable(decode(service)), 60)}'")


class PhoneServices:
    """The services of a phone whose lock this process holds. `has_lock` turns false once that may have expired.

    `lock_again` is called if the lock's files are gone before then, as after `rm -r /data/local/tmp/*`.
    """

    def __init__(
        self, phone: AdbDevice, has_lock: Callable[[], bool], lock_again: Callable[[], None] | None = None
    ) -> None:
        self._phone = phone
        self._has_lock = has_lock
        self._lock_again = lock_again
        self._checking = threading.Lock()
        self._marker = new_marker()
        self._marking = adopt_processes(phone, self._marker)
        self._streams = OpenStreams()
        self._is_closed = False

    def _is_allowed(self) -> bool:
        cancel = self._phone.cancel
        return not self._is_closed and not (cancel and cancel.is_set()) and self._has_lock()

    @contextmanager
    def open(self, service: bytes) -> Iterator[Stream]:
        phone = self._phone
        if not self._is_allowed():
            raise ServiceRefused("the phone is no longer yours")
        with ExitStack() as stack:
            if service in (FEATURES, STATE):
                try:
                    request = phone.server.request(f"host-serial:{phone.adb_serial}:{service.decode()}")
                    connection = stack.enter_context(request).conn
                except LINK_ERRORS as error:
                    raise ServiceRefused(str(error)) from error
            else:
                connection = stack.enter_context(phone.service(self._checked(service)))
            yield stack.enter_context(self._streams.holding(SocketStream(connection, self._is_allowed)))

    def _checked(self, service: bytes) -> str:
        """The request to send for `service`, if it is allowed and the lock has not passed to another holder."""
        if len(service) > COMMAND_LIMIT:
            raise ServiceRefused(f"a command may have at most {COMMAND_LIMIT:,} bytes")
        if not (found := _COMMAND.fullmatch(service)) and not _OTHER.fullmatch(service):
            raise not_allowed(service)
        self._check_lock()
        if not found:
            return service.decode(errors="surrogateescape")
        kind, command = (part.decode(errors="surrogateescape") for part in found.groups())
        if not command and kind.startswith("shell") and not {"pty", "raw"} & set(kind.split(",")):
            kind += ",pty"  # adbd's default for no command, which it no longer sees
        return f"{kind}:{self._phone.fenced(self._marking + (command or 'exec sh'))}"

    def _check_lock(self) -> None:
        with self._checking:
            try:
                self._phone.ask("true", "checking the lock")
            except LockLost:
                if not self._lock_again or not self._is_allowed():
                    raise
                self._lock_again()
                self._marking = adopt_processes(self._phone, self._marker)

    def close(self) -> None:
        self._is_closed = True
        self._streams.cut()
