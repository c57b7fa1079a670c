"""Ports for the servers that tests start."""

import socket


def free_port() -> int:
    """Reserves a loopback port for a server that will start soon and sets SO_REUSEADDR, as servers do.

    A connection is left in TIME_WAIT on the port, so for a minute the kernel assigns it to no one else.
    """
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname(), 10):
        probe.settimeout(10)
        probe.accept()[0].close()
        return int(probe.getsockname()[1])
