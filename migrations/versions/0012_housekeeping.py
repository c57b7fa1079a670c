"""Adds notes and hiding of runs, former names, and the indexes that deleting needs."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("runs", sa.Column("note", sa.Text()))
    for table in ("runs", "symptoms"):
        op.add_column(table, sa.Column("hidden", sa.Boolean(), server_default=sa.false(), nullable=False))
    op.create_table(
        "former_names",
        sa.Column("project", sa.Text(), primary_key=True),
        sa.Column("suite", sa.Text(), primary_key=True),
        sa.Column("successor", sa.Text(), nullable=False),
    )
    op.create_table(
        "deleted_runs",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
    )
    for table, column in (("runs", "hidden"), ("samples", "launch_id"), ("accepted", "case_id")):
        op.create_index(f"ix_{table}_{column}", table, [column])
    for table, column in (("points", "run_id"), ("jobs", "baseline_run_id"), ("attempts", "build_id")):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"ix_{table}_{column}", table, [column], sqlite_where=is_set, postgresql_where=is_set)
