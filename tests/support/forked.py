"""Runs the command in a fork of a process that has loaded its libraries, which is half of a short run's time."""

import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["tests.support.preloaded"])


def start_server():
    """Call it before a test changes the environment: every fork keeps what Python and the libraries read at start."""
    multiprocessing.forkserver.ensure_running()


def _command(arguments, cwd, env, folder):
    from orchestrator.cli import main

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["phonerack", *arguments]
    main()


def run(arguments, cwd, timeout):
    with tempfile.TemporaryDirectory() as folder:
        process = _context.Process(target=_command, args=(arguments, cwd or Path.cwd(), dict(os.environ), folder))
        process.start()
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        printed = [Path(folder, name).read_text() for name in ("stdout", "stderr")]
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)
