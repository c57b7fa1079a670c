"""Runtimes whose program is a server, which is asked one question in each launch."""

import socket
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from workers.common.errors import CodeError
from workers.runtimes.interface import OptionsT, Runtime

PORT_VARIABLE = "PHONERACK_PORT"
# Raises LabError while nothing listens.
Connect = Callable[[], AbstractContextManager[socket.socket]]


class BrokenOff(CodeError):
    """The stream ended before the answer did. From the host, the server's doing and adb's look the same."""


class ServerRuntime(Runtime[OptionsT]):
    """Its command listens on the phone's loopback, at the port in $PHONERACK_PORT."""

    @abstractmethod
    def ask(self, options: OptionsT, connect: Connect) -> str:
        """Waits for the server and asks it. What this returns takes the place of stdout."""

    @abstractmethod
    def curl_arguments(self, options: OptionsT, address: str) -> list[str]:
        """The same question, for a person to ask."""
