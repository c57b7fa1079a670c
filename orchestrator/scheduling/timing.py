"""The coordinator's timeouts, intervals and retry limit."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self


@dataclass(frozen=True)
class Timing:
    """The scheduler's timing settings. The defaults suit a local run, and `of_farm` gives a farm's.

    An `unattended` coordinator (a farm) repairs idle phones, and waits for phones that have only just gone.
    """

    unattended: bool = False
    heartbeat: timedelta = timedelta(seconds=0.3)
    # The scheduler's least pause. A farm's is longer, so that under load each pass handles a large batch.
    between_passes: timedelta = timedelta(seconds=0.01)
    lease: timedelta = timedelta(seconds=90)
    resend: timedelta = timedelta(seconds=5)
    retry_pause: timedelta = timedelta(seconds=2)
    absence: timedelta = timedelta(seconds=60)
    longest_wait: timedelta = timedelta(hours=24)
    # Work that has waited for `patience` goes first. Such a job is not preempted for the length of `turn`.
    patience: timedelta = timedelta(minutes=30)
    turn: timedelta = timedelta(minutes=10)
    first_quarantine: timedelta = timedelta(minutes=5)
    longest_quarantine: timedelta = timedelta(hours=6)
    most_attempts: int = 3
    longest_lease: timedelta = timedelta(hours=8)  # of a phone to a user

    @classmethod
    def of_farm(cls, lease: timedelta, absence: timedelta, first_quarantine: timedelta) -> Self:
        heartbeat = min(timedelta(seconds=2), lease / 10)
        return cls(
            unattended=True,
            heartbeat=heartbeat,
            between_passes=timedelta(seconds=0.1),
            lease=lease,
            resend=2 * heartbeat,
            absence=absence,
            first_quarantine=first_quarantine,
            longest_quarantine=max(first_quarantine, cls.longest_quarantine),
            most_attempts=5,
        )

    @property
    def silence(self) -> timedelta:
        """The time after which a silent worker gets no new work, and an unready phone gets a repair."""
        return self.lease / 3
