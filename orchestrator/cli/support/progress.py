"""Shows a run's progress on stderr: a live table on a terminal, or else a line for each change of status."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from orchestrator.api_models.runs import Progress
from orchestrator.cli.support.output import tell
from orchestrator.reports.terminal_tables import status_text, table

# CI services end a job that stays silent for long.
_QUIET_S = 30
_WAIT_WORTH_TELLING_S = 3


@contextmanager
def showing_progress(quiet: bool = False) -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    if not console.is_terminal or console.is_dumb_terminal:
        yield _Lines(_QUIET_S if quiet else 0).show
        return
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def show(progress: Progress) -> None:
            # What is running must stay in view when there are more steps than lines.
            steps = progress.steps
            if len(steps) >= console.height:
                steps = sorted(steps, key=lambda step: step.status != "running")
            rows = [(status_text(step.status), step.name, step.detail) for step in steps]
            failure = [Text(_failing(progress), style="bold red")] if progress.failure else []
            live.update(Group(*failure, table(("", "", ""), rows)), refresh=True)

        yield show


def _failing(progress: Progress) -> str:
    return f"Failed, and still measuring the rest: {progress.failure}"


class _Lines:
    """Prints progress as plain lines, for logs. It prints nothing for the first `silent_s` seconds."""

    def __init__(self, silent_s: float) -> None:
        self._silent_until = time.monotonic() + silent_s
        self._told: dict[tuple[str, int], tuple[str, float]] = {}
        self._told_failure = False

    def show(self, progress: Progress) -> None:
        if time.monotonic() < self._silent_until:
            return
        if progress.failure and not self._told_failure:
            tell(_failing(progress))
            self._told_failure = True
        named = Counter[str]()  # builds for different targets share a name
        for step in progress.steps:
            named[step.name] += 1
            key = step.name, named[step.name]
            status, told_at = self._told.get(key, ("", 0.0))
            # Report a queued job only after it has waited a few seconds.
            if step.status == "queued" and status != "queued":
                self._told[key] = step.status, time.monotonic() - _QUIET_S + _WAIT_WORTH_TELLING_S
                continue
            overdue = step.status in ("running", "queued") and step.detail and time.monotonic() - told_at > _QUIET_S
            if step.status != "waiting" and (step.status != status or overdue):
                detail = f"queued: {step.detail}" if step.status == "queued" else step.detail
                tell(f"{step.name}: {detail if status == step.status else step.status}")
                self._told[key] = step.status, time.monotonic()
