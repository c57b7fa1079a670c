"""Clocks that a test sets. Run as a module, it is a hurried `phonerack` on the time that is written in a file."""

import os
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from orchestrator.cli import main
from orchestrator.hosting import serve
from orchestrator.projects.context import FarmContext
from orchestrator.scheduling import coordinator
from orchestrator.scheduling.clock import Clock
from workers.common.blobs import write_atomically


class StillClock(Clock):
    """It moves only when it is told to, or slept on."""

    def __init__(self):
        self.time = datetime.now(UTC).replace(microsecond=0)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.advance(seconds=seconds)

    def advance(self, **span):
        self.time += timedelta(**span)


class SharedClock(Clock):
    """It runs on from the time that any process last set."""

    def __init__(self, path):
        self.path = path

    def set(self, moment):
        write_atomically(self.path, str(moment.timestamp() - time.time()))

    def now(self):
        return datetime.fromtimestamp(time.time() + float(self.path.read_text()), UTC)

    def sleep(self, seconds):
        self.set(self.now() + timedelta(seconds=seconds))


class HurriedContext(FarmContext):
    """It looks as soon as the clock is set or a run ends, and its workers have had their time to come back."""

    def __init__(self, farm, settings):
        super().__init__(farm, settings, SharedClock(Path(os.environ["CLOCK_FILE"])))
        farm.timing = replace(farm.timing, heartbeat=timedelta(seconds=0.5))
        farm.in_touch_since -= farm.timing.lease
        farm.wake = _followed(farm.wake, farm._to_judge.set)
        coordinator.judge_ended_runs = _followed(coordinator.judge_ended_runs, self.has_news.set)
        threading.Thread(target=self._watch_the_clock, daemon=True).start()

    def _watch_the_clock(self):
        seen = None
        while not self.stopping.wait(0.03):
            if seen != (seen := self.clock.path.read_text()):
                self.has_news.set()


def _followed(call, then):
    def both(*arguments, **more):
        call(*arguments, **more)
        then()

    return both


if __name__ == "__main__":
    serve.FarmContext = HurriedContext
    main()
