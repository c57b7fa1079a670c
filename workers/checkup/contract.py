"""The device contract: checks of each behaviour that Phonerack needs from a phone.

Each check returns a description of what it saw, or raises. None leaves a change outside Phonerack's folder.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from shlex import quote

from workers.checkup.phone_under_check import AWKWARD, Mismatch, NotOffered, PhoneUnderCheck, Shortfall, expect, output
from workers.common.errors import UnsupportedOnPhone
from workers.device.adb_device import AdbDevice, StorageFull
from workers.device.apps import Apps
from workers.device.conditions import core_mask
from workers.device.facts import read_facts
from workers.device.flashing import build_folder, free_and_reserve, is_full, model_path, stored_path
from workers.device.lock import PhoneBusy, locked
from workers.device.logcat import read_logcat
from workers.device.power_meters import find_meter
from workers.device.sensors import read_sensors
from workers.instruments.simpleperf import Simpleperf

Check = Callable[[PhoneUnderCheck], str]

SHELL_APP = "com.android.shell"  # part of Android, so querying it reveals nothing about the owner
# A heartbeat loop for child processes. It is bounded, in case the phone fails to kill them.
_BEAT = "n=0; while [ $((n += 1)) -lt 200 ] && echo >>$1; do sleep 0.1; done"
_ESCAPES = {"plain": "", "detached": "setsid", "grouped": "timeout 30", "bare": "env -i PATH=$PATH"}


def _unknown(values: dict[str, object]) -> str:
    return ", ".join(name for name, value in values.items() if value in (None, []))


def facts(subject: PhoneUnderCheck) -> str:
    subject.facts = found = read_facts(subject.phone)
    needed = {"model": found.model, "ABI": found.machines, "Android version": found.android, "build": found.os_build}
    if lacking := _unknown({**needed, "CPU features": found.features, "memory": found.memory_mb}):
        raise Mismatch(f"not read: {lacking}")
    if lacking := _unknown({"SoC": found.soc, "clusters": found.clusters, "GPU": found.gpu}):
        raise Shortfall(f"not read: {lacking}")
    return "model, SoC, CPU features, clusters, memory and GPU are read"


def sensors(subject: PhoneUnderCheck) -> str:
    found = read_sensors(subject.phone)
    # Record the thermal zones' names for the report, since one of them may be a better sensor.
    subject.phone.sections({"zone_names": "cat /sys/class/thermal/thermal_zone*/type 2>&1"}, "listing sensors")
    clocks = [mhz for mhz in found.caps_mhz if mhz]
    if lacking := _unknown({"temperature": found.temperature_c, "battery": found.battery_percent, "clocks": clocks}):
        raise Shortfall(f"not read: {lacking}")
    if found.temperature_source == "battery":
        raise Shortfall("no skin sensor is known, so the battery's temperature stands in")
    return f"skin {found.temperature_c} °C, battery {found.battery_percent}%, and clocks are read"


def free_space(subject: PhoneUnderCheck) -> str:
    if is_full(subject.phone):
        raise StorageFull(subject.phone.adb_serial)
    return f"{free_and_reserve(subject.phone)[0] / 1e6:,.0f} MB"


def lock(subject: PhoneUnderCheck) -> str:
    with suppress(PhoneBusy), locked(AdbDevice(subject.phone.server, subject.phone.adb_serial)):
        raise Mismatch("a second holder was let in")
    return "a second holder is refused"


def exit_status(subject: PhoneUnderCheck) -> str:
    for command, status in (("true # comment", 0), ("exit 3", 3), ("no-such-program", 127), ("kill -s KILL $$", 137)):
        expect(f"the status of `{command}`", subject.run(command).exit_code, status)
    return "success, failure, a missing program and a signal are told apart"


def streams(subject: PhoneUnderCheck) -> str:
    ended = subject.run(r"printf 'out\n '; printf err >&2; cat")
    expect("stdout and stderr", (ended.stdout, ended.stderr), ("out\n ", "err"))
    return "stdout and stderr are apart, and stdin is closed"


def binary_output(subject: PhoneUnderCheck) -> str:
    sent, phone = bytes(range(256)) * 64, subject.phone
    if (back := phone.shell("cat", phone.deadline(30, "echoing").check, stdin=sent).stdout) != sent:
        raise Mismatch(f"{len(sent)} bytes came back changed, as {len(back)}")
    if output(subject.run("seq 100000")) != "".join(f"{number}\n" for number in range(1, 100_001)):
        raise Mismatch("100,000 lines did not arrive whole")
    return "every byte value, and 100,000 lines, arrive unchanged"


def awkward_names(subject: PhoneUnderCheck) -> str:
    shown = output(subject.run('mkdir "$NAME" && cd "$NAME" && printf %s "${PWD##*/}"', env={"NAME": AWKWARD}))
    expect("the folder's name", shown, AWKWARD)
    return "quotes, spaces, $ and Chinese stay text"


def transfer(subject: PhoneUnderCheck) -> str:
    phone, model = subject.phone, subject.model
    expect("the bytes pushed", subject.flash(), sum(file.size for file in [model, *subject.tree.files]))
    pulled = phone.shell(f"cat {model_path(subject.mark, model)}", phone.deadline(60, "pulling").check)
    if pulled.stdout != subject.content:
        raise Mismatch(f"{model.size} bytes came back changed, as {len(pulled.stdout)}")
    expect("the bytes pushed a second time", subject.flash(), 0)
    output(subject.run(f"printf damaged 1<>{stored_path(model)}; touch -t 200001010000 {stored_path(model)}"))
    expect("the bytes pushed after damage", subject.flash(), model.size)
    return "pushed, hashed and pulled; pushed again only after damage"


def modes_and_links(subject: PhoneUnderCheck) -> str:
    subject.flash()
    command = f"stat -c %a bin/tool {quote(f'lib/{AWKWARD}')}; test -L lib/current && test -d ./-empty && bin/tool"
    shown = output(subject.run(command, folder=build_folder(subject.tree)))
    expect("the modes and the link's content", shown.replace(subject.mark, "same"), "755\n640\nsame")
    return "a build keeps its modes, folders and symlinks"


def executing(subject: PhoneUnderCheck) -> str:
    shown = output(subject.run('cp "$(command -v sh)" sh && chmod 755 sh && ./sh -c "echo ran"'))
    expect("the program's output", shown, "ran\n")
    return "a native program runs from Phonerack's folder"


def _expect_ended(subject: PhoneUnderCheck, names: list[str]) -> None:
    """Raises if any of the named heartbeat files still grows, which means that its writer is alive."""
    sizes = f"stat -c '%n %s' {' '.join(names)}"
    before, _, after = output(subject.run(f"{sizes} && sleep 0.5 && echo / && {sizes}")).partition("/\n")
    if alive := [line.split()[0] for line in after.splitlines() if line not in before.splitlines()]:
        raise Mismatch("children lived on", " ".join(alive))


def deadline(subject: PhoneUnderCheck) -> str:
    children = "".join(f"{prefix} sh -c {quote(_BEAT)} sh {name} & " for name, prefix in _ESCAPES.items())
    ended = subject.run(f"trap '' HUP TERM; {children}for n in $(seq 40); do echo tick; sleep 0.5; done", timeout_s=2)
    expect("why the launch stopped", ended.stopped, "timeout")
    expect("its first output", ended.stdout[:5], "tick\n")
    _expect_ended(subject, list(_ESCAPES))
    return "a launch that keeps printing is stopped on time, with all its children"


def background(subject: PhoneUnderCheck) -> str:
    output(subject.run(f"echo >left; sh -c {quote(_BEAT)} sh left & sleep 0.2", timeout_s=10))
    _expect_ended(subject, ["left"])
    return "a background child ends with its launch"


def dropped_link(subject: PhoneUnderCheck) -> str:
    with subject.phone.when_dropped(f"echo >{subject.folder}/dropped"):
        output(subject.run("test ! -e dropped"))
    if subject.run("until [ -e dropped ]; do sleep 0.1; done", timeout_s=10).stopped:
        raise Mismatch("the phone did not clean up when a stream closed")
    return "the phone cleans up by itself when a stream closes"


def pinning(subject: PhoneUnderCheck) -> str:
    clusters = subject.facts.clusters if subject.facts else []
    # A virtual phone does not really pin: it only reports the mask in $VIRTUAL_CORES.
    asking = 'echo "${VIRTUAL_CORES:-$(grep Cpus_allowed: /proc/self/status)}"'
    shown = output(subject.run(asking, cores=core_mask(subject.phone, "1", clusters)))
    if not re.search(r"(^|\s)[0,]*1$", shown):
        raise Mismatch("a launch pinned to the first core may run on", shown)
    try:
        core_mask(subject.phone, "big", clusters)
    except UnsupportedOnPhone as error:
        raise Shortfall("`cores: big` cannot be used", str(error)) from error
    return "a launch stays on its core, and the big cores can be chosen"


def peak_memory(subject: PhoneUnderCheck) -> str:
    peaks: list[float] = []

    def watch(marker: str) -> None:
        if not peaks and (megabytes := read_sensors(subject.phone, marker).memory_mb):
            peaks.append(megabytes)
            subject.phone.ask(f"echo >{subject.folder}/seen", "ending a launch")

    subject.run("until [ -e seen ]; do sleep 0.1; done", timeout_s=15, watch=watch)
    if not peaks:
        raise Mismatch("the memory of a running launch was not read")
    return "a running launch's memory is read"


def logcat(subject: PhoneUnderCheck) -> str:
    ended = subject.run(f"log -t phonerack-check {subject.mark}")
    output(ended)
    for _ in range(3):  # logd may be a moment behind
        found = read_logcat(subject.phone, ended)
        seen = {"start": found.whole, "own line": subject.mark in found.text, "end": found.exact}
        if all(seen.values()):
            return "a launch's own lines are found between its marks"
    raise Mismatch(f"not found in logcat: the launch's {', '.join(name for name in seen if not seen[name])}")


def packages(subject: PhoneUnderCheck) -> str:
    apps = Apps(subject.phone)
    if apps.installed("phonerack.check.absent"):
        raise Mismatch("an app that does not exist is taken for installed")
    if not (shell := apps.installed(SHELL_APP)):
        raise Shortfall(f"{SHELL_APP} is not listed, so reading an installed app was not tried")
    if shell.version_code is None or not re.fullmatch("[0-9a-f]{64}", shell.sha256):
        raise Mismatch(f"the version or the hash of {SHELL_APP} was not read")
    return "an absent app is absent, and a present one's version and hash are read"


def profiling(subject: PhoneUnderCheck) -> str:
    with ExitStack() as cleanup:
        why = Simpleperf(subject.phone, cleanup).refusal(folder=subject.folder)
    if why:
        raise NotOffered("slowdowns get no profile", why)
    return "simpleperf records, so slowdowns get a profile"


def energy(subject: PhoneUnderCheck) -> str:
    if isinstance(meter := find_meter(subject.phone), str):
        raise NotOffered(f"energy is not measured: {meter}")
    return "measured from the power rails" if meter.source == "rails" else "measured from the battery, while unplugged"


# These checks only read, so they run first and give results even if the phone cannot be locked.
READING: tuple[Check, ...] = (facts, sensors, free_space)
UNDER_THE_LOCK: tuple[Check, ...] = (
    *(lock, exit_status, streams, binary_output, awkward_names, transfer, modes_and_links, executing),
    *(deadline, background, dropped_link, pinning, peak_memory, logcat, packages, profiling, energy),
)
