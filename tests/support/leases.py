"""`phonerack lease` as a process of its own."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.support.adbd import BUNDLED_ADB
from tests.support.projects import COMMAND
from workers.common.process import kill_group


@contextmanager
def leasing(*arguments, **env):
    """The process has a group of its own, which is killed at the end."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "lease", *map(str, arguments)]
    with subprocess.Popen(command, text=True, env=os.environ | env, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            kill_group(process.pid)


class Holder:
    """A `lease --json` that has its phone."""

    def __init__(self, process):
        self.process = process
        line = process.stdout.readline()
        assert line, process.stderr.read()
        told = json.loads(line)
        self.phone, self.env = told["phone"], os.environ | told["environment"]

    def adb(self, *words):
        command = [BUNDLED_ADB, *map(str, words)]
        return subprocess.run(
            command, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900
        )


@contextmanager
def holding(*arguments, **env):
    with leasing("--json", *arguments, **env) as process:
        yield Holder(process)
        process.stdin.close()
        process.wait(60)
