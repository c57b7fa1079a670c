"""Real PostgreSQL and Redis on loopback, which can be killed and started again."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import redis

from tests.support.ports import free_port
from workers.common.deadline import Deadline
from workers.common.process import Service

PASSWORD = "a-password-for-tests"


def postgres_folder():
    """Debian keeps the server's programs off PATH."""
    found = shutil.which("initdb") or max(map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)
    return found and Path(found).parent


class Server:
    def __init__(self, folder):
        self.folder, self.port, self._process = folder, free_port(), None

    def start(self):
        self._process = Service(type(self).__name__, self._command(), self.folder / "log", grace_s=0)
        self._process.wait_until(self._answers)

    def stop(self):
        self._process.__exit__()

    def restart(self):
        self.stop()
        self.start()


class Redis(Server):
    @property
    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}"

    def client(self):
        return redis.Redis.from_url(self.url, socket_timeout=5, retry=None)

    def _command(self):
        return [
            "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(self.port),
            "--save",
            "",
            "--requirepass",
            PASSWORD,
        ]

    def _answers(self):
        with suppress(redis.RedisError), self.client() as client:
            return client.ping()


class Postgres(Server):
    def __init__(self, folder, durable):
        super().__init__(folder)
        self._durable, self._as_user = durable, []
        (folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            os.chown(folder, user.pw_uid, user.pw_gid)
            self._as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        flags = [
            "-D",
            "data",
            "-U",
            "phonerack",
            "-A",
            "scram-sha-256",
            "--pwfile",
            "password",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]
        command = [*self._as_user, postgres_folder() / "initdb", *flags]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)

    def url(self, name="postgres"):
        return f"postgresql://phonerack:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return self.url(name)

    def stop(self):
        """As a crash does: with no checkpoint, and no word to its clients."""
        with suppress(ProcessLookupError):
            os.kill(self._process.pid, signal.SIGQUIT)
        self._process.wait(Deadline(30, "stopping PostgreSQL"))
        super().stop()

    def _command(self):
        settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", "fsync": self._durable}
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return [*self._as_user, str(postgres_folder() / "postgres"), "-D", "data", "-p", str(self.port), *flags]

    def _answers(self):
        with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=5):
            return True


@contextmanager
def running(kind, *arguments):
    # Not under pytest's folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="phonerack-server-") as folder:
        server = kind(Path(folder), *arguments)
        server.start()
        try:
            yield server
        finally:
            server.stop()
