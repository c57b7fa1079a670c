"""Runs a phone's simpleperf around a launch, and restores the settings that it changes."""

from contextlib import AbstractContextManager
from shlex import quote

from workers.common.text import decode, last_lines
from workers.device.adb_device import AdbDevice
from workers.device.conditions import undoing
from workers.device.launch_spec import Wrapper
from workers.device.launching import as_user

_HARDEN = "security.perf_harden"
_LIMITS = ("debug.perf_event_max_sample_rate", "debug.perf_cpu_time_max_percent", "debug.perf_event_mlock_kb")
_NOT_FOUND = 127


def restoring_settings(phone: AdbDevice) -> AbstractContextManager[None]:
    """Puts back the properties that simpleperf sets by itself when the block ends, or the link or this process dies."""
    found = phone.sections({name: f"getprop {name}" for name in (*_LIMITS, _HARDEN)}, "reading simpleperf's settings")
    old = {name: quote(value.strip()) for name, value in found.items()}
    unchanged = " && ".join(f'[ "$(getprop {name})" = {value} ]' for name, value in old.items())
    # Android copies the limits to the kernel whenever hardening is set to 0.
    steps = [*((name, old[name]) for name in _LIMITS), (_HARDEN, "0"), (_HARDEN, old[_HARDEN])]
    return undoing(phone, [f"{unchanged} || {{ {'; '.join(f'setprop {name} {value}' for name, value in steps)}; }}"])


def refusal(phone: AdbDevice, arguments: str, run_as: str | None = None) -> str | None:
    """Tries simpleperf in advance, so that its refusal is not mistaken for a failure of the program."""
    trial = as_user(run_as, f"simpleperf {arguments} true")
    result = phone.shell(trial, phone.deadline(30, "trying simpleperf").check)
    if result.exit_code == _NOT_FOUND:
        return "it has no simpleperf, which comes with Android 10"
    said = last_lines(decode(bytes(result.stderr or result.stdout)), 1)
    return said or f"simpleperf exited with status {result.exit_code}" if result.exit_code else None


def wrapper(name: str, arguments: str, app: str | None, after: str = "") -> Wrapper:
    """Runs simpleperf around a launch, or beside the `app` that the launch starts."""
    if not app:
        return Wrapper(name, prefix=f"simpleperf {arguments}", after=after, drops_status=True)
    beside = f"simpleperf {arguments} --app {app} >/dev/null 2>&1 & perf=$!"
    return Wrapper(name, before=beside, after=f"kill $perf; wait $perf; {after or 'true'}")
