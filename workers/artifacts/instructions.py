"""Finds the optional AArch64 CPU features that machine code uses. They are named as in /proc/cpuinfo."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from workers.artifacts.bounded_reader import Window
from workers.artifacts.elf import code_ranges

MOST_CODE = 32 << 20
# Masks and values from the A64 encoding tables. Only what inference code is likely to use is here.
_ENCODINGS = {
    "asimddp": [(0x9FE0FC00, 0x0E809400), (0x9FC0F400, 0x0F80E000)],
    "i8mm": [(0xDFE0FC00, 0x4E80A400), (0xFFE0FC00, 0x4E80AC00), (0xBFE0FC00, 0x0E809C00), (0xBF40F400, 0x0F00F000)],
    "bf16": [
        *((0xFFE0FC00, 0x6E40EC00), (0xBF60FC00, 0x2E40FC00), (0xBF40F400, 0x0F40F000)),
        *((0xBFFFFC00, 0x0EA16800), (0xFFFFFC00, 0x1E634000)),
    ],
    "asimdhp": [(0x9F60C400, 0x0E400400), (0xBFC0B400, 0x0F001000), (0xBFC0F400, 0x0F009000), (0x9F7E0C00, 0x0E780800)],
    "fphp": [
        (0xFFE00C00, 0x1EE00800),
        (0xFFC00000, 0x1FC00000),
        (0xFFE0FC07, 0x1EE02000),
        (0x7FE0FC00, 0x1EE00000),
        (0xFFFE7C00, 0x1EE04000),
    ],
    "asimdfhm": [(0xBF60FC00, 0x0E20EC00), (0xBF60FC00, 0x2E20CC00)],
    "asimdrdm": [(0xBF20F400, 0x2E008400)],
    "ilrcpc": [(0x3F200C00, 0x19000000)],
    "sha3": [(0xFFC08000, 0xCE000000)],
    "paca": [(0xFFFFFBFF, 0xD65F0BFF)],
    "lrcpc": [(0x3FFFFC00, 0x38BFC000)],
    "sme": [(0xFFFFF8FF, 0xD503407F), (0xFE000000, 0x80000000)],
    "sve": [(0x1E000000, 0x04000000)],
    "atomics": [(0x3F208C00, 0x38200000), (0x3FA07C00, 0x08A07C00)],
}
# C libraries use these features only after testing the CPU, so finding them in a program proves little.
USUALLY_GUARDED = ("sve", "atomics", "sha3")


def feature_of(word: int) -> str | None:
    """The optional CPU feature that a 32-bit instruction needs, or None if none is known."""
    return next((name for name, forms in _ENCODINGS.items() if any(word & m == value for m, value in forms)), None)


def features_in(path: Path) -> list[str]:
    """The optional CPU features used in the first 32 MiB of an AArch64 ELF file's code.

    The program may not require them: it can test the CPU before it uses one.
    """
    found, left = set(), MOST_CODE
    # A program runs without valid sections, so they may hold anything. The library's exceptions have no common base.
    with path.open("rb") as file, suppress(Exception):
        window = Window(file, path.stat().st_size)
        for start, size in code_ranges(window):
            found |= set(_features_of(window.read(start, min(size, left) // 4 * 4)))
            left -= min(size, left)
    return [name for name in _ENCODINGS if name in found]


def _features_of(code: bytes) -> Iterable[str]:
    import numpy  # too large to load for workers that never need it

    words = numpy.frombuffer(code, "<u4")
    for at in range(0, len(words), 1 << 16):  # pieces that stay in the CPU's cache
        piece = words[at : at + (1 << 16)]
        yield from (name for name, forms in _ENCODINGS.items() if any((piece & m == v).any() for m, v in forms))
