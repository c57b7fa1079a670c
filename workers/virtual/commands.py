"""Shell scripts that imitate Android's commands on a virtual phone.

They run with the phone's folder in $SYSTEM, and shadow the host's commands of the same names.
"""

import os
import shlex
import shutil
import sys
from pathlib import Path

from workers.virtual.profiles import Profile

_COMMANDS = {
    "getprop": """[ $# = 0 ] && exec cat "$SYSTEM/state/props"
value=$(grep -F "[$1]: " "$SYSTEM/state/props" | sed 's/^[^ ]* \\[//; s/\\]$//')
echo "${value:-${2-}}\"""",
    "setprop": """{ grep -vF "[$1]: " "$SYSTEM/state/props"; echo "[$1]: [$2]"; } >"$SYSTEM/state/props.$$"
mv "$SYSTEM/state/props.$$" "$SYSTEM/state/props\"""",
    "dumpsys": """[ -f "$SYSTEM/state/dumpsys-$1" ] && exec cat "$SYSTEM/state/dumpsys-$1"
echo "Can't find service: $1" >&2""",
    "cmd": """case "$*" in
"gpu vkjson") cat "$SYSTEM/state/vkjson" 2>/dev/null && exit;;
"power set-fixed-performance-mode-enabled "*)
  [ -f "$SYSTEM/state/fixed-performance" ] && echo "$3" >"$SYSTEM/state/fixed-performance" && exit
  echo "Failed to set FIXED_PERFORMANCE mode" >&2; exit 255;;
"package install "*)
  shift 2; for word; do [ "$last" = -S ] && size=$word; last=$word; done
  apk="$SYSTEM/state/install-$$.apk"; head -c "$size" >"$apk"; pm install "$@" "$apk" 2>&1; rm -f "$apk"; exit;;
esac
echo "cmd: Can't find service: $1" >&2; exit 20""",
    "settings": """file="$SYSTEM/state/setting-$2-$3"
case "$1" in get) cat "$file" 2>/dev/null || echo null;; put) echo "$4" >"$file";; delete) rm -f "$file";; esac""",
    "input": """case "$*" in *WAKEUP) state=Awake;; *SLEEP) state=Asleep;; *) exit;; esac
echo "  mWakefulness=$state" >"$SYSTEM/state/dumpsys-power\"""",
    "wm": """[ "$1" = dismiss-keyguard ] && grep -q secure=false "$SYSTEM/state/dumpsys-window" || exit 0
printf '  showing=false\\n  secure=false\\n' >"$SYSTEM/state/dumpsys-window\"""",
    # The host's cores are not the phone's, so taskset only passes the mask on in $VIRTUAL_CORES.
    "taskset": """case "$1" in ""|*[!0-9a-f]*) echo "taskset: bad mask '$1'" >&2; exit 1;; esac
export VIRTUAL_CORES="$1"; shift; exec "$@\"""",
    "log": """tag=log level=I
while [ $# -gt 1 ]; do case "$1" in -t) tag=$2;; -p) level=$(echo "$2" | tr a-z A-Z);; *) break;; esac; shift 2; done
now=$(date '+%m-%d %H:%M:%S.000')
printf '%s %5d %5d %s %-8s: %s\\n' "$now" $$ $$ "$level" "$tag" "$*" >>"$SYSTEM/state/logcat\"""",
    "logcat": """pid='[0-9]*' follow=-f
for flag; do case "$flag" in --pid=*) pid=${flag#*=};; -d|-t) follow=;; -c) exit;; esac; done
tail -n 5000 $follow "$SYSTEM/state/logcat" | grep --line-buffered "^[^ ]* [^ ]*  *$pid "; exit 0""",
    "pidof": 'for name; do :; done; cat "$SYSTEM/state/pid-$name" 2>/dev/null',
    "run-as": """grep -qs '"debuggable": true' "$SYSTEM/data/app/$1/record" ||
  { echo "run-as: package not debuggable: $1" >&2; exit 1; }
cd "$SYSTEM/data/data/$1" && shift && HOME=$PWD exec "$@\"""",
    "reboot": ': >"$SYSTEM/state/reboot"',
}
_REFUSED = ("halt", "poweroff", "shutdown", "su", "sudo", "svc", "systemctl")
_SMALL_DF = """used=$(du -sk "$SYSTEM/data/" | cut -f1)
echo "Filesystem 1024-blocks Used Available Capacity Mounted on"
echo "userdata {total} $used $((used < {total} ? {total} - used : 0)) $((100 * used / {total}))% /data\""""
# Python's hash uses the CPU's SHA instructions, which coreutils' may not. On a large file that outweighs its start-up.
_QUICK_HASH = """[ $# = 0 ] && [ -f /dev/stdin ] && [ "$(stat -c %s -)" -gt 8000000 ] && exec {applets} sha256sum
PATH=/usr/local/bin:/usr/bin:/bin; exec sha256sum "$@\""""
_TOYBOX = """[ "$1 $2" = "time -v" ] && shift 2 && exec {rusage} "$@"
exec "$@\""""
# Like the real one, it turns hardening off, and drops the program's exit status. It cannot count or follow an app.
_SIMPLEPERF = """case "$1" in record) shift;; report-sample) [ "$2" = --help ] && exit; {convert} "$@";;
*) echo "a virtual phone's simpleperf only records" >&2; exit 1;; esac
hz=4000 file=perf.data
while :; do case "$1" in -f) hz=$2;; -o) file=$2;; -e|--call-graph) ;;
  -*) echo "a virtual phone's simpleperf does not take $1" >&2; exit 1;; *) break;; esac; shift 2; done
setprop security.perf_harden 0; rm -f "$file"
{perf} record -B -N --no-bpf-event -e cpu-clock:u -F "$hz" -g -o "$file" -- "$@"
[ -s "$file" ] || {{ echo "the host's perf cannot record: is perf_event_paranoid over 2?" >&2; exit 1; }}"""
_NO_PERF = 'echo "a virtual phone profiles with Linux perf, which the host lacks" >&2; exit 1'
# GNU time is preferred to rusage.py, because starting Python would double the cost of a short launch.
GNU_TIME = Path("/usr/bin/time")
_GNU_RUSAGE = f"{GNU_TIME} -q -f 'Max RSS (KiB): %M'"
# These scripts imitate toybox bugs. `scripts` installs each for the Android versions that have the bug.
_GREP_TO_FIRST_NUL = """case "$1" in -*F*) case "$*" in */environ) exit 1;; esac;; esac
PATH=/usr/local/bin:/usr/bin:/bin; exec grep "$@\""""
_TAR_THAT_CHOWNS = """case "$1" in -xf) echo "tar: chown '.': Operation not permitted" >&2; exit 1;; esac
PATH=/usr/local/bin:/usr/bin:/bin; exec tar "$@\""""


