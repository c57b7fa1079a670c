"""Keeps pruning from removing blobs while a backup or a restore is under way, in any process."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.config.settings import Settings
from workers.common.blobs import privately
from workers.common.deadline import Deadline
from workers.common.errors import UsageError
from workers.common.process import try_lock

_NAME = "blobs.lock"


class BlobsInUse(UsageError):
    """Nothing can be pruned at present."""


@contextmanager
def keeping_blobs(settings: Settings) -> Iterator[None]:
    """Waits for any pruning to end, and keeps the next from starting."""
    deadline = Deadline(1800, "waiting for pruning to end")
    with open(settings.home / _NAME, "a", opener=privately) as file:
        while not try_lock(file, shared=True):
            deadline.check()
            time.sleep(0.1)
        yield


@contextmanager
def removing_blobs(settings: Settings) -> Iterator[None]:
    with open(settings.home / _NAME, "a", opener=privately) as file:
        if not try_lock(file):
            raise BlobsInUse("a backup, a restore or another pruning is under way; prune when it has ended")
        yield
