"""Imports that can be undone, units, every decision on an alert, and the commits that a force-push can drop."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_LONG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("trends", sa.Column("unit", sa.Text(), nullable=True))
    op.add_column("points", sa.Column("import_id", sa.Integer(), nullable=True))
    op.add_column("points", sa.Column("repeated_by", sa.Integer(), nullable=True))
    op.create_index("ix_steps_point_id", "steps", ["point_id"])
    _add_imports()
    _add_commits()
    _add_decisions()


def _add_imports() -> None:
    imports = op.create_table(
        "imports",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("by", sa.Text(), nullable=True),
        sa.Column("at", sa.DateTime(), nullable=True),
        sa.PrimaryKeyConstraint("id", name="pk_imports"),
    )
    op.create_table(
        "imported_trends",
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("better", sa.Text(), nullable=True),
        sa.Column("unit", sa.Text(), nullable=True),
        sa.Column("left_out", sa.JSON(), nullable=True),
        sa.ForeignKeyConstraint(["import_id"], ["imports.id"], name="fk_imported_trends_import_id"),
        sa.ForeignKeyConstraint(["series_id"], ["trends.series_id"], name="fk_imported_trends_series_id"),
        sa.PrimaryKeyConstraint("import_id", "series_id", name="pk_imported_trends"),
    )
    op.create_index("ix_imported_trends_series_id", "imported_trends", ["series_id"])
    op.create_table(
        "additions",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("point_id", _LONG, nullable=False),
        sa.Column("import_id", sa.Integer(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("repeated", sa.JSON(), nullable=False),
        sa.Column("gave_depth", sa.Boolean(), nullable=False),
        sa.Column("depth", sa.Integer(), nullable=True),
        sa.Column("temperature_c", sa.Double(), nullable=True),
        sa.Column("context_id", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["context_id"], ["contexts.id"], name="fk_additions_context_id"),
        sa.ForeignKeyConstraint(["import_id"], ["imports.id"], name="fk_additions_import_id"),
        sa.ForeignKeyConstraint(["point_id"], ["points.id"], name="fk_additions_point_id"),
        sa.PrimaryKeyConstraint("id", name="pk_additions"),
    )
    op.create_index("ix_additions_point_id", "additions", ["point_id"])
    # Which file each stored point came from is not known, so those of a project count as one import.
    run = op.get_bind().execute
    projects = (
        "SELECT DISTINCT project FROM series JOIN points ON series_id = series.id WHERE run_id IS NULL ORDER BY 1"
    )
    for project in run(sa.text(projects)).scalars().all():
        row = imports.insert().values(status="finished", source=f"all earlier imports of {project}")
        own = {"id": run(row.returning(imports.c.id)).scalar_one(), "project": project}
        series = "SELECT id FROM series WHERE project = :project"
        run(sa.text(f"UPDATE points SET import_id = :id WHERE run_id IS NULL AND series_id IN ({series})"), own)
    op.execute(
        "INSERT INTO imported_trends (import_id, series_id, samples, better)"
        " SELECT import_id, points.series_id, sum(json_array_length(samples)), better FROM points"
        " JOIN trends ON trends.series_id = points.series_id JOIN charts ON charts.id = chart_id"
        " WHERE import_id IS NOT NULL GROUP BY import_id, points.series_id, better"
    )


def _add_commits() -> None:
    commits = op.create_table(
        "commits",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=True),
        sa.Column("since", sa.DateTime(), nullable=True),
        sa.Column("dropped", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.Column("tagged", sa.Boolean(), server_default=sa.false(), nullable=False),
        sa.PrimaryKeyConstraint("project", "commit", name="pk_commits"),
    )
    op.create_index("ix_commits_project_dropped", "commits", ["project", "dropped"])
    named = op.get_bind().execute(
        sa.text('SELECT DISTINCT project, "commit" FROM series JOIN points ON series_id = series.id')
    )
    if rows := [dict(row) for row in named.mappings() if re.fullmatch("[0-9a-fA-F]{7,64}", row["commit"] or "")]:
        op.bulk_insert(commits, rows)


def _add_decisions() -> None:
    op.create_table(
        "alert_decisions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("alert_id", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(), nullable=True),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_alert_decisions_alert_id"),
        sa.PrimaryKeyConstraint("id", name="pk_alert_decisions"),
    )
    op.create_index("ix_alert_decisions_alert_id", "alert_decisions", ["alert_id"])
    # One that recovered after a decision had been reopened, and its time is that of the recovery.
    op.execute(
        'INSERT INTO alert_decisions (alert_id, status, reason, "by", at)'
        " SELECT id, CASE status WHEN 'recovered' THEN 'open' ELSE status END, reason, decided_by,"
        " CASE status WHEN 'recovered' THEN NULL ELSE decided_at END"
        " FROM alerts WHERE decided_by IS NOT NULL ORDER BY id"
    )
