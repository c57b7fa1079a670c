"""The `phonerack` command with its guards against doubled work taken out, to show that the fault test can fail."""

from contextlib import contextmanager
from types import SimpleNamespace

from orchestrator.cli import main
from orchestrator.scheduling import attempts
from workers.agent import worker
from workers.measure import job


@contextmanager
def no_lock(*_):
    yield SimpleNamespace(boot_id=None, verify=lambda: None)


def run_every_task(self, attempt, via):
    return worker.run_attempt(self._host, attempt, via)


def replace(owner, name, value):
    assert hasattr(owner, name), f"{name} is no longer where a guard is"
    setattr(owner, name, value)


if __name__ == "__main__":
    replace(attempts, "_is_open_to", lambda attempt, bid: attempt.worker == bid.worker and not attempt.ended_at)
    replace(worker.WorkerAgent, "_run_attempt", run_every_task)
    replace(job, "locked", no_lock)
    main()
