"""Detects a program's flags from its `--help`, which is more reliable than its version number."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """A program's help text, searchable by flag."""

    text: str

    @property
    def is_known(self) -> bool:
        """Whether the text looks like real help: it has at least three long flags."""
        return len(re.findall(r"(?<![\w-])--\w", self.text)) >= 3

    def entry(self, flag: str) -> str | None:
        """The rest of the line that lists `flag`, or None if it is not listed."""
        match = re.search(rf"(?<![\w-]){re.escape(flag)}(?![\w-])([^\n]*)", self.text)
        return match[1] if match else None

    def lists(self, flag: str, *other_spellings: str) -> bool:
        return any(self.entry(one) is not None for one in (flag, *other_spellings))

    def allows(self, flag: str) -> bool:
        """Whether `flag` may be passed. A program whose help cannot be read is assumed to be recent and to take it."""
        return self.lists(flag) or not self.is_known
