"""Runs virtual phones until SIGTERM. Arguments: the adb server's address, storage folder, profiles."""

import signal
import sys
from pathlib import Path

from workers.common.errors import PhonerackError
from workers.device.adb_server import AdbServer
from workers.virtual.attach import virtual_phones


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)


if __name__ == "__main__":
    address, folder, *profiles = sys.argv[1:]
    signal.signal(signal.SIGTERM, _stop)
    try:
        with virtual_phones(AdbServer(int(address) if address.isdecimal() else address), Path(folder), profiles):
            while True:
                signal.pause()
    except PhonerackError as error:
        sys.exit(str(error))
