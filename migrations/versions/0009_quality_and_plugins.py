"""Adds the scores of datasets, and the plugins that each worker has."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("cases", sa.Column("quality", sa.JSON(none_as_null=True)))
    op.add_column("workers", sa.Column("plugins", sa.JSON(none_as_null=True)))
