"""Adds profiles, the source of energy figures, and the files that instruments keep."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("launches", sa.Column("artifacts", sa.JSON(none_as_null=True), server_default="{}", nullable=False))
    op.add_column("cases", sa.Column("energy", sa.JSON(none_as_null=True)))
    op.add_column("cases", sa.Column("profile", sa.JSON(none_as_null=True)))
