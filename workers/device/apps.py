"""Installs APKs. An app that Phonerack did not install is left alone, unless the config lets it be replaced.

An APK is installed when its hash differs from the installed one's, so base and head are installed in turn. The first
launch after an install is discarded, unless it fails. When the job ends, or its worker or link dies, the phone removes
the app.

A phone that has its own copy of the app is skipped, and that copy is left as it is. One in a work profile or Secure
Folder counts too. With `replace_installed`, the owner's APK is kept and put back after the job. That needs the same
signer, no split APKs, and the same version code, or a higher one in a debuggable app.

An APK that Android rejects fails only if the phone takes the base's. A phone that takes neither side's is skipped.

Some makers ask for a tap or a password at each install. Phonerack waits for about a minute, once, and then skips the
phone and names the switch to set. An app is measured on an unlocked screen.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import quote

from workers.artifacts.apk import Apk
from workers.common.errors import CodeError, DeadlineExceeded, LabError, UnsupportedOnPhone
from workers.common.text import decode, last_lines
from workers.device.adb_device import AdbDevice
from workers.device.app_records import INSTALLED, KEPT, LEFT

# Some makers hold an install until a person answers a prompt, so the wait is short, and grows with the APK.
INSTALL_S, _SLOWEST_BYTES_PER_S = 60.0, 4_000_000
_ALLOW_INSTALLS = (
    "answer any prompt on its screen, and in Developer options turn on"
    ' "Install via USB" and turn off "Verify apps over USB"'
)
_BY_A_PROMPT = ("USER_RESTRICTED", "VERIFICATION_", "INSTALL_FAILED_ABORTED", "CANCELED_BY_USER")
_CONFLICTS = ("UPDATE_INCOMPATIBLE", "DOWNGRADE", "INCONSISTENT_CERTIFICATES")
# Some errors have only a number, and those from pm's initial checks of the file and disk come as a stack trace.
_OF_THE_APK = re.compile(
    r"INSTALL_PARSE_FAILED|INVALID_APK|MISSING_SPLIT|BAD_DEX|DEXOPT|Failed to parse APK|\[-1\d\d: Failed parse"
)
_OF_THE_PHONE = re.compile(r"Requires (?:newer sdk|development platform)|not enough space|only \d+ allocatable")
# Errors after which dumpsys still exits 0.
_NO_DUMP = re.compile(r"^(?:Can't find service|Error dumping service|\*\*\* SERVICE .* DUMP TIMEOUT).*", re.M)


@dataclass(frozen=True)
class Installed:
    """An app on the phone. It is `ours` if Phonerack installed it where there was none."""

    sha256: str
    version_code: int | None
    ours: bool
    is_split: bool = False


class Apps:
    """Queries and installs apps on one phone, and records how to undo each install."""

    def __init__(self, phone: AdbDevice) -> None:
        self._phone = phone
        self._known: dict[str, Installed | None] = {}
        self._replaceable: set[str] = set()
        self._unanswered: str | None = None

    def installed(self, package: str) -> Installed | None:
        if package not in self._known:
            name = quote(package)
            found = self._phone.sections(
                {
                    "path": f"pm path {name} 2>&1",
                    "hash": f'file=$(pm path {name} | head -n 1); sha256sum <"${{file#package:}}"',
                    # Without a user, Android 13 gives up at a profile that the shell may not see.
                    "versions": f"pm list packages --user 0 --show-versioncode {name}",
                    "record": f"[ -f {KEPT}/{name}.apk ] || cat {INSTALLED}/{name} {LEFT}/{name}",
                },
                f"looking for {package}",
                seconds=300,
            )
            is_there = re.findall(r"^package:", found["path"], re.M)
            # Only empty output means absent. Treating an error as absence could record the owner's app as ours.
            if not is_there and (complaint := re.sub(r"(?m)^WARNING: linker.*", "", found["path"]).strip()):
                raise LabError(f"looking for {package} on {self._phone.adb_serial} failed: {_cause(complaint)}")
            # The list has every package whose name contains this one.
            version = re.search(rf"^package:{re.escape(package)} versionCode:(\d+)", found["versions"], re.M)
            sha256 = found["hash"][:64]
            ours = sha256 in found["record"].split()
            state = Installed(sha256, int(version[1]) if version else None, ours, is_split=len(is_there) > 1)
            self._known[package] = state if is_there else None
        return self._known[package]

    def refuse_conflicts(self, apks: Sequence[Apk], *, replace: bool = False) -> None:
        """Raises UnsupportedOnPhone if an APK conflicts with an app of the phone's owner. Call it before pushing.

        `apks` are all those that the job will install in turn. With `replace` they may replace the owner's app,
        provided that it can be restored.
        """
        packages = {str(apk.package) for apk in apks}
        self._replaceable = packages if replace else set()
        for package in packages:
            present, own = self.installed(package), [apk for apk in apks if apk.package == package]
            if self._is_ours_to_install(package) or not present:
                continue
            if present.is_split:
                raise UnsupportedOnPhone(_conflict(package, "it has split APKs, which could not be put back"))
            if len({apk.signer for apk in own}) > 1:
                raise UnsupportedOnPhone(_conflict(package, "the two sides have different signers"))
            # Android lowers only a debuggable app's version.
            code = present.version_code or 0
            if any(
                (apk.version_code or 0) < code or ((apk.version_code or 0) > code and not apk.debuggable) for apk in own
            ):
                wanted = " and ".join(map(str, sorted({apk.version_code or 0 for apk in own})))
                raise UnsupportedOnPhone(_conflict(package, f"its version code is {code}, and the run needs {wanted}"))

    def _is_ours_to_install(self, package: str) -> bool:
        """Whether the app is absent or ours. For the owner's app, returns False if it is replaceable, else raises."""
        if not (present := self.installed(package)):
            if self._is_in_any_profile(package):
                raise UnsupportedOnPhone(_conflict(package, "it is in another profile, or its data was kept"))
            return True
        if not present.ours and package not in self._replaceable:
            raise UnsupportedOnPhone(
                _conflict(package, "to run on its data, set `replace_installed: true` under `with`")
            )
        return present.ours

    def install(self, package: str, path: str, sha256: str) -> bool:
        """Installs the APK at `path` on the phone. Returns False if that exact APK was already installed.

        Raises CodeError if Android rejects the APK as invalid, though a limit of this phone may still be the cause.
        """
        ours, present, name = self._is_ours_to_install(package), self.installed(package), quote(package)
        if present and present.sha256 == sha256:
            return False
        if self._unanswered:
            raise UnsupportedOnPhone(self._unanswered)
        del self._known[package]
        seconds = round(INSTALL_S + self._record(package, path, sha256, present, ours) / _SLOWEST_BYTES_PER_S, 1)
        answer = self._pm(f"install -r -t -d {quote(path)}", seconds)
        if any(code in answer for code in _CONFLICTS):
            if not (present and ours):
                raise UnsupportedOnPhone(_conflict(package, _cause(answer)))
            self._pm(f"uninstall {name}", seconds)
            answer = self._pm(f"install -t {quote(path)}", seconds)
        if re.search(r"^Success", answer, re.M):
            self._known[package] = Installed(sha256, present.version_code if present else None, ours)
            return True
        unfit = _OF_THE_PHONE.search(answer)
        if _OF_THE_APK.search(answer) and not unfit:
            raise CodeError(f"Android rejects the APK: {_cause(answer)}")
        if unfit or "INSTALL_FAILED_" in answer or "Failure [" in answer:
            advice = f"; {_ALLOW_INSTALLS}" if any(code in answer for code in _BY_A_PROMPT) else ""
            raise UnsupportedOnPhone(f"the phone refuses to install {package}: {_cause(answer)}{advice}")
        raise LabError(f"installing {package} on {self._phone.adb_serial} failed: {_cause(answer)}")

    def _record(self, package: str, path: str, sha256: str, present: Installed | None, ours: bool) -> int:
        """Notes how to undo an install before it begins, in case this process dies. Returns the APK's size."""
        name = quote(package)
        record, kept = f"{INSTALLED}/{name}", f"{KEPT}/{name}.apk"
        lines = ["set -e", f"mkdir -p {INSTALLED} {KEPT}"]
        if not present:
            lines.append(f"rm -f {kept}")
        elif not ours:
            # What is installed is the owner's APK, unless it is an earlier one of ours in its place.
            lines.append(
                f"if [ ! -f {kept} ] || ! grep -qs {present.sha256} {record}; then file=$(pm path {name});"
                f' cp "${{file#package:}}" {kept}.part; mv {kept}.part {kept}; rm -f {record}; fi'
            )
        lines.append(f"grep -qs {sha256} {record} || echo {sha256} >>{record}")
        lines.append(f"stat -c %s {quote(path)} 2>/dev/null || echo 0")
        return int(self._phone.ask("; ".join(lines), f"noting {package}", 300))

    def _is_in_any_profile(self, package: str) -> bool:
        """Whether any profile has the app, including a work profile or Secure Folder.

        `pm path` misses apps there, but `pm uninstall` would remove them.
        """
        dump = self._phone.ask(f"dumpsys package {quote(package)} 2>&1", f"looking for {package}")
        if trouble := _NO_DUMP.search(dump):
            raise LabError(f"looking for {package} on {self._phone.adb_serial} failed: {last_lines(trouble[0], 1)}")
        return f"Package [{package}]" in dump

    def _pm(self, arguments: str, seconds: float) -> str:
        try:
            result = self._phone.shell(f"pm {arguments} 2>&1", self._phone.deadline(seconds, "installing an app").check)
        except DeadlineExceeded as error:
            self._phone.ask("true", "answering after an install")  # raises if the whole phone hangs
            self._unanswered = f"the phone did not finish an install within {seconds:.0f} s; {_ALLOW_INSTALLS}"
            raise UnsupportedOnPhone(self._unanswered) from error
        return decode(bytes(result.stdout))


def _cause(answer: str) -> str:
    match = re.search(r"Failure \[(.*)\]", answer) or re.search(r"^(?:\S*(?:Exception|Error): )+(.*)", answer, re.M)
    return last_lines(match[1] if match else answer, 1)


def _conflict(package: str, why: str) -> str:
    return (
        f"{package} is on the phone and Phonerack did not install it, so it is left alone ({why});"
        f" remove it with `adb uninstall {package}`, or build with another application id"
    )
