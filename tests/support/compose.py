"""Reads docker-compose.yml through Compose, and runs its services as plain processes on loopback."""

import json
import os
import pwd
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.ports import free_port
from tests.support.servers import postgres_folder
from workers.common.deadline import Deadline
from workers.common.process import Service
from workers.device.adb_server import NO_DISCOVERY

ROOT = Path(__file__).parents[2]


def compose_config(variables):
    """Neither the developer's .env nor their override file is read."""
    files = ["--file", ROOT / "docker-compose.yml", "--env-file", os.devnull]
    env = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ} | variables
    command = ["docker-compose", *files, "config", "--format", "json"]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)


def services_of(variables):
    done = compose_config(variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


class PlainFarm:
    """Only host names, ports and the paths of volumes differ from the file."""

    def __init__(self, services, folder):
        self._services, self._folder, self._processes = services, folder, {}
        self._ports = {port: str(free_port()) for port in ("5432", "6379", "8470")}
        folder.chmod(0o755)

    def local(self, text, name):
        text = re.sub(rf"\b({'|'.join(self._services)})(?=:\d)|\b0\.0\.0\.0\b", "127.0.0.1", text)
        text = re.sub(rf"(?:^|(?<=:))({'|'.join(self._ports)})(?=/|$)", lambda port: self._ports[port[1]], text)
        for volume in self._services[name].get("volumes", []):
            if text == volume["target"]:
                return str(self._folder / volume["source"])
        return text

    def _environment(self, name):
        path = os.pathsep.join([str(Path(sys.executable).parent), str(postgres_folder()), os.environ["PATH"]])
        given = {key: self.local(value, name) for key, value in self._services[name]["environment"].items()}
        image = {"PATH": path, "HOME": str(self._folder / name)}
        if name == "postgres":
            image |= {"PGDATA": self.local("/var/lib/postgresql/data", name), "PGPORT": self._ports["5432"]}
        if name == "worker":
            image |= NO_DISCOVERY | {"ANDROID_ADB_SERVER_PORT": os.environ["ANDROID_ADB_SERVER_PORT"]}
            image |= {"PHONERACK_TRUST_BUILDS": "1"}  # no container keeps it from the coordinator's volume
        return image | given

    def _set_up_postgres(self, env):
        """What the image's entry point does. Returns the image's command."""
        data, password, as_user = Path(env["PGDATA"]), self._folder / "password", []
        data.mkdir()
        password.write_text(env["POSTGRES_PASSWORD"])
        if os.geteuid() == 0:  # it refuses to run as root
            user = pwd.getpwnam("nobody")
            for path in (data, password):
                os.chown(path, user.pw_uid, user.pw_gid)
            as_user = ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"]
        options = {"env": env, "cwd": data, "check": True, "capture_output": True, "text": True, "timeout": 120}
        flags = ["-U", env["POSTGRES_USER"], "--pwfile", password, "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
        subprocess.run([*as_user, "initdb", *flags], **options)
        creating = f"create database {env['POSTGRES_DB']}"
        subprocess.run([*as_user, "postgres", "--single", "-F", "postgres"], input=creating, **options)
        return [*as_user, "postgres", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]

    def start(self, name):
        env = self._environment(name)
        if name == "postgres":
            command = self._set_up_postgres(env)
        else:
            command = [self.local(word, name) for word in self._services[name]["command"]]
        self._processes[name] = process = Service(name, command, self._folder / name / "log", env)
        return process

    def check(self, name):
        """The exit status of its health check."""
        kind, *words = self._services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        command = [self.local(word, name) for word in words]
        return subprocess.run(command, env=self._environment(name), capture_output=True, timeout=60).returncode

    def stop(self, name):
        os.kill(self._processes[name].pid, signal.SIGTERM)
        return self._processes[name].wait(Deadline(60, f"stopping {name}"))

    def log(self, name):
        return (self._folder / name / "log").read_text()
