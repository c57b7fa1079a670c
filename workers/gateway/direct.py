"""A gateway to a phone on this host, for a job that runs a program of the user's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from workers.common.errors import LabError
from workers.device.adb_device import AdbDevice
from workers.device.launching import stop_leftovers
from workers.gateway.server import adb_gateway
from workers.gateway.services import PhoneServices


@contextmanager
def phone_access(phone: AdbDevice, about: Mapping[str, object]) -> Iterator[dict[str, str]]:
    """Yields the environment variables that aim adb at the phone. Call it while holding the phone's lock.

    When the block ends, so do all connections, and all processes that were started on the phone through them.
    """
    services = PhoneServices(phone, lambda: phone.fence is not None)
    try:
        with adb_gateway(services.open, {**about, "adb_serial": phone.adb_serial}) as variables:
            yield variables
    finally:
        services.close()
        with suppress(LabError):  # the lock's own shell, or the next holder, does it instead
            stop_leftovers(phone.uncancellable())
