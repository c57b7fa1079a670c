"""Provides a local farm's Celery broker: the configured one, a private Redis, or else a SQLite file."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.config.settings import Settings
from workers.common.process import Service, environment_without_secrets


@contextmanager
def local_broker(settings: Settings) -> Iterator[str]:
    """Yields the broker's URL, and starts a temporary broker if none is configured."""
    if settings.broker_url:
        yield settings.broker_url
        return
    # Only this user can enter the folder.
    # It is under /tmp because a socket's path holds about 100 bytes, and a broker URL takes no spaces.
    with tempfile.TemporaryDirectory(prefix="phonerack-", dir="/tmp") as folder:
        program = shutil.which("redis-server")
        if not program:
            yield f"sqla+sqlite:///{folder}/broker.db"
            return
        socket = Path(folder, "redis.sock")
        argv = [program, "--port", "0", "--unixsocket", str(socket), "--unixsocketperm", "600"]
        argv += ["--save", "", "--dir", folder]
        with Service("redis-server", argv, settings.logs / "redis.log", environment_without_secrets(), 0) as redis:
            redis.wait_until(socket.exists)
            yield f"redis+socket://{socket}"
