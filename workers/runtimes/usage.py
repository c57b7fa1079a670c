"""A program's `--help`, which tells its flags better than a version number does."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    text: str

    @property
    def is_known(self) -> bool:
        return len(re.findall(r"(?<![\w-])--\w", self.text)) >= 3

    def entry(self, flag: str) -> str | None:
        """The rest of the line that lists it."""
        match = re.search(rf"(?<![\w-]){re.escape(flag)}(?![\w-])([^\n]*)", self.text)
        return match[1] if match else None

    def lists(self, flag: str) -> bool:
        return self.entry(flag) is not None

    def allows(self, flag: str) -> bool:
        """A program whose help cannot be read is taken for a recent one."""
        return self.lists(flag) or not self.is_known
