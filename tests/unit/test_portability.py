"""What works on the Python that runs the tests, but not on every one that is supported."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python 3.11.2 matches `(?:...)*+` wrongly. `(?>(?:...)*)` means the same, and works."""
    texts = [
        (f"{path.relative_to(ROOT)}:{node.lineno}", node.value)
        for package in ("orchestrator", "workers")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    assert texts
    assert [where for where, text in texts if POSSESSIVE_GROUP.search(text)] == []
