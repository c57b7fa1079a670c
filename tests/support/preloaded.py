"""Imports the commands once, in the process that they are forked from."""

import gc

import orchestrator.hosting.local_coordinator  # noqa: F401 - a run loads these two late
import workers.device.adb_connection  # noqa: F401
from tests.support.commands import whole_command_line

whole_command_line()
gc.freeze()  # or a fork's first collection would copy every page
