"""Tells this computer's addresses from others."""

import ipaddress


def is_loopback(host: str) -> bool:
    """No name is looked up: its answer could change before the connection is made."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
