"""Baselines that were carried over a rename, and the checkouts of projects that have no name of their own."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("baselines", sa.Column("names", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("jobs", sa.Column("baseline_names", sa.JSON(none_as_null=True), nullable=True))
    op.create_table(
        "checkouts",
        sa.Column("folder", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("checkout", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("folder", name="pk_checkouts"),
    )
