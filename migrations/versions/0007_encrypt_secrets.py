"""Projects' secrets are encrypted."""

import sqlalchemy as sa
from alembic import context, op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    connection, vault = op.get_bind(), context.config.attributes["vault"]
    projects = sa.table("projects", sa.column("name"), sa.column("secrets", sa.JSON()))
    for name, secrets in connection.execute(sa.select(projects)).all():
        connection.execute(projects.update().where(projects.c.name == name).values(secrets=vault.encrypt(secrets)))
    if connection.dialect.name == "sqlite":
        # Free pages may hold these, and those of removed projects. The file is rewritten after the commit.
        connection.exec_driver_sql("PRAGMA user_version=1")
