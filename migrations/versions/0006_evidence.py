"""The evidence that a whole run lacks."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("runs", sa.Column("gaps", sa.JSON(), server_default="[]", nullable=False))
