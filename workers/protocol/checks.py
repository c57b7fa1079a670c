"""The result of a check, with its possible statuses and codes."""

from typing import Literal

from workers.protocol.base import Message, Role
from workers.protocol.expectations import CheckName

CheckStatus = Literal["passed", "failed", "unknown", "notice", "known"]

# docs/verdicts.md explains each code.
CheckCode = Literal[
    # Whether the program ran.
    "launch_failed", "both_sides_fail", "other_side_failed", "side_unusable", "not_in_baseline", "cannot_start",
    "head_unsupported", "rebooted", "files_changed",
    # A metric against another side.
    "worse", "better", "same", "too_noisy", "too_few_pairs", "out_of_time", "zero", "not_compared", "metric_lost",
    "baseline_drifted", "too_few_items",
    # A figure against a bound in the config.
    "bound", "no_evidence", "exit_status_only",
    # Text, files and logs.
    "matches", "accepted", "differs", "similarity", "varies", "empty", "pattern", "sense", "unreadable",
    "nothing_to_compare",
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
    larger `severity` is worse. With `quotes_stdout`, `detail` may hold model output.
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
