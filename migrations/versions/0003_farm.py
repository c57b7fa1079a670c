"""Tokens, pools of phones, their health and holds, and the toolchains of builds."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ADDED: dict[str, list[tuple[str, Any, str | None]]] = {
    "workers": [("toolchains", sa.JSON, "{}"), ("host", sa.Text, ""), ("state", sa.Text, "stopped")],
    "phones": [
        ("problem", sa.Text, None),
        ("holds", sa.JSON, "[]"),
        ("health", sa.Text, "ok"),
        ("health_reason", sa.Text, None),
        ("strikes", sa.Integer, "0"),
        ("quarantines", sa.Integer, "0"),
        ("quarantined_until", sa.DateTime, None),
        ("struck_in", sa.Integer, None),
        ("lost_in", sa.Integer, None),
        ("held_until", sa.DateTime, None),
        ("held_for", sa.Text, None),
        ("unavailable_since", sa.DateTime, None),
        ("fair_turn_at", sa.DateTime, None),
    ],
    "runs": [("submitter", sa.Text, None), ("key", sa.Text, None)],
    "builds": [("toolchain", sa.Text, None), ("unable", sa.JSON, "[]")],
    "jobs": [
        ("pool", sa.Text, ""),
        ("lane", sa.Integer, "0"),
        ("cells_done", sa.JSON, "[]"),
        ("standing", sa.Text, "skipped"),
        ("spent_s", sa.Double, "0"),
    ],
    "attempts": [("loss", sa.JSON, None), ("protected_until", sa.DateTime, None)],
}


def upgrade() -> None:
    for table, columns in _ADDED.items():
        for name, kind, default in columns:
            op.add_column(table, sa.Column(name, kind(), server_default=default, nullable=default is None))
    with op.batch_alter_table("attempts") as batch_op:
        batch_op.drop_column("lost_during")
        batch_op.drop_column("hinted_at")
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("sha256", name="uq_tokens_sha256"),
    )
    op.create_table(
        "pool_members",
        sa.Column("phone_id", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_pool_members_phone_id"),
        sa.PrimaryKeyConstraint("phone_id", "pool", name="pk_pool_members"),
    )
    op.create_index("ix_pool_members_pool", "pool_members", ["pool"])
    op.create_index("ix_runs_key", "runs", ["key"], unique=True)
    op.create_index("ix_attempts_job_id", "attempts", ["job_id"])
    op.drop_index("ix_jobs_status", "jobs")
    for table in ("builds", "jobs"):
        op.drop_index(f"ix_{table}_run_id", table)
        op.create_index(f"ix_{table}_run_id_status", table, ["run_id", "status"])
    op.create_index("ix_jobs_status_pool_lane_id", "jobs", ["status", "pool", "lane", "id"])
    op.create_index("ix_jobs_status_pool_not_before", "jobs", ["status", "pool", "not_before"])
    op.execute("update jobs set pool = phone_id")
    op.execute("update phones set state = 'absent', unavailable_since = seen_at")
    op.execute("insert into pool_members (phone_id, pool) select id, id from phones")
