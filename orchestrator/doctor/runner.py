"""Runs doctor's checks in parallel, so that one that fails or hangs stops no other. Also has their helpers."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from workers.checkup.results import DoctorCheck, failure
from workers.common.deadline import Deadline
from workers.common.errors import LabError, PhonerackError
from workers.common.process import Child, environment_without_secrets
from workers.common.secret_masking import mask, without_login
from workers.common.text import decode, last_lines, printable

PATIENCE_S = 15.0
_PROGRAM_S = 10.0


class Pending:
    """A check that runs on its own thread. `advice` is shown if the check raises or times out."""

    def __init__(self, name: str, check: Callable[[], Iterable[DoctorCheck]], advice: str) -> None:
        self._name = name
        self._advice = advice
        self._findings: list[DoctorCheck] = []
        self._end = time.monotonic() + PATIENCE_S
        self._thread = threading.Thread(target=self._run, args=(check,), daemon=True)
        self._thread.start()

    def _run(self, check: Callable[[], Iterable[DoctorCheck]]) -> None:
        try:
            for finding in check():
                self._findings.append(finding)
        except Exception as error:
            cause = str(error) if isinstance(error, PhonerackError | OSError) else repr(error)
            self._findings.append(failure(self._name, cause, self._advice))

    def findings(self) -> list[DoctorCheck]:
        """Waits for the check until its deadline, and returns its results with secrets masked."""
        self._thread.join(max(0, self._end - time.monotonic()))
        late = [failure(self._name, f"no answer within {PATIENCE_S:g} s", self._advice)] * self._thread.is_alive()
        return [
            finding.model_copy(update={"detail": printable(mask(without_login(finding.detail)))})
            for finding in [*self._findings, *late]
        ]


def said_by(argv: Sequence[str]) -> str:
    """Runs a program and returns its output. Raises LabError if it fails."""
    with tempfile.TemporaryFile() as output:
        with Child(argv, stdout=output, env=environment_without_secrets()) as child:
            status = child.wait(Deadline(_PROGRAM_S, " ".join(argv)))
        output.seek(0)
        text = decode(output.read(10_000)).strip()
    if status:
        raise LabError(f"{argv[0]} does not run: {last_lines(text, 1) or f'status {status}'}")
    return text


def installing(debian: str, macos: str) -> str:
    """Returns advice on installing a package on Debian and macOS."""
    return f"Debian or Ubuntu: `sudo apt install {debian}`. macOS: `{macos}`."


def starting(name: str, linux: str, macos: str, variable: str) -> str:
    """Returns advice for a server that cannot be reached."""
    return (
        f"Check the host and port in {variable}, and that {name} runs there. Linux: `sudo systemctl start {linux}`."
        f" macOS: `brew services start {macos}`. Local runs also work with the variable unset."
    )


def misread(name: str, variable: str, url: str, symbols: str) -> DoctorCheck | None:
    """Returns a failure if the URL's password has any of `symbols` unescaped.

    Part of such a password would be taken for the host, sent to DNS and printed in errors.
    """
    if set(symbols) & set(url.partition("://")[2].rpartition("@")[0]):
        advice = "Percent-encode them: @ is %40, / is %2F, ? is %3F and # is %23."
        return failure(name, f"the password in {variable} has symbols that end it early", advice)
    return None
