"""Pipelines, whose result follows from their jobs, and the states that a job may go through."""

from dataclasses import dataclass, field

UNFINISHED = ("pending", "running")
# For each state that a call can ask for: the event, and the states that it may start from.
_STEPS = {
    "pending": ("enqueue", ("created",)),
    "running": ("run", ("created", "pending")),
    "success": ("success", ("created", *UNFINISHED)),
    "failed": ("drop", ("created", *UNFINISHED)),
    "canceled": ("cancel", ("created", *UNFINISHED)),
    "skipped": ("skip", ("created", "pending")),
}


class Refusal(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


@dataclass
class Pipeline:
    """`tested` is the merge request's head, and differs from `sha` for a merged result. `jobs` are by name."""

    id: int
    project_id: int
    sha: str
    tested: str
    ref: str
    source: str
    created: float
    without_jobs: str = "created"
    jobs: dict = field(default_factory=dict)

    @property
    def status(self):
        states = {"skipped" if job["allow_failure"] else job["status"] for job in self.jobs.values()}
        if not states:
            return self.without_jobs
        for result, only in (
            ("skipped", {"skipped"}),
            ("success", {"success", "skipped"}),
            ("canceled", {"canceled", "success", "skipped"}),
            ("pending", {"pending", "skipped"}),
        ):
            if states <= only:
                return result
        return "running" if states & set(UNFINISHED) else "failed"

    def set_jobs(self, **states):
        """CI's own jobs. A manual one is optional."""
        for name, state in states.items():
            self.jobs[name] = {"name": name, "status": state, "description": None, "allow_failure": state == "manual"}

    def add_status(self, name, state, description):
        """An unfinished job of that name is updated, and a finished one is replaced."""
        before = self.jobs.get(name, {}).get("status")
        before, (event, starts) = before if before in UNFINISHED else "created", _STEPS[state]
        if before not in starts:
            raise Refusal(400, f"Cannot transition status via :{event} from :{before}")
        self.jobs[name] = {"name": name, "status": state, "description": description, "allow_failure": False}
        return self.jobs[name]
