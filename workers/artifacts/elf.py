"""Reads ELF programs and libraries by segment, as the loader does, because sections may be stripped."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, cast

from workers.artifacts.bounded_reader import Artifact, Malformed, Window, WindowFile, as_text

_MACHINES = {"EM_AARCH64": "aarch64", "EM_ARM": "arm", "EM_X86_64": "x86_64", "EM_386": "x86", "EM_QDSP6": "hexagon"}
_MOST_SEGMENTS, _MOST_SECTIONS, _MOST_TAGS = 256, 5000, 2000
_EXECUTABLE = 1


@dataclass
class Elf(Artifact):
    """What was read from an ELF file: its architecture and what the dynamic linker needs to load it."""

    machine: str | None = None
    bits: int | None = None
    interpreter: str | None = None
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    search_path: list[str] = field(default_factory=list)


def read_elf(window: Window, found: Elf) -> None:
    try:
        elf = _open(window)
        found.bits, machine = elf.elfclass, elf["e_machine"]
        found.machine = _MACHINES.get(machine, str(machine).removeprefix("EM_").lower())
        for segment in _segments(elf, window):
            if segment["p_type"] == "PT_INTERP":
                path = window.read(segment["p_offset"], min(segment["p_filesz"], 1024))
                found.interpreter = as_text(path.partition(b"\0")[0])
            elif segment["p_type"] == "PT_DYNAMIC":
                _read_dynamic(segment, found)
    except Malformed:
        raise
    except Exception as error:  # the library's exceptions have no common base class
        raise Malformed(f"is damaged or truncated: {as_text(str(error).encode()) or type(error).__name__}") from error


def code_ranges(window: Window) -> list[tuple[int, int]]:
    """The offset and size of each range of machine code, in a file that `read_elf` accepts."""
    elf = _open(window)
    # A segment that is executable often holds constants too, so sections are better where they exist.
    sections = [(one["sh_offset"], one["sh_size"]) for one in elf.iter_sections("SHT_PROGBITS") if one["sh_flags"] & 4]
    loaded = (one for one in _segments(elf, window) if one["p_type"] == "PT_LOAD" and one["p_flags"] & _EXECUTABLE)
    return sections or [(one["p_offset"], one["p_filesz"]) for one in loaded]


def _open(window: Window) -> Any:
    from elftools.elf.elffile import ELFFile  # slow to load, and most files are models

    wide, little = window.read(4, 1) == b"\2", window.read(5, 1) == b"\1"
    if little:  # the library reads the section table first, and would report a truncated file as only damaged
        table_at, count_at = (40, 60) if wide else (32, 48)
        start, count = window.number("Q" if wide else "I", table_at), window.number("H", count_at)
        window.require(start + count * window.number("H", count_at - 2), "its section table")
    elf: Any = ELFFile(cast(IO[bytes], WindowFile(window)))
    if elf.num_segments() > _MOST_SEGMENTS or (elf.num_segments() and elf.num_sections() > _MOST_SECTIONS):
        raise Malformed(f"is damaged, or passes the limit of {_MOST_SEGMENTS} segments or {_MOST_SECTIONS:,} sections")
    return elf


def _segments(elf: Any, window: Window) -> Iterator[Any]:
    for segment in elf.iter_segments():
        if segment["p_filesz"]:
            window.require(segment["p_offset"] + segment["p_filesz"], "a segment")
            yield segment


def _read_dynamic(segment: Any, found: Elf) -> None:
    for tag in itertools.islice(segment.iter_tags(), _MOST_TAGS):
        kind = tag["d_tag"]
        if kind in ("DT_NEEDED", "DT_SONAME", "DT_RPATH", "DT_RUNPATH"):
            text = as_text(getattr(tag, kind[3:].lower()).encode(errors="replace"))
            found.needed += [text] * (kind == "DT_NEEDED")
            found.soname = text if kind == "DT_SONAME" else found.soname
            found.search_path += text.split(":") if kind.endswith("PATH") else []
