"""Reads maintainers' commands from pull-request comments: `/phonerack approve COMMIT` and `/phonerack rerun`."""

import re
from dataclasses import dataclass, field
from functools import cache

from orchestrator.forges.interface import Forge, RightsUnknown, Unauthorised

# A command must be the comment's first line, so that quoting one does nothing. The hash must be complete, because
# a fork can craft a commit with the same prefix as the one that the maintainer read.
_COMMAND = re.compile(r"[`\s]*/phonerack[ \t]+(?:approve[ \t]+`?([0-9a-f]{40,64})|rerun)[` \t]*(?:[\r\n]|$)", re.I)


@dataclass
class CommentCommands:
    """The commands found in a pull request's new comments, and the id of the last comment read."""

    last_comment: int
    approvals: dict[str, str] = field(default_factory=dict)  # commit -> the maintainer who approved it
    rerun: bool = False
    problem: str | None = None  # why the comments after `last_comment` have to wait


def read_commands(forge: Forge, number: int, after: int) -> CommentCommands:
    """Reads maintainers' commands from the comments whose id is greater than `after`."""
    commands, is_maintainer = CommentCommands(after), cache(forge.is_maintainer)
    for comment in forge.comments(number):
        found = _COMMAND.match(comment.text) if comment.id > after else None
        try:
            if found and is_maintainer(comment.author):
                if found[1]:
                    commands.approvals[found[1].lower()] = comment.author.name
                else:
                    commands.rerun = True
        except RightsUnknown as error:
            commands.problem = f"a command was ignored: {error}"
        except Unauthorised as error:  # anyone can write a command, and that must not stop the testing
            commands.problem = f"cannot tell who is a maintainer: {error}"
            break
        commands.last_comment = max(commands.last_comment, comment.id)
    return commands
