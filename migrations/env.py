"""Alembic's entry point. Phonerack hands it an open connection, inside a transaction."""

from alembic import context

from orchestrator.store import tables

context.configure(
    connection=context.config.attributes["connection"], target_metadata=tables.Base.metadata, render_as_batch=True
)
context.run_migrations()
