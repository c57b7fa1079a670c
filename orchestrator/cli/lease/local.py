"""Leases a phone of this computer when no farm runs. The lock on the phone is then the whole lease.

A local run has its home's coordinator to itself. Leases need none, so several can be held beside a run.
"""

import json
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.api_models.farm import UNTRUSTED, DeviceView
from orchestrator.api_models.leases import USUAL_LENGTH
from orchestrator.cli.lease.held import HeldLease, Waiting, Wanted
from orchestrator.cli.support.connection import connect
from orchestrator.config.settings import Settings
from orchestrator.hosting.worker_host import local_adb
from orchestrator.planning.phone_choice import choose_phones
from orchestrator.planning.plan import CandidatePhone
from workers.common.blobs import make_private_folder, write_atomically
from workers.common.errors import Cancelled, LabError, UsageError
from workers.common.periodic import Periodic
from workers.common.text import duration
from workers.device.adb_device import AdbDevice
from workers.device.adb_server import AdbServer
from workers.device.lock import USUAL_PERIOD_S, PhoneBusy
from workers.device.serials import serial_hider
from workers.gateway.leased_phone import LeasedPhone

_NO_PHONE = "no phone is attached; connect one, or keep `phonerack virtual` running in another terminal"
_ASK_AGAIN_S, _TICKET_S = 0.5, 10


@contextmanager
def lease_here(settings: Settings, wanted: Wanted) -> Iterator[HeldLease]:
    with ExitStack() as stack:
        # Not a child of this command, which would take it away from the other leases when it ends.
        (server := local_adb()).start_daemon()
        if server.port:
            stack.enter_context(Periodic("starting adb again", server.start_daemon, 2, stop_s=0))
        cancel, ended = threading.Event(), Future[str]()
        with _Queue(settings.home / "leases") as queue:
            phone, leased = _take_one(server, _matching(settings, wanted), queue, Waiting(wanted.wait), cancel)
        length = wanted.length or USUAL_LENGTH
        keeper = threading.Thread(target=_keep, args=(leased, ended, f"it reached its limit of {duration(length)}"))
        timer = threading.Timer(length.total_seconds(), cancel.set)
        for thread in (keeper, timer):
            thread.daemon = True
            thread.start()
        stack.callback(keeper.join)
        stack.callback(cancel.set)
        yield HeldLease(phone, datetime.now(UTC) + length, leased.open, ended)


def _matching(settings: Settings, wanted: Wanted) -> list[DeviceView]:
    with connect(settings, phones=[]) as client:
        found = [DeviceView.model_validate(one) for one in client.pages("/devices")]
    usable = {one.id: one for one in found if one.health != "unusable" and UNTRUSTED not in one.tags}
    if not usable:
        raise UsageError("; ".join(one.problem for one in found if one.problem) or _NO_PHONE)
    known = [CandidatePhone(one, one.alias, one.tags, one.adb_serial) for one in usable.values()]
    return sorted((usable[one.facts.id] for one in choose_phones(wanted.phones, known)), key=lambda one: one.alias)


def _take_one(
    server: AdbServer, phones: Sequence[DeviceView], queue: "_Queue", waiting: Waiting, cancel: threading.Event
) -> tuple[DeviceView, LeasedPhone]:
    while True:
        causes, faults = [], 0
        spoken_for = queue.wait_for([phone.id for phone in phones])
        for phone in phones:
            if phone.id in spoken_for:
                causes.append(f"an earlier lease waits for {phone.alias}")
                continue
            leased = LeasedPhone(AdbDevice(server, phone.adb_serial or "", cancel), phone.id, USUAL_PERIOD_S)
            try:
                leased.take()
                return phone, leased
            except LabError as error:
                causes.append(serial_hider([(phone.alias, [phone.adb_serial, phone.serial, phone.id])])(str(error)))
                faults += not isinstance(error, PhoneBusy)
        if faults == len(phones):
            raise LabError("; ".join(causes))
        waiting.because("; ".join(causes[:3]))
        time.sleep(_ASK_AGAIN_S)


def _keep(leased: LeasedPhone, ended: Future[str], at_the_limit: str) -> None:
    with leased:
        try:
            leased.keep()
        except Cancelled:
            ended.set_result(at_the_limit)
        except LabError as error:
            ended.set_result(str(error))


class _Queue:
    """The home's waiting leases, in order. Each keeps a file fresh, so one that is killed or frozen drops out."""

    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self._own = folder / f"{time.time_ns()}-{os.getpid()}.json"

    def __enter__(self) -> "_Queue":
        return self

    def __exit__(self, *_: object) -> None:
        self._own.unlink(missing_ok=True)

    def wait_for(self, phone_ids: list[str]) -> set[str]:
        """Keeps this lease's place, and returns the phones that earlier ones wait for."""
        write_atomically(self._own, json.dumps(phone_ids))
        spoken_for = set[str]()
        for ticket in self._own.parent.glob("*.json"):
            with suppress(FileNotFoundError):
                if abs(time.time() - ticket.stat().st_mtime) > _TICKET_S:
                    ticket.unlink()
                elif ticket.name < self._own.name:
                    spoken_for.update(json.loads(ticket.read_bytes()))
        return spoken_for
