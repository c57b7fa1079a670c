"""Reads the functions of an ELF file, and finds the unstripped copy of a stripped one."""

import bisect
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Self

from workers.common.text import decode

_DEBUG_SUFFIXES = (".debug", ".dbg", ".sym", ".unstripped", "_unstripped", "-unstripped")
_FUNCTION = 2
_MOST_TABLE_BYTES = 256 << 20


@dataclass(frozen=True)
class SymbolTable:
    """A file's functions as (address, size, mangled name), in the order of their addresses."""

    functions: list[tuple[int, int, str]]

    @cached_property
    def _starts(self) -> list[int]:
        return [start for start, _, _ in self.functions]

    def name_at(self, address: int) -> str | None:
        if not (place := bisect.bisect_right(self._starts, address)):
            return None
        start, size, name = self.functions[place - 1]
        return name if address < start + size else None

    def dumps(self) -> bytes:
        return "".join(f"{start:x} {size:x} {name}\n" for start, size, name in self.functions).encode()

    @classmethod
    def loads(cls, data: bytes) -> Self:
        rows = (line.split(" ", 2) for line in decode(data).split("\n") if line)
        return cls([(int(start, 16), int(size, 16), name) for start, size, name in rows])


@dataclass(frozen=True)
class _Code:
    """What a stripped file and its unstripped copy have in common."""

    text: tuple[int, int]
    build_id: str | None
    has_symbols: bool


def _open(file: Any) -> Any:
    from elftools.elf.elffile import ELFFile  # slow to load

    return ELFFile(file)


def _code_of(path: Path) -> _Code | None:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"\x7fELF":
                return None
            elf = _open(file)
            text, note = elf.get_section_by_name(".text"), elf.get_section_by_name(".note.gnu.build-id")
            build_id = next(note.iter_notes())["n_desc"] if note and note["sh_type"] == "SHT_NOTE" else None
            return _Code((text["sh_addr"], text["sh_size"]), build_id, elf.get_section_by_name(".symtab") is not None)
    except Exception:  # the library's exceptions have no common base class, and a damaged file only lacks symbols
        return None


def is_stripped(path: Path) -> bool:
    return bool((code := _code_of(path)) and not code.has_symbols)


def read_symbols(path: Path) -> SymbolTable | None:
    """The functions of an unstripped ELF file. The table is unpacked here, since the library takes seconds on it."""
    if not ((code := _code_of(path)) and code.has_symbols):
        return None
    with path.open("rb") as file:
        elf = _open(file)
        table = elf.get_section_by_name(".symtab")
        layout = struct.Struct("<IBxHQQ" if elf.elfclass == 64 else "<IIIBxH")
        is_sound = table["sh_type"] == "SHT_SYMTAB" and table["sh_size"] % layout.size == 0 and elf.little_endian
        if not is_sound or table["sh_size"] + table.stringtable["sh_size"] > _MOST_TABLE_BYTES:
            return None
        data, names = table.data(), table.stringtable.data()
    functions = []
    for row in layout.iter_unpack(data[: len(data) - len(data) % layout.size]):
        at, info, section, start, size = row if elf.elfclass == 64 else (row[0], row[3], row[4], row[1], row[2])
        if info & 0xF == _FUNCTION and section and size:
            start &= ~1 if elf["e_machine"] == "EM_ARM" else -1  # that bit marks Thumb code
            functions.append((start, size, decode(names[at : names.find(b"\0", at)]).replace("\n", " ")))
    return SymbolTable(sorted(functions))


def stem_of(path: str | PurePath) -> str:
    """A file's name without the suffix that marks an unstripped copy."""
    name = PurePath(path).name
    return next((name.removesuffix(suffix) for suffix in _DEBUG_SUFFIXES if name.endswith(suffix)), name)


def symbols_of_a_copy(stripped: Path, candidates: Iterable[Path]) -> SymbolTable | None:
    """The functions of the first candidate that is this file before it was stripped."""
    ours = _code_of(stripped)
    for path in candidates if ours else ():
        assert ours
        if _code_of(path) == _Code(ours.text, ours.build_id, True):
            return read_symbols(path)
    return None
