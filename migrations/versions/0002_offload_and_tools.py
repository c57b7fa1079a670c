"""Tools of workers; models, libraries and acceleration of cases."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    with op.batch_alter_table("cases") as batch_op:
        batch_op.add_column(sa.Column("models", sa.JSON(none_as_null=True), server_default="{}", nullable=False))
        batch_op.add_column(sa.Column("libraries", sa.JSON(), server_default="[]", nullable=False))
        batch_op.add_column(sa.Column("acceleration", sa.JSON(none_as_null=True), nullable=True))

    with op.batch_alter_table("jobs") as batch_op:
        batch_op.add_column(sa.Column("changes", sa.JSON(), server_default="[]", nullable=False))

    with op.batch_alter_table("workers") as batch_op:
        batch_op.add_column(sa.Column("tools", sa.JSON(), server_default="[]", nullable=False))
