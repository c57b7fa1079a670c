"""A farm of real processes on loopback: PostgreSQL, Redis, `serve`, and workers that each have an adb server."""

import itertools
import json
import os
import signal
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from tests.support import servers
from tests.support.adbd import give_adb_a_key
from tests.support.ports import free_port
from tests.support.projects import COMMAND
from workers.client.http import Client
from workers.common.process import Service, environment_without_secrets
from workers.device.adb_server import NO_DISCOVERY, AdbServer

ROOT = Path(__file__).parents[2]
ADMIN_TOKEN, WORKER_TOKEN = "an-admin-token-for-the-tests", "a-worker-token-for-the-tests"


class Program:
    """One of Phonerack's services. Each start has a log of its own."""

    def __init__(self, folder, argv, env):
        self.folder, self._argv, self._starts = folder, argv, itertools.count()
        own = {"PHONERACK_HOME": str(folder / "home"), "PYTHONPATH": str(ROOT)}
        self.env, self.process = environment_without_secrets() | NO_DISCOVERY | own | env, None

    def start(self):
        self._log = self.folder / f"{next(self._starts):03}.log"
        self.process = Service(self.folder.name, self._argv, self._log, self.env, grace_s=0)

    def wait_until_ready(self):
        self.process.wait_until(lambda: b' ready"' in self._log.read_bytes(), 120)

    def send(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        """Only the program itself: what it started must end by its own means."""
        if self.process:
            with suppress(ProcessLookupError):
                self.send(signal.SIGKILL)
            self.process.__exit__()
        self.process = None

    def log(self):
        lines = [line for path in sorted(self.folder.glob("*.log")) for line in path.read_text().split("\n")[:-1]]
        return [json.loads(line) for line in lines]


class Farm:
    def __init__(self, stack, folder, database_url, flags, command, more):
        self._stack, self._folder, self._command = stack, folder, command
        self.redis = stack.enter_context(servers.running(servers.Redis))
        self.database_url, port = database_url, free_port()
        self.url, self.workers, self.adbs = f"http://127.0.0.1:{port}", {}, {}
        env = {
            "PHONERACK_DATABASE_URL": database_url,
            "PHONERACK_ADMIN_TOKEN": ADMIN_TOKEN,
            "PHONERACK_WORKER_TOKEN": WORKER_TOKEN,
        }
        self.coordinator = self._start("coordinator", [*command, "serve", "--port", str(port), *flags], env | more)
        self.client = stack.enter_context(Client(self.url, ADMIN_TOKEN, patience_s=120))

    def _start(self, name, argv, env):
        program = Program(self._folder / name, argv, {"PHONERACK_BROKER_URL": self.redis.url} | env)
        self._stack.callback(program.kill)
        program.start()
        return program

    def new_token(self, name, role):
        return json.loads(self.client.call("POST", "/tokens", json.dumps({"name": name, "role": role}).encode()))[
            "token"
        ]

    def adb(self, name):
        if name not in self.adbs:
            give_adb_a_key(self._folder / f"adb-{name}")
            server = AdbServer(free_port()).running(self._folder / f"adb-{name}/log", private=True)
            self.adbs[name] = self._stack.enter_context(server)
        return self.adbs[name]

    def add_worker(self, name, *flags, command=None, **env):
        env = {"PHONERACK_URL": self.url, "PHONERACK_TOKEN": WORKER_TOKEN} | env
        env = {"PHONERACK_TRUST_BUILDS": "1"} | env  # all of a test's processes are one user's
        env |= {"ANDROID_ADB_SERVER_PORT": str(self.adb(name).port)}
        self.workers[name] = self._start(name, [*(command or self._command), "worker", "--name", name, *flags], env)
        return self.workers[name]

    def wait_until_ready(self):
        for program in (self.coordinator, *self.workers.values()):
            program.wait_until_ready()

    def get(self, path):
        return json.loads(self.client.call("GET", path))

    def open(self, path, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.get(self.url + path, headers=headers, trust_env=False, timeout=30)


@contextmanager
def running_farm(folder, database_url, *flags, command=COMMAND, **env):
    with ExitStack() as stack:
        yield Farm(stack, folder, database_url, flags, command, env)
