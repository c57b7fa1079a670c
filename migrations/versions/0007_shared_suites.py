"""Adds what a coin toss for each launch, early failures and suites that phones share need."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("runs", sa.Column("failing", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.add_column("jobs", sa.Column("shared_pool", sa.Text()))
    op.add_column("jobs", sa.Column("cells", sa.JSON(none_as_null=True)))
    op.create_index("ix_jobs_shared_pool_status", "jobs", ["shared_pool", "status"])
    op.add_column("attempts", sa.Column("expected_end", sa.DateTime()))
    op.add_column("launches", sa.Column("rested", sa.Boolean(), server_default=sa.true(), nullable=False))
    op.add_column("launches", sa.Column("turns", sa.Integer(), server_default="0", nullable=False))
    op.add_column("comparisons", sa.Column("launches", sa.Integer(), server_default="0", nullable=False))
    op.add_column("comparisons", sa.Column("noise", sa.Double()))
    op.execute("UPDATE comparisons SET launches = 2 * pairs")
