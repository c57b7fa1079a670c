"""Keeps the names of functions that a build stripped from its output, for profiles."""

import os
from collections.abc import Callable
from pathlib import Path

from workers.artifacts.symbols import is_stripped, stem_of, symbols_of_a_copy
from workers.protocol import File, Tree


def with_symbols(tree: Tree, out: Path, scratch: Path, store: Callable[[Path], str]) -> Tree:
    """Adds a table for each stripped file in `out` whose unstripped copy the build left under `scratch`."""
    stripped = [file.path for file in tree.files if is_stripped(out / file.path)]
    copies: dict[str, list[Path]] = {stem_of(path): [] for path in stripped}
    for folder, _, names in os.walk(scratch) if stripped else ():
        for name in names:
            if stem_of(name) in copies and (path := Path(folder, name)).is_file():
                copies[stem_of(name)].append(path)
    tables = []
    for name in stripped:
        if table := symbols_of_a_copy(out / name, copies[stem_of(name)]):
            size = (written := scratch / "symbols").write_bytes(table.dumps())
            tables.append(File(path=name, sha256=store(written), size=size))
    return tree.model_copy(update={"symbols": tables})
