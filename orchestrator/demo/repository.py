"""Makes the demo's git repository: one commit with faults, among harmless ones."""

import hashlib
import os
import random
import shutil
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

from workers.build.git import Repository, fixed_identity

BASE, HEAD = "v1", "v2"
SOURCE = "tinylm.c"
# Each fault is a pair: the correct code, and what the faulty commit replaces it with.
FAULTS = {
    "speed": (
        "        attention[past] = dot(keys[at], keys[past], WIDTH);\n",
        "        normalise(past); /* in case the cache has drifted */\n"
        "        attention[past] = dot(keys[at], keys[past], WIDTH);\n",
    ),
    "output": ("votes[text[past + 1] % VOCABULARY]", "votes[text[past + 1 - past / 90 % 2] % VOCABULARY]"),
    "offload": ("return node != embed;", "return node != embed && node != normalise && node != softmax;"),
}

_EXPLAINED_BEFORE = {
    "embed": "The window of characters that ends here.",
    "project": "This position's key.",
    "normalise": "So that a dot product is a cosine.",
    "score": "How much each earlier position is like this one.",
    "softmax": "Sharp, so that the best match nearly decides alone.",
}
_EXPLAINED_AFTER = {
    "mix": "Each position votes for the character that followed it.",
    "pick": "Greedy, so that the output is always the same.",
    "apply_delegate": "Prints what LiteRT would.",
}
_PROJECT = Path(__file__).with_name("project")
_WEIGHTS = 128 * 16 + 128 * 256  # the two arrays of `model` in the C source
# Ignore the user's git settings, so that the commit hashes are the same everywhere.
_GIT = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | fixed_identity(
    "Phonerack demo", "demo@localhost", "2026-01-01T00:00:00Z"
)


def make_repository(folder: Path, edits: Iterable[tuple[str, str]], with_history: bool = False) -> None:
    shutil.copytree(_PROJECT, folder, copy_function=shutil.copyfile)
    folder.chmod(0o755)
    weights = random.Random(1)
    (folder / "tiny.bin").write_bytes(struct.pack(f"<{_WEIGHTS}f", *(weights.random() - 0.5 for _ in range(_WEIGHTS))))
    repository = Repository(folder)

    def commit(message: str, *changes: tuple[str, str]) -> None:
        code = (folder / SOURCE).read_text()
        for before, after in changes:
            assert before in code
            code = code.replace(before, after)
        (folder / SOURCE).write_text(code)
        repository.git("add", "--all", env=_GIT)
        repository.git("commit", "--quiet", "-m", message, env=_GIT)

    def explain(functions: dict[str, str]) -> None:
        for name, comment in functions.items() if with_history else ():
            commit(f"Explain {name}", (f"static void {name}(", f"/* {comment} */\nstatic void {name}("))

    repository.git("init", "--quiet", "--template=", "--initial-branch=main", env=_GIT)
    commit("Add a tiny attention model")
    explain(_EXPLAINED_BEFORE)
    repository.git("tag", BASE, env=_GIT)
    commit("Rework the attention cache", *edits)
    repository.git("tag", HEAD, env=_GIT)
    explain(_EXPLAINED_AFTER)


def other_commits(folder: Path) -> list[tuple[str, str]]:
    """The demo's harmless commits as (commit, parent), oldest first. The root commit is paired with itself."""
    repository, most = Repository(folder), 2 + len(_EXPLAINED_BEFORE) + len(_EXPLAINED_AFTER)
    commits = repository.git("rev-list", "--first-parent", "--reverse", "main").split()[:most]
    faulty = repository.commit_of(HEAD)
    return [pair for pair in zip(commits, [commits[0], *commits], strict=False) if pair[0] != faulty]


def demo_repository(parent: Path) -> Path:
    """Returns the demo's repository. It is created once for each version of the demo, so a user's edits are kept."""
    inputs = b"".join(path.read_bytes() for path in [Path(__file__), *sorted(_PROJECT.iterdir())])
    folder = parent / f"tinylm-{hashlib.sha256(inputs).hexdigest()[:6]}"
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, prefix=".new-") as scratch:
            make_repository(Path(scratch, "new"), FAULTS.values(), with_history=True)
            try:
                Path(scratch, "new").rename(folder)
            except OSError:
                if not folder.exists():  # else another demo got there first
                    raise
    return folder
