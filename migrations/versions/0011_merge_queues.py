"""Adds the entries of merge queues, and the presses of re-run buttons."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "queue_entries",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("project", sa.Text(), sa.ForeignKey("projects.name", ondelete="CASCADE"), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("hints", sa.Integer(), nullable=False),
        sa.Column("look_at", sa.DateTime(), index=True),
        sa.Column("failing_since", sa.DateTime()),
        sa.Column("problem", sa.Text()),
        sa.Column("seen", sa.JSON(none_as_null=True)),
        sa.Column("presses", sa.JSON(none_as_null=True)),
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id")),
        sa.Column("unanswered", sa.Boolean(), nullable=False, index=True),
        sa.Column("commit", sa.Text(), index=True),
        sa.Column("status", sa.JSON(none_as_null=True)),
        sa.UniqueConstraint("project", "commit"),
        sqlite_autoincrement=True,
    )
    op.add_column("projects", sa.Column("queue_hints", sa.Integer(), server_default="0", nullable=False))
    op.add_column("pull_requests", sa.Column("presses", sa.JSON(none_as_null=True)))
