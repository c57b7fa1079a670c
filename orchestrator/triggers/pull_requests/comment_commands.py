"""What maintainers ask for in comments: `/phonerack approve COMMIT` and `/phonerack rerun`."""

import re
from dataclasses import dataclass, field
from functools import cache

from orchestrator.forges.interface import Forge, Unauthorised

# Only as a comment's first line, so that quoting one gives no order. Only a whole hash, because a fork can make
# a commit that starts like the one that was read.
_COMMAND = re.compile(r"[`\s]*/phonerack[ \t]+(?:approve[ \t]+`?([0-9a-f]{40,64})|rerun)[` \t]*(?:[\r\n]|$)", re.I)


@dataclass
class CommentCommands:
    last_comment: int
    approvals: dict[str, str] = field(default_factory=dict)  # who gave each commit's
    rerun: bool = False
    problem: str | None = None  # why the comments after `last_comment` have to wait


def read_commands(forge: Forge, number: int, after: int) -> CommentCommands:
    """Those of the comments after the one with that id."""
    commands, is_maintainer = CommentCommands(after), cache(forge.is_maintainer)
    for comment in forge.comments(number):
        found = _COMMAND.match(comment.text) if comment.id > after else None
        try:
            if found and is_maintainer(comment.author):
                if found[1]:
                    commands.approvals[found[1].lower()] = comment.author
                else:
                    commands.rerun = True
        except Unauthorised as error:  # anyone can write a command, and that must not stop the testing
            commands.problem = f"cannot tell who is a maintainer: {error}"
            break
        commands.last_comment = max(commands.last_comment, comment.id)
    return commands