def scripts(profile: Profile) -> dict[str, str]:
    """The script of each command that a phone of this profile has, by the command's name."""
    commands = _COMMANDS | {name: f'echo "{name}: not available on a virtual phone" >&2; exit 1' for name in _REFUSED}
    python = f"PYTHONPATH={shlex.quote(str(Path(__file__).parents[2]))} exec {shlex.quote(sys.executable)} -P"
    commands |= {name: f'{python} -m workers.virtual.apps {name} "$@"' for name in ("pm", "am")}
    if profile.android >= 10:
        perf = shlex.quote(shutil.which(os.environ.get("PERF", "perf")) or "")
        convert = f"{python} -m workers.virtual.simpleperf {perf}"
        commands["simpleperf"] = _SIMPLEPERF.format(perf=perf, convert=convert) if perf != "''" else _NO_PERF
    if profile.android <= 10:
        commands["tar"] = _TAR_THAT_CHOWNS
    elif profile.android <= 13:
        commands["grep"] = _GREP_TO_FIRST_NUL
    if profile.storage_bytes is not None:
        commands["df"] = _SMALL_DF.format(total=profile.storage_bytes // 1024)
    applets, rusage = (
        shlex.join([sys.executable, "-IS", str(Path(__file__).with_name(name))]) for name in ("applets.py", "rusage.py")
    )
    commands["toybox"] = _TOYBOX.format(rusage=_GNU_RUSAGE if sys.platform == "linux" and GNU_TIME.exists() else rusage)
    if sys.platform != "linux":
        commands |= {name: f'exec {applets} {name} "$@"' for name in ("stat", "sha256sum")}
    else:
        commands["sha256sum"] = _QUICK_HASH.format(applets=applets)
    return commands
