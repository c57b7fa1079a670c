"""Opens a file or pipe to import, as text that can be read more than once."""

import codecs
import io
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TextIO

from orchestrator.import_export.samples import ImportOptions, Notes, quoted
from workers.common.errors import LabError, UsageError
from workers.common.text import saved_decoder

LONGEST_LINE, MOST_PIPED = 4 << 20, 1 << 30
_START, _BLOCK, _CHECK_AFTER = 4096, 1 << 20, 16 << 20
_EXAMPLES = "such as gbk, shift_jis, cp1252 or utf-16-le"
_SAVE_AS = "save the sheet as CSV, and import that"
_NOT_TEXT = {
    b"PK\x03\x04": f"a workbook (.xlsx or .ods) or a zip archive; {_SAVE_AS}",
    b"\xd0\xcf\x11\xe0": f"a workbook (.xls); {_SAVE_AS}",
    b"\x1f\x8b": "compressed; unpack it, as in `gunzip -c FILE | phonerack import -`",
    b"SQLite format 3": "a database; export its rows as CSV, and import that",
}


@dataclass(frozen=True)
class ImportFile:
    """One file being imported, with its encoding, the import's options and the notes for the user."""

    name: str
    path: Path
    encoding: str
    options: ImportOptions
    notes: Notes

    def open(self) -> TextIO:
        file = self.path.open(encoding=self.encoding, newline="")
        if file.read(1) != "\ufeff":  # a BOM is no part of the first line
            file.seek(0)
        return file

    def check_line_lengths(self) -> None:
        """Raises if a line is too long. Readers that load whole lines call this first."""
        line, length = 1, 0
        with self.path.open(encoding=self.encoding) as file:
            while block := file.read(_BLOCK):
                if length + len(block.partition("\n")[0]) > LONGEST_LINE:
                    raise self.error(line, f"the line is longer than {LONGEST_LINE:,} characters")
                length = len(block.rpartition("\n")[2]) + length * ("\n" not in block)
                line += block.count("\n")

    def holds(self, character: str) -> bool:
        with self.open() as file:
            return any(character in block for block in iter(lambda: file.read(_BLOCK), ""))

    def error(self, line: int, problem: object) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}")


@contextmanager
def open_source(
    path: Path, options: ImportOptions, notes: Notes, check_start: Callable[[ImportFile], object]
) -> Iterator[ImportFile]:
    """Opens `path`, or stdin for `-`, and checks that it is text.

    Stdin, pipes and devices are copied to a temporary file. During a long copy, `check_start` is called on the part
    received so far, so that it can refuse the input early.
    """
    name = "stdin" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        with _reading(name):
            stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
            start = stream.read(_START)
        source = ImportFile(name, path, _encoding(start, name, options.encoding), options, notes)
        blocks = _decodable(source, start, stream)
        if str(path) != "-" and path.is_file():
            deque(blocks, 0)
        else:
            with _copying(name):
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="phonerack-", buffering=0))
            _copy(blocks, copy, source := replace(source, path=Path(copy.name)), check_start)
        yield source


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from error


@contextmanager
def _copying(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write a temporary copy of {name}: {error.strerror}"
        raise LabError(f"{problem}; TMPDIR names another folder") from error


def _copy(
    blocks: Iterable[bytes], copy: IO[bytes], source: ImportFile, check_start: Callable[[ImportFile], object]
) -> None:
    size = 0
    for block in blocks:
        if (size := size + len(block)) > MOST_PIPED:
            raise UsageError(
                f"{source.name} is longer than {MOST_PIPED >> 20:,} MiB, the limit for a pipe; name a file"
            )
        if size - len(block) < _CHECK_AFTER <= size:
            with suppress(UnicodeError):  # the copy may end within a character
                check_start(source)
        with _copying(source.name):
            while block:
                block = block[copy.write(block) :]


def _encoding(start: bytes, name: str, given: str | None) -> str:
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise UsageError(f"{name} is {kind}")
    try:
        io.TextIOWrapper(io.BytesIO(), given or "utf-8")
    except LookupError:
        raise UsageError(f"--encoding: {quoted(given)} is unknown; give a name {_EXAMPLES}") from None
    # --encoding applies to all files, so a file with a BOM keeps its own.
    decoder = saved_decoder(given or "utf-8")
    with suppress(UnicodeError):  # `_decodable` reports it, with its line
        decoder.decode(start, final=True)
    assert decoder.encoding  # a final call always settles it
    return str(decoder.encoding.name)


def _decodable(source: ImportFile, block: bytes, stream: IO[bytes]) -> Iterator[bytes]:
    """Yields the stream's blocks, after checking that each decodes as text."""
    decoder, line, is_first = codecs.getincrementaldecoder(source.encoding)(), 1, True
    problem = f"this is not text in {source.encoding.removesuffix('-sig').upper()}"
    problem += f"; save it as UTF-8, or pass --encoding with a name {_EXAMPLES}"
    while True:
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise source.error(line + before.count(b"\n"), problem) from None
        if is_first and "\0" in text.lstrip().partition("\n")[0]:
            raise source.error(line, problem)
        if not block:
            return
        yield block
        line, is_first = line + text.count("\n"), False
        with _reading(source.name):
            block = stream.read(_BLOCK)
