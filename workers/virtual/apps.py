"""A script that provides `pm` and `am` on a virtual phone. $SYSTEM holds the phone's folder.

A virtual phone cannot run Android code. Instead, an APK may carry a shell script at assets/virtual.sh, which is run
with the arguments of `am`. An activity's output goes to logcat, and an instrumentation's is printed by `am`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

_STAND_IN = "assets/virtual.sh"
# Runs an app's script and appends its output to logcat. A line that starts with a level and a tag keeps them.
_TO_LOGCAT = """sh "$@" 2>&1 | while IFS= read -r line; do
  case "$line" in [VDIWEF]" "*:*) ;; *) line="I app     : $line";; esac
  printf '%s %5d %5d %s\\n' "$(date '+%m-%d %H:%M:%S.000')" $$ $$ "$line" >>"$SYSTEM/state/logcat"
done; rm -f "$PID_FILE\""""


class VirtualApps:
    """Installs, starts and stops the apps of one virtual phone."""

    def __init__(self, system: Path) -> None:
        self._system = system
        self._folder = system / "data/app"

    def _record(self, package: str) -> dict[str, Any] | None:
        """The stored details of an installed package, or None if it is not installed."""
        path = self._folder / package / "record"
        return json.loads(path.read_text()) if path.is_file() else None

    def pm(self, verb: str, flags: list[str], name: str) -> str:
        if verb == "list":
            found = {path.name: self._record(path.name) for path in self._folder.glob("*")}
            versions = {"android": 1} | {package: record["version"] for package, record in found.items() if record}
            shown = " versionCode:{}" if "--show-versioncode" in flags else ""
            wanted = "" if name == "packages" else name
            return "\n".join(f"package:{key}{shown.format(code)}" for key, code in versions.items() if wanted in key)
        if verb == "install":
            return self._install(Path(name), flags)
        if not self._record(name):
            sys.exit(1 if verb == "path" else "Failure [DELETE_FAILED_INTERNAL_ERROR]")
        if verb == "path":
            return f"package:{self._folder / name}/base.apk"
        if verb != "uninstall":
            sys.exit(f"pm {verb}: not available on a virtual phone")
        self.stop(name)
        for folder in (self._folder, self._system / "data/data"):
            shutil.rmtree(folder / name)
        return "Success"

    def _install(self, path: Path, flags: list[str]) -> str:
        from workers.artifacts.apk import Apk
        from workers.artifacts.detect import read_artifact

        apk = read_artifact(path) if path.is_file() else None
        if not isinstance(apk, Apk) or not apk.package or not apk.package.replace(".", "_").isidentifier():
            sys.exit(f"java.lang.IllegalArgumentException: Error: Failed to parse APK file: {path}")
        if old := self._record(apk.package):
            if old["signer"] != apk.signer:
                sys.exit("Failure [INSTALL_FAILED_UPDATE_INCOMPATIBLE: the signatures do not match]")
            if old["version"] > (apk.version_code or 0) and not ("-d" in flags and old["debuggable"]):
                sys.exit("Failure [INSTALL_FAILED_VERSION_DOWNGRADE]")
        self.stop(apk.package)
        folder = self._folder / apk.package
        for made in (folder, self._system / "data/data" / apk.package):
            made.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / "base.apk")
        with zipfile.ZipFile(path) as archive:
            (folder / "script").write_bytes(archive.read(_STAND_IN) if _STAND_IN in archive.namelist() else b"")
        record = {"version": apk.version_code or 0, "signer": apk.signer, "debuggable": apk.debuggable}
        (folder / "record").write_text(json.dumps(record))
        return "Success"

    def am(self, verb: str, arguments: list[str]) -> str:
        if verb == "force-stop":
            self.stop(arguments[0])
            return ""
        if verb not in ("start", "instrument") or (verb == "start" and "-n" not in arguments):
            sys.exit(f"am {verb}: not available on a virtual phone")
        component = arguments[-1] if verb == "instrument" else arguments[arguments.index("-n") + 1]
        package = component.partition("/")[0]
        if not self._record(package):
            if verb == "instrument":
                sys.exit(f"android.util.AndroidException: INSTRUMENTATION_FAILED: {component}")
            return f"Error: {component} does not exist."
        script, home = str(self._folder / package / "script"), self._system / "data/data" / package
        if verb == "instrument":
            os.chdir(home)
            os.execvp("sh", ["sh", script, *arguments])
        self.stop(package)
        pid_file = self._system / f"state/pid-{package}"
        # As on a phone, an app is detached from the command that starts it.
        env = {name: os.environ[name] for name in ("PATH", "SYSTEM", "HOME")} | {"PID_FILE": str(pid_file)}
        waiting = f'while [ ! -f "$PID_FILE" ]; do sleep 0.01; done; {_TO_LOGCAT}'
        silent = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        app = subprocess.Popen(
            ["sh", "-c", waiting, "sh", script, *arguments], cwd=home, env=env, start_new_session=True, **silent
        )  # type: ignore[call-overload]
        pid_file.write_text(f"{app.pid}\n")
        with (self._system / "state/logcat").open("a") as log:
            print(
                time.strftime("%m-%d %H:%M:%S.000"),
                f"    1     1 I ActivityManager: Start proc {app.pid}:{package}/u0a1",
                file=log,
            )
        return "Status: ok"

    def stop(self, package: str = "*") -> None:
        """Kill an app's processes, or by default those of every app."""
        for pid_file in (self._system / "state").glob(f"pid-{package}"):
            with suppress(OSError, ValueError):
                os.killpg(int(pid_file.read_text()), signal.SIGKILL)
            pid_file.unlink(missing_ok=True)


def _main(program: str, verb: str = "", *rest: str) -> str:
    apps = VirtualApps(Path(os.environ["SYSTEM"]))
    if program == "am":
        return apps.am(verb, list(rest))
    names = [word for flag, word in pairwise(("", *rest)) if not word.startswith("-") and flag != "--user"]
    return apps.pm(verb, [word for word in rest if word.startswith("-")], names[-1] if names else "")


if __name__ == "__main__":
    print(_main(*sys.argv[1:]))
