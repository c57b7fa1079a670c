"""Gives other programs adb access to one locked phone, on this host or through a farm.

A lease's adb server runs beside the user, and only the phone's own services cross the tunnel. The worker sends each
after it has chosen the phone, and only from a list, so nothing reaches the host's adb server. Local leases and pytest
suites use the same server, which also cuts off a holder's children.

On Linux that server answers only its own user. It needs adb 29 or later.
"""
