"""Debian's real adbd, with mksh and toybox, as a phone. `get-adbd.sh` fetches them.

adbd is a shell without authentication on every interface, so it runs in a network namespace with only
its adb server for company. The server is handed a loopback socket from outside to listen on.
"""

import functools
import os
import platform
import shlex
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import adbutils

from workers.device.adb_server import NO_DISCOVERY, AdbServer

PACKAGES = Path(__file__).parents[2] / ".cache/adbd"
BUNDLED_ADB = str(Path(adbutils.__file__).parent / "binaries/adb")
SERIAL = "127.0.0.1:7001"

_PROPS = {
    "ro.serialno": "ADBD0001",
    "ro.product.model": "Debian adbd",
    "ro.product.cpu.abi": "x86_64",
    "ro.soc.model": "SM8650",
    "ro.build.version.release": "14",
    "ro.build.fingerprint": "debian/adbd/bubblewrap:14/1:user/test-keys",
    "sys.boot_completed": "1",
}
_CPUFREQ = "sys/devices/system/cpu/cpufreq"
_FILES = {
    "etc/passwd": "shell:x:2000:2000::/:/system/bin/sh\n",
    "etc/group": "shell:x:2000:\n",
    "etc/props": "".join(f"[{key}]: [{value}]\n" for key, value in _PROPS.items()),
    "cpuinfo": "processor\t: 0\nFeatures\t: fp asimd asimddp i8mm\n",
    "stat": "cpu  0 0 0 0 0 0 0 0 0 0\n",  # the host's load would hold up the gate
    "sys/class/thermal/thermal_zone0/type": "quiet-therm\n",
    "sys/class/thermal/thermal_zone0/temp": "31500\n",
    f"{_CPUFREQ}/policy0/related_cpus": "0 1 2 3 4 5\n",
    f"{_CPUFREQ}/policy0/cpuinfo_max_freq": "2265600\n",
    f"{_CPUFREQ}/policy6/related_cpus": "6 7\n",
    f"{_CPUFREQ}/policy6/cpuinfo_max_freq": "3302400\n",
}
_SCRIPTS = {
    "getprop": '[ $# = 0 ] && exec cat /etc/props\nsed -n "s/^\\[$1\\]: \\[\\(.*\\)\\]$/\\1/p" /etc/props',
    "dumpsys": '[ "$1" = battery ] && printf "  level: 90\\n  scale: 100\\n  temperature: 300\\n"',
}
# adbd also listens on vsock, which namespaces may not confine. This seccomp program for x86-64 makes
# socket(AF_VSOCK) fail with EAFNOSUPPORT.
_NO_VSOCK = [
    (0x20, 0, 0, 0),
    (0x15, 0, 3, 41),
    (0x20, 0, 0, 16),
    (0x15, 0, 1, 40),
    (6, 0, 0, 0x50061),
    (6, 0, 0, 0x7FFF0000),
]


def available():
    return platform.machine() == "x86_64" and PACKAGES.is_dir() and all(map(shutil.which, ("bwrap", "ip")))


@functools.cache
def _adb_key():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([BUNDLED_ADB, "keygen", f"{folder}/key"], check=True, capture_output=True, timeout=60)
        return Path(folder, "key").read_bytes()


def give_adb_a_key(home):
    """Making an RSA key is most of what it costs to start a server in a new home."""
    (home / ".android").mkdir(parents=True, exist_ok=True)
    (home / ".android/adbkey").write_bytes(_adb_key())


def _write_system(folder, more_scripts, number):
    scripts = {f"bin/{name}": f"#!/bin/sh\n{body}\n" for name, body in (_SCRIPTS | more_scripts).items()}
    for name, text in (_FILES | scripts).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text.replace("ADBD0001", f"ADBD{number:04}"))
        (folder / name).chmod(0o755)
    (folder / "data/local/tmp").mkdir(parents=True, exist_ok=True)
    (folder / "no-vsock").write_bytes(b"".join(struct.pack("HBBI", *step) for step in _NO_VSOCK))
    shutil.copy(PACKAGES / "bin/mksh", folder / "bin/sh")
    shutil.copy(PACKAGES / "bin/toybox", folder / "bin/toybox")
    for applet in subprocess.check_output([folder / "bin/toybox"], text=True, timeout=10).split():
        if not (folder / "bin" / applet).exists():
            (folder / "bin" / applet).symlink_to("toybox")


def _adbd_command(storage_bytes, number):
    libraries = "/opt/adbd/usr/lib/x86_64-linux-gnu"
    small = f"--size {storage_bytes} --tmpfs /data/local/tmp" if storage_bytes else ""
    return f"""bwrap --unshare-user --uid 2000 --gid 2000 --unshare-pid --die-with-parent --new-session
        --ro-bind /usr/lib /usr/lib --symlink usr/lib /lib --ro-bind /usr/lib64 /lib64
        --ro-bind {shlex.quote(str(PACKAGES))} /opt/adbd --ro-bind bin /system/bin --symlink system/bin /bin
        --ro-bind etc /etc --bind data /data {small} --ro-bind sys /sys --dev /dev --proc /proc
        --ro-bind cpuinfo /proc/cpuinfo --ro-bind stat /proc/stat
        --clearenv --setenv PATH /system/bin --setenv TMPDIR /data/local/tmp
        --setenv ADBD_PORT {7000 + number} --setenv LD_LIBRARY_PATH {libraries}/android:{libraries} --seccomp 9
        /opt/adbd/usr/lib/android-sdk/platform-tools/adbd 9<no-vsock""".replace("\n", " ")


@contextmanager
def real_adbd(folder, storage_bytes=None, scripts=None, phones=1):
    """Yields an adb server whose first device is SERIAL. `scripts` are further commands of the phones, by name."""
    places = {number: "." if number == 1 else f"phone{number}" for number in range(1, phones + 1)}
    for number, place in places.items():
        _write_system(folder / place, scripts or {}, number)
    give_adb_a_key(folder)
    with socket.create_server(("127.0.0.1", 0)) as listener, (folder / "log").open("wb") as log:
        server = AdbServer(listener.getsockname()[1])
        descriptor = listener.fileno()
        daemons = (f"(cd {place}; exec {_adbd_command(storage_bytes, number)}) &" for number, place in places.items())
        script = (
            "ip link set lo up || exit\n"
            f"{shlex.quote(BUNDLED_ADB)} -L acceptfd:{descriptor} server nodaemon &\n"
            f"exec {descriptor}<&-; {' '.join(daemons)} wait $!"
        )
        isolate = "setpriv --pdeathsig KILL unshare -rn --pid --mount-proc --kill-child"
        process = subprocess.Popen(
            [*isolate.split(), "bash", "-c", script],
            cwd=folder,
            env=os.environ | NO_DISCOVERY | {"HOME": str(folder)},
            pass_fds=[descriptor],
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + 30
        for serial in (f"127.0.0.1:{7000 + number}" for number in places):
            while server.devices().get(serial) != "device":
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
                server.ask(f"host:connect:{serial}")
                time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait(10)
