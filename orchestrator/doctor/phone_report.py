"""Implements `doctor --phone`: chooses the phone, tests it in depth and builds the report."""

import platform
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

from pydantic import BaseModel

from orchestrator.config.settings import Settings
from orchestrator.doctor.database import aliases
from orchestrator.doctor.phones import NO_PHONE, why_unusable
from orchestrator.planning.plan import CandidatePhone
from workers.checkup.results import DoctorCheck, Status, gravest
from workers.checkup.runner import TimedDoctorCheck, examine
from workers.common.errors import LabError, UsageError
from workers.common.text import suggest
from workers.device.adb_server import AdbServer
from workers.device.discovery import survey
from workers.protocol import DeviceStatus, PhoneFacts, is_wireless


class PhoneReport(BaseModel):
    """The report that `doctor --phone` writes: the checks of one phone, and the command output behind them."""

    status: Status
    phonerack: str
    host: str
    link: str
    checks: list[TimedDoctorCheck]
    outputs: dict[str, list[str]]


def _label(seen: DeviceStatus) -> str:
    return (seen.facts and seen.facts.serial) or seen.adb_serial


def _named(name: str, attached: list[DeviceStatus], settings: Settings) -> list[DeviceStatus]:
    """Returns the phones that `name` matches as in `run`, or else by model, since a new phone has no alias yet."""

    def plain(text: str | None) -> str:
        return re.sub(r"[\W_]+", "", text or "").casefold()

    def answers(seen: DeviceStatus) -> bool:
        facts = seen.facts or PhoneFacts(id=seen.adb_serial)
        return CandidatePhone(facts, known.get(facts.id, facts.id), [], seen.adb_serial).answers_to(name)

    known = aliases(settings)
    by_model = [seen for seen in attached if seen.facts and plain(seen.facts.model) == plain(name)]
    return list(filter(answers, attached)) or by_model


def choose_phone(server: AdbServer, name: str, settings: Settings) -> DeviceStatus:
    """Returns the attached phone called `name`, or the only one if `name` is empty.

    Any phone that adb can reach is accepted, even one that Phonerack cannot read: its report is the most useful.
    """
    if not (attached := survey(server)):
        raise LabError(f"no phone is attached. {NO_PHONE}")
    if not (chosen := _named(name, attached, settings) if name else attached):
        raise UsageError(f"no attached phone is called '{name}'; {suggest(name, map(_label, attached))}")
    if len(chosen) > 1:
        labels = [_label(seen) for seen in chosen]
        names = labels if len(set(labels)) == len(labels) else [seen.adb_serial for seen in chosen]
        raise UsageError(f"say which phone, with --phone and one of: {', '.join(sorted(names))}")
    if server.devices().get(chosen[0].adb_serial) != "device":
        why = why_unusable(chosen[0])
        raise LabError(f"{why.detail}. {why.advice}")
    return chosen[0]


def report_on(server: AdbServer, adb_serial: str, progress: Callable[[DoctorCheck], None]) -> PhoneReport:
    # On a thread, so that Ctrl-C cannot land inside a step or its clean-up.
    cancel = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        try:
            found = pool.submit(examine, server, adb_serial, cancel, progress).result()
        finally:
            cancel.set()
    return PhoneReport(
        status=gravest(found.checks),
        phonerack=version("phonerack"),
        host=f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        link="network" if is_wireless(adb_serial) else "USB",
        checks=found.checks,
        outputs=found.outputs,
    )
