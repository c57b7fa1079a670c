"""Writes reports and exports to the files that the user named."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.api_models.runs import RunView
from orchestrator.reports.run.csv import render_csv
from orchestrator.reports.run.html import render_html
from orchestrator.reports.run.junit import render_junit
from orchestrator.reports.run.markdown import render_markdown
from workers.common.blobs import replacing
from workers.common.errors import UsageError

RENDERERS: dict[str, Callable[[RunView], str]] = {
    "md": render_markdown,
    "junit": render_junit,
    "html": render_html,
    "csv": render_csv,
}


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = f"{error.filename} is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise UsageError(f"cannot write {path}: {why}") from error


def write_file(path: Path, text: str) -> None:
    with _writing(path):
        path.write_text(text, encoding="utf-8")


def write_bytes(path: Path, data: bytes) -> None:
    with _writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """Writes the pieces to a file atomically. A pipe or a device is written directly."""
    with _writing(path):
        is_special = path.exists() and not path.is_file()
        with path.open("wb") if is_special else replacing(Path(os.path.realpath(path))) as file:
            file.writelines(piece.encode() for piece in pieces)


def clear_places(files: Mapping[str, Path]) -> None:
    """Checks that the report files can be written, and removes earlier reports.

    Call this before phone time is spent. An earlier report could be mistaken for that of a run that never ends.
    """
    if len({os.path.realpath(path) for path in files.values()}) < len(files):
        raise UsageError("each report needs a file of its own")
    for path in files.values():
        with _writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.is_fifo():  # the pipe's reader would take the empty write for the report
                continue
            path.write_text("")
        if path.is_file() and not path.is_symlink():
            with suppress(OSError):
                path.unlink()


def write_reports(files: Mapping[str, Path], run: RunView) -> None:
    for kind, path in files.items():
        write_file(path, RENDERERS[kind](run))
