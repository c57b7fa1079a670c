"""Traces of simpleperf and of Perfetto, profiles made from them, and a program to profile."""

import struct

from tests.support import artifacts
from workers.profiles.build_symbols import BuildSymbols
from workers.profiles.flame_graph import flame_frames
from workers.profiles.function_times import FunctionTimes
from workers.protocol import Profile, ProfiledLaunch, Tree

# Three hot functions. `softmax`, the second largest, does SOFTMAX times its usual work.
HOT = r"""
#include <stdio.h>
#define WORK(name, n) __attribute__((noinline)) double name(void) \
    { static volatile double seed = 1; double s = seed; for (long i = 0; i < (n); i++) s = s * 0.999 + 1; return s; }
WORK(matvec, 4000000) WORK(softmax, SOFTMAX * 2500000) WORK(rope, 1500000)
int main(void) {
    volatile double s = 0;
    for (int round = 0; round < 10; round++) { s += matvec(); s += softmax(); s += rope(); __asm__("" ::: "memory"); }
    printf("GOPS=%f\n", 800.0 / (5.5 + 2.5 * SOFTMAX));
}
"""


def hot(softmax=1, *flags):
    return artifacts.program(HOT, "-O1", "-fno-omit-frame-pointer", f"-DSOFTMAX={softmax}", *flags)


def _varint(value):
    value, out = value % (1 << 64), bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes([*out, value])


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def simpleperf_trace(stacks, period_ns=1_000_000, lost=0):
    """Encodes what `report-sample --protobuf` writes, by the field numbers in AOSP's cmd_report_sample.proto.

    `stacks` maps a stack to its number of samples. A frame is a symbol, or a file with a symbol or an address.
    """
    files, records, clock = {}, [_field(5, _field(1, "cpu-clock:u") + _field(6, 0))], 10**13

    def entry(frame, jitter):
        path, symbol = ("/data/local/tmp/x/tool", frame) if isinstance(frame, str) else frame
        number, symbols = files.setdefault(path, (len(files), {}))
        known = -1 if isinstance(symbol, int) else symbols.setdefault(symbol, len(symbols))
        address = symbol if known < 0 else 4096 + 64 * known + jitter
        return _field(3, _field(1, address) + _field(2, number) + _field(3, known))

    for stack, count in stacks.items():
        callers = b"".join(entry(frame, 0) for frame in stack[1:])
        ends = [entry(stack[0], 4 * at) + callers + _field(4, period_ns) + _field(5, 0) for at in range(min(count, 8))]
        for at in range(count):
            records.append(_field(1, _field(1, clock := clock + period_ns) + _field(2, 4000 + at % 4) + ends[at % 8]))
    records.append(_field(2, _field(1, sum(stacks.values())) + _field(2, lost)))
    for path, (number, symbols) in files.items():
        names = b"".join(_field(kind, name) for kind in (3, 4) for name in symbols)
        records.append(_field(3, _field(1, number) + _field(2, path) + names))
    records.append(_field(4, _field(1, 4000) + _field(2, 4000) + _field(3, "tool")))
    return b"SIMPLEPERF\x01\x00" + b"".join(struct.pack("<I", len(one)) + one for one in records) + bytes(4)


def compare_traces(base, head, trees=None, fetch=None, sources=None):
    """The profile of these traces of each side."""
    times = FunctionTimes(
        {side: BuildSymbols((trees or {}).get(side, Tree(files=[])), fetch) for side in ("base", "head")}
    )
    launches = []
    for side, traces in (("base", base), ("head", head)):
        for trace in traces:
            times.add(side, times.read(side, trace))
            launches.append(ProfiledLaunch(side=side, duration_s=1, log="0" * 64))
    rows, flame = times.compare(sources or {}), flame_frames(times.mean_stacks(), times.functions)
    return Profile(against="base" if base else None, **rows._asdict(), flame=flame, launches=launches)


def profile_of(base, head, **more):
    """The profile of three launches of each side, which differ by 1%. Each side maps stacks to samples."""

    def traces(stacks):
        scaled = ({stack: round(count * scale) for stack, count in stacks.items()} for scale in (0.99, 1, 1.01))
        return list(map(simpleperf_trace, scaled)) if stacks else []

    return compare_traces(traces(base), traces(head), **more)


def verdicts(rows, *wanted):
    return [row.name for row in rows if row.verdict in wanted]


# A stand-in for Perfetto's command. Its rails and battery follow $HOME/watts, and it writes the trace when told to end.
PERFETTO = """
import os, signal, sys, time
config, target = sys.stdin.read(), sys.argv[sys.argv.index("-o") + 1]
assert 'name: "android.power"' in config and "duration_ms" in config and "--background" in sys.argv
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TraceConfig
from google.protobuf import text_format
wanted = text_format.Parse(config, TraceConfig()).data_sources[0].config.android_power_config
ended = []
signal.signal(signal.SIGTERM, lambda *_: ended.append(1))
if pid := os.fork():
    print(pid)
    sys.exit()
os.closerange(0, 3)
trace, used, last, end = Trace(), 5e9, time.clock_gettime(time.CLOCK_BOOTTIME), time.time() + 60
rails = trace.packet.add().power_rails.rail_descriptor
for index, name in enumerate(["S2M_VDD_CPUCL2", "S1M_VDD_MIF", "VSYS_PWR_VBATT"]):
    rails.add(index=index, rail_name=name)
while not ended and time.time() < end:
    watts, now = float(os.readlink(os.environ["HOME"] + "/watts")), time.clock_gettime(time.CLOCK_BOOTTIME)
    used, last, packet = used + watts * (now - last) * 1e6, now, trace.packet.add(timestamp=int(now * 1e9))
    for index, share in enumerate([0.75, 0.25, 1] if wanted.collect_power_rails else []):
        packet.power_rails.energy_data.add(index=index, timestamp_ms=int(now * 1000), energy=int(used * share))
    if wanted.battery_counters:
        packet.battery.current_ua, packet.battery.voltage_uv = int(-watts / 4 * 1e6), 4_000_000
    time.sleep(wanted.battery_poll_ms / 1000)
os.makedirs(os.path.dirname(target), exist_ok=True)
with open(target, "wb") as file:
    file.write(trace.SerializeToString())
os._exit(0)
"""
