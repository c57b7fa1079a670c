"""Keeps a phone's screen and performance mode steady during a job, and restores them however it ends."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from workers.common.errors import JobAborted, LabError, UnsupportedOnPhone
from workers.common.text import decode, last_lines, shorten
from workers.device.adb_device import ROOT, AdbDevice, removing
from workers.device.screen import Screen, SettingChange, read_screen, unlock
from workers.protocol import Cluster, is_wireless

_UNDO = f"{ROOT}/undo"
_SCREEN_ON = "screen on"
_FIXED = "cmd power set-fixed-performance-mode-enabled"
_NO_SUCH_MODE = "Failed to set FIXED_PERFORMANCE"
ALLOW_SETTINGS = (
    '"USB debugging (Security settings)" (Xiaomi) or "Disable permission monitoring" (OnePlus, Oppo, Realme)'
    " in Developer options"
)


@dataclass
class Conditions:
    """The settings that a job holds steady, and those that the phone refused, with its reasons."""

    held: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)


def _undo(files: str) -> str:
    forget = removing('"$f"')
    return f'for f in {files}; do [ ! -f "$f" ] || {{ sh "$f"; {forget}; }}; done'


def restore_leftovers(phone: AdbDevice) -> None:
    """Undo what a job changed if the phone could not do that itself, as after a reboot."""
    phone.ask(_undo(f"{_UNDO}/*"), "restoring settings")


def _screen_changes(phone: AdbDevice, found: Screen, screen: str, for_app: bool) -> tuple[str, list[SettingChange]]:
    # With its screen off, a phone on battery suspends, and Wi-Fi does not wake it. An app also runs slowly then.
    needs_light = for_app or (is_wireless(phone.adb_serial) and found.on_battery)
    on = bool(found.is_on or needs_light) if screen == "keep" else screen == "on"
    return _SCREEN_ON if on else "screen off", found.changes_to(on)


def _apply(phone: AdbDevice, name: str, command: str) -> str | None:
    """Runs a settings command. Returns None on success, or else `name` with the phone's reason."""
    result = phone.shell(command, phone.deadline(30, f"setting {name}").check)
    said = decode(bytes(result.stderr + result.stdout))
    # A stack trace follows an exception, and some phones exit 0 after one.
    thrown = re.search(r"\w+Exception: .*", said)
    if not result.exit_code and not thrown:
        return None
    cause = "" if _NO_SUCH_MODE in said else shorten(thrown[0].strip() if thrown else last_lines(said, 1), 200)
    advice = f"; turn on {ALLOW_SETTINGS}" if "SecurityException" in cause else ""
    return f"{name} ({cause}){advice}" if cause else name


def refuses_settings(phone: AdbDevice) -> bool:
    """Whether a vendor restriction stops adb from changing settings. Tests by deleting a nonexistent setting."""
    trial = phone.sections({"refusal": "settings delete global phonerack_trial 2>&1"}, "checking settings")
    return "SecurityException" in trial["refusal"]


@contextmanager
def steady(phone: AdbDevice, screen: str, fixed_performance: bool, for_app: bool = False) -> Iterator[Conditions]:
    """Applies the screen and performance settings for the duration of the block.

    `for_app` means that the job starts apps, which need the screen on and unlocked.
    """
    found, conditions = read_screen(phone), Conditions()
    wanted: dict[str, list[SettingChange]] = {}
    if found.is_on is not None:
        name, changes = _screen_changes(phone, found, screen, for_app)
        wanted[name] = changes
    elif screen != "keep":
        conditions.refused.append(f"screen {screen}")
    if fixed_performance:
        wanted["fixed-performance mode"] = [SettingChange(f"{_FIXED} true", f"{_FIXED} false")]
    with undoing(phone, [change.undo for changes in wanted.values() for change in changes]):
        for name, changes in wanted.items():
            refusals = [refusal for change in changes if (refusal := _apply(phone, name, change.command))]
            (conditions.refused if refusals else conditions.held).append(refusals[0] if refusals else name)
        # On battery, the lock screen goes dark within seconds whatever the settings say.
        if _SCREEN_ON in wanted and (for_app or found.on_battery) and not unlock(phone):
            if for_app:
                raise JobAborted(
                    "the phone is locked, and an app behind the lock screen runs slowly or not at all; unlock it and"
                    " set its screen lock to None or Swipe, or set `measure.screen: off` to measure it so"
                )
            if _SCREEN_ON in conditions.held:
                conditions.held.remove(_SCREEN_ON)
                conditions.refused.append("screen on (it is locked and on battery); unlock it or plug it in")
        yield conditions


@contextmanager
def undoing(phone: AdbDevice, commands: Sequence[str]) -> Iterator[None]:
    """Runs the commands, last first, when the block ends."""
    if not commands:
        yield
        return
    # Save the undo script on the phone before changing anything, so that it outlives this process.
    file = f"{_UNDO}/{uuid.uuid4().hex}"
    script = "".join(f"{undo}\n" for undo in reversed(commands))
    phone.ask(f"mkdir -p {_UNDO} && cat >{file}", "saving settings", stdin=script.encode())
    with phone.when_dropped(_undo(file)):
        try:
            yield
        finally:
            with suppress(LabError):
                phone.uncancellable().ask(_undo(file), "restoring settings", seconds=10)


def core_mask(phone: AdbDevice, wanted: str, clusters: Sequence[Cluster], threads: int = 0) -> str:
    """A mask that `taskset` takes here. `little` is the slowest cluster, and `big` all the others.

    If those are fewer than `threads`, `big` takes cores of the slowest cluster too.
    """
    if wanted in ("big", "little"):
        speeds = {cluster.max_mhz or 0 for cluster in clusters}
        if len(speeds) < 2 or 0 in speeds:
            raise UnsupportedOnPhone("the phone has no big and little cores to tell apart")
        chosen = [cluster for cluster in clusters if (cluster.max_mhz == min(speeds)) == (wanted == "little")]
        cores = [core for cluster in chosen for core in cluster.cores]
        if wanted == "big":
            spare = [core for cluster in clusters for core in cluster.cores if core not in cores]
            cores += sorted(spare, reverse=True)[: max(0, threads - len(cores))]
        mask = sum(1 << core for core in cores)
    else:
        mask = int(wanted, 16)
        # taskset would silently narrow such a mask.
        if clusters and mask & ~sum(1 << core for cluster in clusters for core in cluster.cores):
            raise UnsupportedOnPhone(f"the phone lacks some of the cores in {wanted}")
    # toybox takes bare hexadecimal. Tried here so that a refusal is not taken for the program's failure.
    if phone.shell(f"taskset {mask:x} true", phone.deadline(30, "pinning").check).exit_code:
        raise UnsupportedOnPhone(f"the phone refuses to pin to cores {mask:x}")
    return f"{mask:x}"
