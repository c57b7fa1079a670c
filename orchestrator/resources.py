"""Finds `migrations/` and `templates/`: inside the package when installed, beside it in a checkout."""

from pathlib import Path


def resource(name: str) -> Path:
    package = Path(__file__).parent
    installed = package / "_data" / name
    return installed if installed.is_dir() else package.parent / name
