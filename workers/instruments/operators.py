"""Has a runtime time its own operators, and reads those times."""

from dataclasses import replace

from workers.device.launch_spec import LaunchSpec, Wrapper
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Subject
from workers.logs.operators import read_operators

OPERATORS = "operators"
# Programs other than ggml's ignore these.
_GGML_TIMERS = {"GGML_VK_PERF_LOGGER": "1", "GGML_HEXAGON_PROFILE": "1"}
# A ggml that was built with GGML_OPENCL_PROFILING writes this file when it ends.
_OPENCL = Wrapper(OPERATORS, before="rm -f cl_profiling.csv", after="cat cl_profiling.csv 2>/dev/null")


class Operators(Instrument):
    """Turns on ggml's timers. A runtime that needs a flag instead adds it when `Place.profiled` is set."""

    disturbs_timing = True

    def applies(self, subject: Subject) -> bool:
        return not subject.app

    def wrap(self, launch: Launch) -> LaunchSpec:
        return replace(launch.spec, env={**_GGML_TIMERS, **launch.spec.env}).wrapped(_OPENCL)

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        result = outcome.result
        streams = result.stdout, result.stderr, result.sections[OPERATORS]
        return Collected(operators=read_operators(*streams, own=outcome.reading.operators))
