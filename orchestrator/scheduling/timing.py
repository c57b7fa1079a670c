"""How long the coordinator waits for things."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Timing:
    heartbeat: timedelta = timedelta(seconds=0.3)
    lease: timedelta = timedelta(seconds=90)
    resend: timedelta = timedelta(seconds=5)
    # Longer than a worker's survey interval, so that a retry knows whether the phone is still there.
    retry_pause: timedelta = timedelta(seconds=6)
    absence: timedelta = timedelta(seconds=60)
    most_attempts: int = 3
