"""A Phonerack runtime for `tinynn`, a made-up tool that runs a model on the CPU or a DSP, and prints:

tinynn: 7 of 9 nodes on dsp
tinynn op: conv2d on dsp took 3.1 ms
tinynn: mean 4.2 ms, 12 spills
"""

import re
from collections.abc import Iterator
from typing import Literal

from workers.runtimes import (
    NUMBER,
    Case,
    Finding,
    LoggedMetric,
    LogReader,
    Offload,
    Operator,
    Options,
    Output,
    Place,
    Reading,
    Runtime,
    Signature,
    evidence_in,
)


class TinyLog(LogReader):
    def feed(self, text: str) -> Iterator[Finding]:
        for taken, total, backend in re.findall(r"tinynn: (\d{1,9}) of (\d{1,9}) nodes on (\w{1,20})", text):
            yield Offload(backend=backend, unit="nodes", delegated=int(taken), total=int(total))
        for name, backend, took in re.findall(rf"tinynn op: (\w{{1,80}}) on (\w{{1,20}}) took ({NUMBER}) ms", text):
            yield Operator(name, backend, float(took))
        for mean, spills in re.findall(rf"tinynn: mean ({NUMBER}) ms, (\d{{1,9}}) spills", text):
            yield LoggedMetric("latency_ms", float(mean))
            yield LoggedMetric("spills", int(spills))


class TinyOptions(Options):
    device: Literal["cpu", "dsp"] = "cpu"


class TinyNN(Runtime[TinyOptions]):
    options = TinyOptions
    programs = ("tinynn",)
    log_reader = TinyLog
    backends = {"dsp": "npu"}
    informing_metrics = {"spills": "lower"}
    times_operators = True
    signatures = (Signature("dsp_firmware", r"tinynn: firmware \d{1,9} is too old", "Update the phone."),)

    def cases(self, options: TinyOptions) -> list[Case]:
        return [Case("inference", {"latency_ms": "lower"})]

    def backend(self, options: TinyOptions) -> str:
        return options.device

    def command(self, options: TinyOptions, place: Place) -> str:
        return f"{place.program(*self.programs)} --device {options.device}" + " --time-ops" * bool(place.profiled)

    def read(self, options: TinyOptions, output: Output) -> Reading:
        log = self.parse(output.stdout, output.stderr)
        return Reading({"inference": log.metrics}, **evidence_in(log))
