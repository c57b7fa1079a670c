"""Copies a build into a debuggable app such as Termux, since an app cannot run files in Phonerack's folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from shlex import quote

from workers.common.errors import LabError, UnsupportedOnPhone
from workers.common.text import decode, last_lines
from workers.device.adb_device import AdbDevice, CommandFailed
from workers.device.launching import as_user

# Android itself may empty this folder, so nothing of the app's own is at stake there.
INSIDE = "code_cache/phonerack"
_COPY_S = 600


class AppSandbox:
    """A working folder inside a debuggable app's data, with the environment for running programs there."""

    def __init__(self, phone: AdbDevice, package: str, home: str, path: str) -> None:
        self._phone = phone
        self.package = package
        self.folder = f"{home}/{INSIDE}"
        prefix = f"{home}/files/usr"  # where Termux keeps its packages
        self.env = {"PATH": f"{prefix}/bin:{path}", "PREFIX": prefix, "TMPDIR": f"{self.folder}/scratch"}
        self._copied: set[str] = set()

    def copy(self, build: str, name: str) -> str:
        """Copies a build folder into the app, unless it is there already, and returns the copy's path."""
        target = f"{self.folder}/{name}"
        if name in self._copied:
            return target
        # Without -o, the tar of Android 9 and 10 fails in giving the files to the shell's user.
        unpack = as_user(self.package, f"mkdir -p {quote(target)} && cd {quote(target)} && tar -xof -")
        try:
            self._phone.ask(f"cd {quote(build)} && tar -cf - . | {unpack}", f"copying into {self.package}", _COPY_S)
        except CommandFailed as error:
            if error.is_out_of_space:
                raise UnsupportedOnPhone(
                    f"not enough space on the phone for a copy of the build inside {self.package}"
                ) from error
            raise
        self._copied.add(name)
        return target


def home_of(phone: AdbDevice, package: str) -> tuple[str, str]:
    """Returns the app's data folder and its PATH."""
    found = phone.shell(as_user(package, 'pwd; echo "$PATH"'), phone.deadline(30, "run-as").check)
    lines = decode(bytes(found.stdout)).splitlines()
    if found.exit_code or len(lines) != 2:
        why = last_lines(decode(bytes(found.stderr or found.stdout)), 1)
        raise UnsupportedOnPhone(f"run_as needs {package} to be installed and debuggable: {why}")
    return lines[0], lines[1]


@contextmanager
def sandbox(phone: AdbDevice, package: str) -> Iterator[AppSandbox]:
    """Yields an empty sandbox in the app, and removes it afterwards."""
    remove = as_user(package, f"chmod -R u+w {INSIDE} 2>/dev/null; rm -rf {INSIDE}")
    found = AppSandbox(phone, package, *home_of(phone, package))
    phone.ask(remove, "removing an earlier copy", _COPY_S)  # left by a worker that died
    try:
        yield found
    finally:
        with suppress(LabError):
            phone.uncancellable().ask(remove, f"cleaning up in {package}")
