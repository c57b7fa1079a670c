"""Temporary projects, and the real command run on them as a user would."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support import forked
from tests.support.adbd import give_adb_a_key

COMMAND = [sys.executable, "-P", "-m", "orchestrator"]

# A tool that is a shell script, built by copying it, so that each test can say what it prints.
CONFIG = """
builds:
  tool: {run: cp tool.sh $OUT}
suites:
  main:
    build: tool
    runtime: command
    with:
      run: sh tool.sh
      metrics: {gops: {regex: 'GOPS=([\\d.]+)', better: higher}}
measure: {launches: 2}
"""


def home():
    return Path(os.environ["PHONERACK_HOME"])


def worker_is_ready():
    """Whether a local run's worker has joined, so that its database exists."""
    log = home() / "logs/worker.log"
    return log.exists() and "worker ready" in log.read_text()


def query(sql):
    with closing(sqlite3.connect(home() / "phonerack.db")) as database:
        return database.execute(sql).fetchall()


def started_by_this_test():
    """Live processes that inherited this test's environment, but for the test's own adb server."""
    mark, found = os.environ["TEST_MARK"], []
    own = {child.pid for child in psutil.Process().children(recursive=True)} | {os.getpid()}
    for process in psutil.process_iter(["environ", "cmdline"]):
        if process.pid not in own and (process.info["environ"] or {}).get("TEST_MARK") == mark:
            found.append(process.info["cmdline"])
    return found


def phonerack(*arguments, cwd=None, command=None):
    """With a `command`, it is a program of its own from the start."""
    words = list(map(str, arguments))
    if "--virtual" in words and words[0] in ("run", "noise", "bisect", "compare"):
        with suppress(OSError):  # some tests spoil the home
            give_adb_a_key(home() / "logs")
    if command:
        done = subprocess.run([*command, *words], cwd=cwd, capture_output=True, text=True, timeout=240)
    else:
        done = forked.run(words, cwd, timeout=240)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def failed_checks(result):
    cases = [case for job in result["jobs"] for case in job["cases"]]
    return {check["name"] for case in cases for check in case["checks"] if check["status"] == "failed"}


class Project:
    def __init__(self, path):
        self.path = path
        path.mkdir(exist_ok=True)

    def git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "protocol.file.allow=always"]
        command = ["git", *identity, *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.path, text=True, stderr=subprocess.STDOUT, timeout=30).strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def commit(self, files, message="A change"):
        if not (self.path / ".git").exists():
            self.git("init", "--quiet", "--initial-branch=main")
        self.write(files)
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def phonerack(self, *arguments):
        return phonerack(*arguments, cwd=self.path)

    def run(self, *arguments, expect=0):
        done = self.phonerack("run", "--json", *arguments)
        assert done.returncode == expect, done.stderr + done.stdout[:3000]
        return json.loads(done.stdout)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*COMMAND, "run", "--json", *arguments]
        return subprocess.Popen(command, cwd=self.path, text=True, start_new_session=True, **pipes)
