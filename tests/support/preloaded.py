"""Imports the commands once, in the process that they are forked from."""

import gc

from tests.support.commands import whole_command_line

whole_command_line()
gc.freeze()  # or a fork's first collection would copy every page
