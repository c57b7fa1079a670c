"""Looks up the functions of a build's programs and libraries, in the host's copies of its files."""

from collections.abc import Callable
from pathlib import Path

from workers.artifacts.symbols import SymbolTable, read_symbols, stem_of, symbols_of_a_copy
from workers.profiles.functions import Function, library_of, without_clone
from workers.protocol import File, Tree


class BuildSymbols:
    """The symbols of one side's build. `fetch` gives the path of a blob."""

    def __init__(self, tree: Tree, fetch: Callable[[str], Path]) -> None:
        self._tree = tree
        self._fetch = fetch
        self._copies: dict[str, SymbolTable | None] = {}
        self._names: dict[str, set[str] | None] = {}
        self._ran: dict[str, File] = {}

    def unstripped(self, path: str) -> SymbolTable | None:
        """The table of the stripped file at this path on the phone, if the build has an unstripped copy."""
        own = [file for file in self._tree.files if path.endswith(f"/{file.path}")]
        if not own or path.startswith(("/system/", "/apex/", "/vendor/")):
            return None
        file = self._ran[library_of(path)] = max(own, key=lambda one: len(one.path))
        return self._copy_of(file)

    def _copy_of(self, file: File) -> SymbolTable | None:
        if file.path not in self._copies:
            kept = next((table for table in self._tree.symbols if table.path == file.path), None)
            alike = (one for one in self._tree.files if one is not file and stem_of(one.path) == stem_of(file.path))
            self._copies[file.path] = (
                SymbolTable.loads(self._fetch(kept.sha256).read_bytes())
                if kept
                else symbols_of_a_copy(self._fetch(file.sha256), (self._fetch(one.sha256) for one in alike))
            )
        return self._copies[file.path]

    def has(self, function: Function) -> bool | None:
        """Whether the build has this function. None if its library is not the build's, or has no symbols."""
        library = function.library
        if library not in self._names:
            named = (file for file in self._tree.files if library_of(file.path) == library)
            file = self._ran.get(library) or next(named, None)
            table = file and (read_symbols(self._fetch(file.sha256)) or self._copy_of(file))
            self._names[library] = {without_clone(name) for _, _, name in table.functions} if table else None
        names = self._names[library]
        return None if names is None else function.symbol in names
