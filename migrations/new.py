"""Drafts a migration from the tables' changes: python migrations/new.py 0007 "What it does"."""

import sys
import tempfile
import zipfile
from pathlib import Path

from alembic import command

from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.schema import alembic_config

if __name__ == "__main__":
    number, message = sys.argv[1:]
    with tempfile.TemporaryDirectory() as home:
        # Opening the first release's database applies every migration. What it then lacks is the draft.
        zipfile.ZipFile(Path(__file__).parents[1] / "tests/releases/0.1.0-sqlite.zip").extractall(home)
        with Database(Settings(home=Path(home))) as database, database.engine.begin() as connection:
            command.revision(alembic_config(connection), message, autogenerate=True, rev_id=number)
