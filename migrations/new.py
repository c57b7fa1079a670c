"""Drafts a migration from the tables' changes: python migrations/new.py 0007 "What it does"."""

import sys

from alembic import command
from sqlalchemy import create_engine

from orchestrator.store.schema import alembic_config

if __name__ == "__main__":
    number, message = sys.argv[1:]
    with create_engine("sqlite://").begin() as connection:
        config = alembic_config(connection)
        command.upgrade(config, "head")
        command.revision(config, message, autogenerate=True, rev_id=number)
