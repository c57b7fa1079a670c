"""Tells whose process is at the other end of a loopback connection. Only Linux says."""

import os
from pathlib import Path

# Each socket is listed with its owner. An IPv6 socket can also connect to an IPv4 address.
_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ROOT = 0  # root is allowed: it can read the home anyway, and it owns the port relays of WSL and Docker


def is_another_users(from_port: int, to_port: int) -> bool:
    """Whether another user made this connection, or may have: a socket that was closed at once has no owner."""
    rows = (line.split() for table in _TABLES if table.exists() for line in table.read_text().splitlines()[1:])
    own = [row for row in rows if row[1].endswith(f":{from_port:04X}") and row[2].endswith(f":{to_port:04X}")]
    owners = {int(row[7]) for row in own if row[9] != "0"}
    return bool(own) and (not owners or not owners <= {_ROOT, os.getuid()})
