"""Samples the call stacks of a launch, with `simpleperf record`."""

from contextlib import ExitStack

from workers.common.text import decode, last_lines
from workers.device import simpleperf
from workers.device.adb_device import OUTPUT_LIMIT, AdbDevice, OutputFlood
from workers.device.launch_spec import SCRATCH, LaunchSpec
from workers.device.launching import as_user
from workers.instruments.interface import Collected, Instrument, Launch, Outcome, Subject

SIMPLEPERF, TRACE = "simpleperf", "simpleperf.trace"
# cpu-clock needs no hardware counter, and counts time. Only a phone with root lets the kernel be sampled.
_RECORD = "record -e cpu-clock:u --call-graph fp"
_SAMPLES_PER_THREAD, _LOWEST_HZ, _HIGHEST_HZ = 5000, 20, 4000
_CONVERSION_S = 300


class Simpleperf(Instrument):
    """Keeps each launch's samples as a file in simpleperf's protobuf format."""

    disturbs_timing = True

    def __init__(self, phone: AdbDevice, cleanup: ExitStack) -> None:
        super().__init__(phone, cleanup)
        self._refusals: dict[str | None, str | None] = {}

    def check(self, subject: Subject) -> str | None:
        return self.refusal(subject.options.run_as)

    def refusal(self, run_as: str | None = None, folder: str = SCRATCH) -> str | None:
        """Tries a recording, once for each user. The shell's comes first, since an app cannot change the settings."""
        if not self._refusals:
            self.cleanup.enter_context(simpleperf.restoring_settings(self.phone))
            self.phone.ask(f"mkdir -p {folder}", "making a folder")
            self._refusals[None] = self._try(folder, None)
        if run_as and run_as not in self._refusals:
            self._refusals[run_as] = self._refusals[None] or self._try(".", run_as)
        return self._refusals[run_as]

    def _try(self, folder: str, run_as: str | None) -> str | None:
        file = f"{folder}/phonerack-trial.data"
        why = simpleperf.refusal(self.phone, f"{_RECORD} -o {file}", run_as)
        self.phone.ask(as_user(run_as, f"rm -f {file}"), "removing a trial recording")
        return why

    def wrap(self, launch: Launch) -> LaunchSpec:
        wanted_hz = round(_SAMPLES_PER_THREAD / max(launch.usual_s or 1, 1))
        # An odd rate does not keep step with a timer.
        hz = (min(max(wanted_hz, _LOWEST_HZ), _HIGHEST_HZ) - 1) | 1
        arguments = f"{_RECORD} -f {hz} -o {launch.spec.scratch}/perf.data"
        return launch.spec.wrapped(simpleperf.wrapper(SIMPLEPERF, arguments, launch.subject.app))

    def collect(self, launch: Launch, outcome: Outcome) -> Collected:
        # Where it can, simpleperf drops samples with short stacks to smooth its charts. That would drop their time.
        script = (
            f"cd {launch.spec.scratch} && keep= && case $(simpleperf report-sample --help 2>&1) in"
            " *--remove-gaps*) keep='--remove-gaps 0';; esac &&"
            " simpleperf report-sample --protobuf --show-callchain $keep -i perf.data -o trace >&2 && cat trace"
        )
        deadline = self.phone.deadline(_CONVERSION_S, "reading a profile")
        try:
            result = self.phone.shell(as_user(launch.spec.run_as, script), deadline.check)
        except OutputFlood:
            return Collected(problem=f"a launch's samples took more than {OUTPUT_LIMIT >> 20} MiB")
        if result.exit_code:
            return Collected(
                problem=f"simpleperf could not read its recording: {last_lines(decode(bytes(result.stderr)), 1)}"
            )
        return Collected(files={TRACE: bytes(result.stdout)})
