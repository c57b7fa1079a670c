"""An exclusive lock stored on the phone itself, so that it works across hosts, links and farms.

lock/<n>        a symlink to a holder's file. The highest is the lock; making the next is the one atomic step.
lock/by-<id>    a line for each renewal: expiry, process, boot and holder. It is also the holder's fence.

A shell on the phone keeps the lock while the holder's stream lives and renews it. Whoever takes over an expired lock
removes the fence, so a holder that was frozen can start nothing when it wakes. However the holder ends, that shell
cleans up after it before the lock is free. If the files are deleted, the lock is read from the one that it has open.
"""

import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from workers.common.errors import HostError, LabError
from workers.common.process import user_name
from workers.device.adb_device import ROOT, AdbDevice, LockLost, ShellSession, StorageFull
from workers.device.identity import BOOT_ID
from workers.device.launching import STOP_LEFTOVERS

USUAL_PERIOD_S = 90
_FOLDER = f"{ROOT}/lock"
_RENEWALS_PER_PERIOD = 5
_ASK_AGAIN_S = 0.5
_KEEPER = """
mkdir -p {folder} && cd {folder} || exit
boot=$({boot_id}); boot=${{boot:-unknown}}
newest() {{ top=0; for n in [0-9]*; do [ -L "$n" ] && [ "$n" -gt $top ] && top=$n; done; true; }}
renew() {{ echo "$(($(date +%s) + {seconds})) $$ $boot {holder}" >&9; }}
obey() {{
  set -- $(tail -n 1 $1)
  if [ $# = 4 ] && [ "$3" = "$boot" ] && [ $(($1 - $(date +%s))) -ge 0 ] && kill -0 "$2"; then echo "busy $4"; exit; fi
}}
newest; obey $top
[ -f $top ] || for f in /proc/[0-9]*/fd/9; do
  [ -f $f ] && case $(readlink $f) in */by-{owner}-*) ;; "$(pwd -P)"/by-*" (deleted)") obey $f;; esac
done
[ ! -f $top ] || true >$top
mine=$((top + 1))
exec 9>>{file}
renew || {{ rm -f {file}; exit; }}
ln -s {file} $mine && newest && [ $top = $mine ] || {{ rm -f {file}; [ ! -L $mine ] || echo "busy another"; exit; }}
for n in [0-9]*; do [ $n = $mine ] || rm -f "$(readlink $n)" $n; done
echo "held $boot $mine"
while read -r word && [ "$word" = renew ]; do renew; done
[ ! -e {file} ] || {{ {stop_leftovers}; }}
echo released >&9
"""


class PhoneBusy(HostError):
    """Another holder has the phone's lock."""


@dataclass
class Lock:
    """A held lock on a phone, with the id of the boot in which it was taken. `number` counts the phone's holders."""

    phone: AdbDevice
    boot_id: str
    number: int
    keeper: ShellSession
    period_s: float
    _renewed_at: float = field(default_factory=time.monotonic)

    @property
    def has_expired(self) -> bool:
        """Whether this process once stood still for so long that another may have taken over."""
        return time.monotonic() - self._renewed_at > self.period_s

    def renew(self) -> None:
        if not self.has_expired:
            self._renewed_at = time.monotonic()
        self.keeper.say("renew")

    def verify(self) -> None:
        verify_lock(self.phone)


def verify_lock(phone: AdbDevice) -> None:
    """Raises LockLost unless the lock was held throughout. A reboot or a dropped link ends its shell."""
    script = f'set -- $(tail -n 1 {phone.fence}); [ $# != 4 ] || ! kill -0 "$2" || echo held'
    if phone.ask(script, "checking the lock").strip() != "held":
        raise LockLost(phone.adb_serial)


def _holder() -> str:
    return re.sub(r"[^\w@.-]", "_", f"{user_name()}@{socket.gethostname()}", flags=re.ASCII)


@contextmanager
def locked(
    phone: AdbDevice,
    period_s: float = USUAL_PERIOD_S,
    wait_s: float = 0,
    progress: Callable[[str], None] = lambda _: None,
    owner: str | None = None,
) -> Iterator[Lock]:
    """Holds the phone's lock for the duration of the block.

    Raises PhoneBusy if the lock is not free within `wait_s`. A lock that is not renewed for `period_s` can be taken
    over. A lock whose files were deleted can be taken again under the same `owner`, a word of letters and digits.
    """
    unique, give_up = uuid.uuid4().hex, time.monotonic() + wait_s
    file = f"by-{owner}-{unique}" if owner else f"by-{unique}"
    names = {"owner": owner or unique, "folder": _FOLDER, "boot_id": BOOT_ID, "stop_leftovers": STOP_LEFTOVERS}
    script = _KEEPER.format(file=file, seconds=int(period_s) + 1, holder=_holder(), **names)
    while True:
        with phone.uncancellable().dialogue(f"exec 2>/dev/null{script}", "locking", seconds=10) as keeper:
            answer, _, detail = keeper.hear().partition(" ")
            if answer == "held":
                boot_id, number = detail.split()
                with _keeping(lock := Lock(phone, boot_id, int(number), keeper, period_s), f"{_FOLDER}/{file}"):
                    yield lock
                return
        if answer != "busy":
            raise StorageFull(phone.adb_serial)
        if time.monotonic() >= give_up:
            raise PhoneBusy(f"{phone.adb_serial} is in use by {detail}")
        progress(f"waiting: in use by {detail}")
        phone.pause(_ASK_AGAIN_S)


@contextmanager
def _keeping(lock: Lock, fence: str) -> Iterator[None]:
    phone, keeper, over = lock.phone, lock.keeper, threading.Event()

    def renew() -> None:
        with suppress(LabError):  # `verify` detects a lost lock
            while not over.wait(lock.period_s / _RENEWALS_PER_PERIOD):
                lock.renew()

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    phone.fence = fence
    try:
        yield
    finally:
        phone.fence = None
        over.set()
        renewer.join()
        with suppress(LabError):
            keeper.say("release")
            keeper.hear()  # wait for the shell to exit, so that the next job finds the lock free
