"""Alembic's entry point. Phonerack hands it an open connection, inside a transaction."""

from alembic import context

from orchestrator.store.tables import Base

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()
