"""The base class for runtimes whose program is a server. Each launch sends it one request.

A server on the phone is reached through adb's `tcp:` service. Unlike `adb forward`, that opens no port on the host, and
a worker that dies leaves nothing behind.
"""

import socket
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from workers.common.errors import CodeError
from workers.runtimes.interface import OptionsT, Runtime

PORT_VARIABLE = "PHONERACK_PORT"
# Opens a connection to the server. Raises LabError while nothing listens.
Connect = Callable[[], AbstractContextManager[socket.socket]]


class BrokenOff(CodeError):
    """The connection closed before the response was complete.

    The host cannot tell whether the server or adb closed it.
    """


class ServerRuntime(Runtime[OptionsT]):
    """A runtime whose command starts a server on the phone's loopback, at the port in $PHONERACK_PORT."""

    @abstractmethod
    def ask(self, options: OptionsT, connect: Connect) -> str:
        """Wait for the server and send the request. The result is passed to `read` as stdout."""

    @abstractmethod
    def curl_arguments(self, options: OptionsT, address: str) -> list[str]:
        """The curl arguments that send the same request, so that a user can repeat it."""
