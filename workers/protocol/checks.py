"""The result of a check, with its possible statuses and codes."""

from typing import Literal

from workers.protocol.base import Message, Role
from workers.protocol.expectations import CheckName

CheckStatus = Literal["passed", "failed", "unknown", "notice", "known"]

# `Check`'s docstring explains each code.
CheckCode = Literal[
    # Whether the program ran.
    "launch_failed", "both_sides_fail", "other_side_failed", "side_unusable", "not_in_baseline", "cannot_start",
    "head_unsupported", "rebooted", "files_changed",
    # A metric against another side.
    "worse", "better", "same", "too_noisy", "too_few_pairs", "out_of_time", "zero", "not_compared", "metric_lost",
    "baseline_drifted", "too_few_items", "margin", "names_differ", "too_many_names",
    # A figure against a bound in the config.
    "bound", "no_evidence", "exit_status_only",
    # Text, files and logs.
    "matches", "accepted", "differs", "similarity", "varies", "empty", "pattern", "sense", "unreadable",
    "nothing_to_compare",
    # Files that `artifacts` names.
    "artifact_missing", "artifact_left_out",
    # Where the work ran.
    "backend", "weights_stayed", "offload_fell", "offload_moved", "driver_ran", "driver_not_loaded",
    # The phone's state.
    "hot", "busy", "battery_saver", "unsteady_phone", "setting_refused", "counters_refused", "cores", "head_throttles",
    "no_turns", "instrument_refused",
    # A test of the pytest runtime.
    "test_passed", "test_failed", "expected_failure", "not_run",
    # A known failure.
    "now_passes",
]  # fmt: skip

# A worker does not know a run's number or its baseline's, so the coordinator fills these into a check's advice.
RUN, BASELINE_RUN = "{run}", "{baseline_run}"


class Check(Message):
    """The result of checking one requirement of a case.

    Logic reads `code`, `metric` and `side`; the texts are only for people. `side` is the other side that the check
    concerns, if there is one. The status `notice` only informs. `unknown` means that evidence is missing, which never
    passes, and `advice` then says how to resolve it. Of two checks with the same name and status, the one with the
    larger `severity` is worse. With `quotes_stdout`, `detail` may hold model output. `times_longer` is
    the multiple of its time and launches that should settle it. `margin` is half the 95% interval of the head's figure.

    The codes:

    - `launch_failed`, `other_side_failed`, `both_sides_fail`: Launches failed: the head's, another side's, or both.
    - `cannot_start`, `head_unsupported`: Preflight refused the head; the base fits this phone and the head does not.
    - `side_unusable`, `not_in_baseline`: Another side was not built or cannot run; the baseline lacks this build or
      model.
    - `rebooted`, `files_changed`: The phone rebooted during a launch; flashed files changed on the phone.
    - `worse`, `better`, `same`: The result against another side.
    - `too_noisy`, `too_few_pairs`, `out_of_time`: Why the launches gave no result.
    - `margin`: The uncertainty of the head's own perplexity.
    - `zero`, `metric_lost`, `not_compared`: The metric fell to zero; only the other side reports it; it has nothing to
      be compared with.
    - `too_few_items`: The loss on a dataset may be chance, or a text is too short for a limit on perplexity.
    - `names_differ`, `too_many_names`: Only one side prints a name of a group of metrics; names were left out.
    - `artifact_missing`, `artifact_left_out`: A side wrote nothing that a pattern of `artifacts` names; a file was past
      a limit, or unreadable.
    - `baseline_drifted`: The baseline no longer gives the figures that it was pinned with.
    - `bound`, `no_evidence`: A figure was checked against `expect`; the figure or log line is missing.
    - `exit_status_only`: The case has no metric and no other check.
    - `matches`, `differs`, `similarity`, `accepted`: The result against another side, a reference or accepted output.
    - `pattern`, `sense`: The result of a text or regex under `expect`; of the test for empty, looping or garbled text.
    - `varies`, `empty`, `unreadable`, `nothing_to_compare`: Why there is no result.
    - `backend`, `weights_stayed`: Whether the work ran where it was asked to; layers were claimed but the weights
      stayed on the CPU.
    - `offload_fell`, `offload_moved`: Less was offloaded than on the other side; the work moved to another backend.
    - `driver_ran`, `driver_not_loaded`: Whether a build's own Vulkan driver did the work.
    - `hot`, `busy`, `battery_saver`, `unsteady_phone`: The phone's state at a launch; that state leaves a missed bound
      in doubt.
    - `setting_refused`, `counters_refused`, `instrument_refused`, `cores`: The phone refused a setting, simpleperf or
      an added instrument; the cores differ from those asked for.
    - `head_throttles`: The head makes the phone throttle, and the other side does not.
    - `no_turns`: Resident programs could not take turns.
    - `test_passed`, `test_failed`, `expected_failure`, `not_run`: Its result; an `xfail` test failed; pytest stopped
      before it.
    - `now_passes`: A known failure has passed.
    """

    name: CheckName
    status: CheckStatus
    code: CheckCode
    metric: str | None = None
    side: Role | None = None
    message: str
    detail: str | None = None
    quotes_stdout: bool = False
    advice: str | None = None
    failure: str | None = None
    severity: float = 0
    times_longer: int | None = None
    margin: float | None = None
