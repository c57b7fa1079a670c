"""What a build took from its host."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    with op.batch_alter_table("builds") as batch_op:
        batch_op.add_column(sa.Column("inputs", sa.JSON(none_as_null=True), server_default="{}", nullable=False))
