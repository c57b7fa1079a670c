"""Runs the device contract checks on one phone, under its lock, and cleans up afterwards."""

import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workers.checkup.contract import READING, UNDER_THE_LOCK, Check
from workers.checkup.phone_under_check import Mismatch, NotOffered, PhoneUnderCheck, RecordingPhone, Shortfall
from workers.checkup.redaction import PhoneOutputRedactor
from workers.checkup.results import DoctorCheck, Status
from workers.common.errors import Cancelled, DeadlineExceeded, LabError, PhonerackError
from workers.device.adb_device import CommandFailed, LinkLost, LockLost, StorageFull
from workers.device.adb_server import AdbServer
from workers.device.flashing import NoSpace
from workers.device.lock import PhoneBusy, locked

_ANSWER_S = 10


class TimedDoctorCheck(DoctorCheck):
    """A check's result, with the time that the check took."""

    seconds: float


@dataclass(frozen=True)
class Examination:
    """The results of checking one phone and the output that it gave, all redacted."""

    checks: list[TimedDoctorCheck]
    outputs: dict[str, list[str]]


def _advice(error: Exception) -> str:
    if isinstance(error, Shortfall):
        return "Runs work without it. The report shows whether Phonerack can learn to read it."
    if isinstance(error, StorageFull | NoSpace) or (isinstance(error, CommandFailed) and error.is_out_of_space):
        return "Delete something on the phone, and try again."
    if isinstance(error, DeadlineExceeded | LockLost | LinkLost):
        return "Plug it in again, with another cable and no hub, and try again."
    return "This phone differs from what Phonerack expects. Support for it can be added from the report."


class _Examiner:
    def __init__(self, subject: PhoneUnderCheck, progress: Callable[[DoctorCheck], None]) -> None:
        self._subject = subject
        self._progress = progress
        self._results: list[tuple[TimedDoctorCheck, Exception | None]] = []

    def _note(self, name: str, started: float, result: str | Exception) -> None:
        error = result if isinstance(result, Exception) else None
        status: Status = (
            "ok" if isinstance(result, str | NotOffered) else "warning" if isinstance(error, Shortfall) else "failure"
        )
        finding = TimedDoctorCheck(
            name=name,
            status=status,
            detail=str(result),
            advice=_advice(error) if error and status != "ok" else None,
            seconds=time.monotonic() - started,
        )
        self._results.append((finding, error))
        self._progress(finding)

    def _try(self, check: Check) -> None:
        name, started = check.__name__.replace("_", " "), time.monotonic()
        try:
            self._note(name, started, check(self._subject))
        except Cancelled:
            raise
        except Exception as error:  # a parser that crashes on a new phone belongs in the report
            self._note(name, started, error)
            if isinstance(error, StorageFull):  # most later checks would fail with misleading errors
                raise
            # Stop if the phone is unresponsive, or every later check would wait out its own deadline.
            self._subject.phone.ask("true", "asking for a sign of life", _ANSWER_S)

    def run(self) -> None:
        subject, phone, started = self._subject, self._subject.phone, time.monotonic()
        try:
            for check in READING:
                self._try(check)
            with locked(phone) as lock, phone.when_dropped(subject.removal):
                try:
                    phone.ask(f"mkdir {subject.folder}", "making a folder")
                    for check in UNDER_THE_LOCK:
                        self._try(check)
                    lock.verify()
                except BaseException:
                    with suppress(LabError):
                        phone.uncancellable().ask(subject.removal, "cleaning up", _ANSWER_S)
                    raise
                self._try(clean_up)
        except (Cancelled, PhoneBusy):
            raise
        except PhonerackError as error:
            self._note("other checks", started, error)

    def redacted(self) -> Examination:
        phone = self._subject.phone
        redactor = PhoneOutputRedactor(phone.adb_serial, phone.outputs)

        def detail(finding: DoctorCheck, error: Exception | None) -> str:
            if isinstance(error, Mismatch):
                return f"{error.what}: {redactor.mask(error.got)}" if error.got else error.what
            return f"{type(error).__name__}: {redactor.mask(str(error))}" if error else finding.detail

        checks = [
            finding.model_copy(update={"detail": detail(finding, error), "seconds": round(finding.seconds, 2)})
            for finding, error in self._results
        ]
        return Examination(checks, redactor.outputs())


def clean_up(subject: PhoneUnderCheck) -> str:
    subject.phone.uncancellable().ask(f"{subject.removal} && [ ! -e {subject.folder} ]", "cleaning up")
    return "the check's files are removed"


def examine(
    server: AdbServer,
    adb_serial: str,
    cancel: threading.Event | None = None,
    progress: Callable[[DoctorCheck], None] = lambda _: None,
) -> Examination:
    """Runs all checks on a phone, and returns the redacted results.

    `progress` receives each result at once, unredacted. Raises PhoneBusy if a job is using the phone.
    """
    with tempfile.TemporaryDirectory(prefix="phonerack-") as scratch:
        examiner = _Examiner(PhoneUnderCheck(RecordingPhone(server, adb_serial, cancel), Path(scratch)), progress)
        examiner.run()
    return examiner.redacted()
