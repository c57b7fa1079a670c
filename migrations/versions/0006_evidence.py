"""The evidence that a whole run lacks, what a build took from its host, and the boot in which a phone was seen."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("runs", sa.Column("gaps", sa.JSON(), server_default="[]", nullable=False))
    op.add_column("builds", sa.Column("inputs", sa.JSON(none_as_null=True), server_default="{}", nullable=False))
    op.add_column("phones", sa.Column("boot_id", sa.Text(), nullable=True))
