"""The schema of release 0.1.0."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = None

_LONG = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_LIVE = sa.text("ended_at IS NULL")


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("began_at", sa.DateTime(), nullable=False),
        sa.Column("good", sa.Text()),
        sa.Column("bad", sa.Text()),
        sa.Column("cause", sa.Text()),
        sa.Column("suspect", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("inquiry", sa.Text(), nullable=False),
        sa.Column("hunt", sa.JSON(none_as_null=True)),
        sa.Column("finding", sa.Text()),
        sa.Column("culprits", sa.JSON(), nullable=False),
        sa.Column("runs", sa.JSON(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("decided_by", sa.Text()),
        sa.Column("decided_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_alerts"),
    )
    op.create_index("ix_alerts_status_project", "alerts", ["status", "project"])
    op.create_table(
        "charts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("build", sa.Text(), nullable=False),
        sa.Column("case_name", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("better", sa.Text()),
        sa.Column("tolerance", sa.Double()),
        sa.PrimaryKeyConstraint("id", name="pk_charts"),
        sa.UniqueConstraint("key", name="uq_charts_key"),
    )
    op.create_index("ix_charts_project_suite_case_name", "charts", ["project", "suite", "case_name"])
    op.create_table(
        "contexts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_contexts"),
        sa.UniqueConstraint("key", name="uq_contexts_key"),
    )
    op.create_table(
        "pauses",
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("until", sa.DateTime(), nullable=False),
        sa.PrimaryKeyConstraint("channel", name="pk_pauses"),
    )
    op.create_table(
        "projects",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("settings", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("secrets", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("problems", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("schedule", sa.JSON(none_as_null=True)),
        sa.Column("registered_at", sa.DateTime(), nullable=False),
        sa.Column("scheduled_since", sa.DateTime(), nullable=False),
        sa.Column("poll_cursor", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("name", name="pk_projects"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("trusted", sa.Boolean(), server_default=sa.true(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("submitter", sa.Text()),
        sa.Column("key", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("head", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("base", sa.JSON(none_as_null=True)),
        sa.Column("submission", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("family_size", sa.Integer(), nullable=False),
        sa.Column("absences", sa.JSON(), nullable=False),
        sa.Column("away_phones", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("finished_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
    )
    op.create_index("ix_runs_key", "runs", ["key"], unique=True)
    op.create_index("ix_runs_project", "runs", ["project"])
    op.create_index("ix_runs_status", "runs", ["status"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("revoked_at", sa.DateTime()),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("sha256", name="uq_tokens_sha256"),
    )
    op.create_table(
        "workers",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("unusable", sa.JSON(), nullable=False),
        sa.Column("tools", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("toolchains", sa.JSON(none_as_null=True), server_default="{}", nullable=False),
        sa.Column("host", sa.Text(), server_default="", nullable=False),
        sa.Column("state", sa.Text(), server_default="stopped", nullable=False),
        sa.Column("trusted", sa.Boolean(), server_default=sa.true(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_workers"),
    )
    op.create_table(
        "baselines",
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("pinned_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_baselines_run_id"),
        sa.PrimaryKeyConstraint("project", "suite", name="pk_baselines"),
    )
    op.create_table(
        "builds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("recipe", sa.JSON(none_as_null=True)),
        sa.Column("toolchain", sa.Text()),
        sa.Column("unable", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("cache_key", sa.Text()),
        sa.Column("cached", sa.Boolean(), nullable=False),
        sa.Column("tree", sa.JSON(none_as_null=True)),
        sa.Column("log", sa.Text()),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("lab_faults", sa.Integer(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_builds_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_builds"),
    )
    op.create_index("ix_builds_cache_key", "builds", ["cache_key"])
    op.create_index("ix_builds_run_id_status", "builds", ["run_id", "status"])
    op.create_index("ix_builds_status", "builds", ["status"])
    op.create_table(
        "nights",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("slot", sa.DateTime()),
        sa.Column("missed", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("failing_since", sa.DateTime()),
        sa.Column("not_before", sa.DateTime()),
        sa.Column("problem", sa.Text()),
        sa.Column("run_id", sa.Integer()),
        sa.Column("closed", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_nights_project", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_nights_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_nights"),
        sa.UniqueConstraint("project", "slot", name="uq_nights_project_slot"),
    )
    op.create_index("ix_nights_closed", "nights", ["closed"])
    op.create_table(
        "phones",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("facts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("sensors", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("tags", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.Column("worker", sa.Text()),
        sa.Column("adb_serial", sa.Text()),
        sa.Column("seen_at", sa.DateTime(), nullable=False),
        sa.Column("idle_c", sa.Double()),
        sa.Column("holds", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("health", sa.Text(), server_default="ok", nullable=False),
        sa.Column("health_reason", sa.Text()),
        sa.Column("strikes", sa.Integer(), server_default="0", nullable=False),
        sa.Column("quarantines", sa.Integer(), server_default="0", nullable=False),
        sa.Column("struck_in", sa.Integer()),
        sa.Column("quarantined_until", sa.DateTime()),
        sa.Column("lost_in", sa.Integer()),
        sa.Column("held_until", sa.DateTime()),
        sa.Column("held_for", sa.Text()),
        sa.Column("unavailable_since", sa.DateTime()),
        sa.Column("fair_turn_at", sa.DateTime()),
        sa.ForeignKeyConstraint(["worker"], ["workers.name"], name="fk_phones_worker"),
        sa.PrimaryKeyConstraint("id", name="pk_phones"),
        sa.UniqueConstraint("alias", name="uq_phones_alias"),
    )
    op.create_index("ix_phones_worker", "phones", ["worker"])
    op.create_table(
        "posts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("content", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("queued_at", sa.DateTime(), nullable=False),
        sa.Column("send_at", sa.DateTime()),
        sa.Column("problem", sa.Text()),
        sa.Column("handle", sa.Text()),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_posts_project", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_posts"),
        sa.UniqueConstraint("project", "kind", "subject", name="uq_posts_project_kind_subject"),
    )
    op.create_index("ix_posts_send_at", "posts", ["send_at"])
    op.create_table(
        "pull_requests",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("hints", sa.Integer(), nullable=False),
        sa.Column("look_at", sa.DateTime()),
        sa.Column("failing_since", sa.DateTime()),
        sa.Column("problem", sa.Text()),
        sa.Column("seen", sa.JSON(none_as_null=True)),
        sa.Column("last_comment", sa.BigInteger(), nullable=False),
        sa.Column("approvals", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("run_id", sa.Integer()),
        sa.Column("unanswered", sa.Boolean(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("status", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_pull_requests_project", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_pull_requests_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_pull_requests"),
        sa.UniqueConstraint("project", "number", name="uq_pull_requests_project_number"),
    )
    op.create_index("ix_pull_requests_commit", "pull_requests", ["commit"])
    op.create_index("ix_pull_requests_look_at", "pull_requests", ["look_at"])
    op.create_index("ix_pull_requests_unanswered", "pull_requests", ["unanswered"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), server_default="", nullable=False),
        sa.Column("lane", sa.Integer(), server_default="0", nullable=False),
        sa.Column("cells_done", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("standing", sa.Text(), server_default="skipped", nullable=False),
        sa.Column("spent_s", sa.Double(), server_default="0", nullable=False),
        sa.Column("phone_id", sa.Text(), nullable=False),
        sa.Column("phone_facts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("build_names", sa.JSON(), nullable=False),
        sa.Column("pushed_bytes", sa.BigInteger(), nullable=False),
        sa.Column("baseline_run_id", sa.Integer()),
        sa.Column("sweeps", sa.JSON(), nullable=False),
        sa.Column("changes", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("accepted", sa.Text()),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("lab_faults", sa.Integer(), nullable=False),
        sa.Column("not_before", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["baseline_run_id"], ["runs.id"], name="fk_jobs_baseline_run_id"),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_jobs_phone_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_jobs_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
    )
    op.create_index("ix_jobs_phone_id", "jobs", ["phone_id"])
    op.create_index("ix_jobs_run_id_status", "jobs", ["run_id", "status"])
    op.create_index("ix_jobs_status_pool_lane_id", "jobs", ["status", "pool", "lane", "id"])
    op.create_index("ix_jobs_status_pool_not_before", "jobs", ["status", "pool", "not_before"])
    op.create_table(
        "pool_members",
        sa.Column("phone_id", sa.Text(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_pool_members_phone_id"),
        sa.PrimaryKeyConstraint("phone_id", "pool", name="pk_pool_members"),
    )
    op.create_index("ix_pool_members_pool", "pool_members", ["pool"])
    op.create_table(
        "series",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("project", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("build", sa.Text(), nullable=False),
        sa.Column("case_name", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("phone_id", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_series_phone_id"),
        sa.PrimaryKeyConstraint("id", name="pk_series"),
        sa.UniqueConstraint("key", name="uq_series_key"),
    )
    op.create_index("ix_series_project", "series", ["project"])
    op.create_table(
        "attempts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("build_id", sa.Integer()),
        sa.Column("job_id", sa.Integer()),
        sa.Column("phone_id", sa.Text()),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text()),
        sa.Column("progress", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.Column("loss", sa.JSON(none_as_null=True)),
        sa.Column("reason", sa.Text()),
        sa.Column("created_at", sa.DateTime(), nullable=False),
        sa.Column("protected_until", sa.DateTime()),
        sa.Column("expires_at", sa.DateTime(), nullable=False),
        sa.Column("ended_at", sa.DateTime()),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name="fk_attempts_build_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_attempts_job_id"),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_attempts_phone_id"),
        sa.ForeignKeyConstraint(["worker"], ["workers.name"], name="fk_attempts_worker"),
        sa.PrimaryKeyConstraint("id", name="pk_attempts"),
    )
    op.create_index("ix_attempts_ended_at", "attempts", ["ended_at"])
    op.create_index("ix_attempts_job_id", "attempts", ["job_id"])
    op.create_index(
        "one_live_attempt_per_build", "attempts", ["build_id"], unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE
    )
    op.create_index(
        "one_live_attempt_per_job", "attempts", ["job_id"], unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE
    )
    op.create_index(
        "one_live_attempt_per_phone", "attempts", ["phone_id"], unique=True, sqlite_where=_LIVE, postgresql_where=_LIVE
    )
    op.create_table(
        "cases",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("cell", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("build", sa.Text(), nullable=False),
        sa.Column("params", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("files", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("offload", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("produced", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("sustained", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("better", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("conditions", sa.JSON(), nullable=False),
        sa.Column("differences", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("noise", sa.JSON(), nullable=False),
        sa.Column("models", sa.JSON(none_as_null=True), server_default="{}", nullable=False),
        sa.Column("libraries", sa.JSON(), server_default="[]", nullable=False),
        sa.Column("acceleration", sa.JSON(none_as_null=True)),
        sa.Column("known_failure", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("failure", sa.Text()),
        sa.Column("checks", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_cases_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_cases"),
        sa.UniqueConstraint("job_id", "cell", "name", name="uq_cases_job_id_cell_name"),
    )
    op.create_table(
        "launches",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("cell", sa.Integer(), nullable=False),
        sa.Column("side", sa.Text(), nullable=False),
        sa.Column("phase", sa.Text(), nullable=False),
        sa.Column("pair", sa.Integer(), nullable=False),
        sa.Column("warmup", sa.Boolean(), nullable=False),
        sa.Column("command", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(), nullable=False),
        sa.Column("duration_s", sa.Double(), nullable=False),
        sa.Column("exit_code", sa.Integer()),
        sa.Column("failure", sa.Text()),
        sa.Column("throttled", sa.Text()),
        sa.Column("trace", sa.JSON(), nullable=False),
        sa.Column("log", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_launches_job_id"),
        sa.PrimaryKeyConstraint("id", name="pk_launches"),
    )
    op.create_index("ix_launches_job_id", "launches", ["job_id"])
    op.create_table(
        "trends",
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("chart_id", sa.Integer(), nullable=False),
        sa.Column("touched_at", sa.DateTime()),
        sa.Column("baseline", sa.Double()),
        sa.ForeignKeyConstraint(["chart_id"], ["charts.id"], name="fk_trends_chart_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_trends_series_id"),
        sa.PrimaryKeyConstraint("series_id", name="pk_trends"),
    )
    op.create_index("ix_trends_chart_id", "trends", ["chart_id"])
    op.create_index("ix_trends_touched_at", "trends", ["touched_at"])
    op.create_table(
        "accepted",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("case_id", _LONG, nullable=False),
        sa.Column("produced", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("accepted_at", sa.DateTime(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_accepted_case_id"),
        sa.PrimaryKeyConstraint("id", name="pk_accepted"),
    )
    op.create_index("ix_accepted_key", "accepted", ["key"])
    op.create_table(
        "comparisons",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("case_id", _LONG, nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("against", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("base", sa.Double(), nullable=False),
        sa.Column("change", sa.Double()),
        sa.Column("low", sa.Double()),
        sa.Column("high", sa.Double()),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("pairs", sa.Integer(), nullable=False),
        sa.Column("decides", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_comparisons_case_id"),
        sa.PrimaryKeyConstraint("id", name="pk_comparisons"),
    )
    op.create_index("ix_comparisons_case_id", "comparisons", ["case_id"])
    op.create_table(
        "points",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("time", sa.DateTime(), nullable=False),
        sa.Column("dated", sa.Boolean(), nullable=False),
        sa.Column("commit", sa.Text()),
        sa.Column("depth", sa.Integer()),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("throttled", sa.Boolean(), nullable=False),
        sa.Column("samples", sa.JSON(), nullable=False),
        sa.Column("hot", sa.JSON(none_as_null=True)),
        sa.Column("temperature_c", sa.Double()),
        sa.Column("context_id", sa.Integer()),
        sa.Column("run_id", sa.Integer()),
        sa.ForeignKeyConstraint(["context_id"], ["contexts.id"], name="fk_points_context_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_points_run_id"),
        sa.ForeignKeyConstraint(["series_id"], ["trends.series_id"], name="fk_points_series_id"),
        sa.PrimaryKeyConstraint("id", name="pk_points"),
    )
    op.create_index("ix_points_series_id_time", "points", ["series_id", "time"])
    op.create_table(
        "samples",
        sa.Column("id", _LONG, nullable=False),
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("case_id", _LONG, nullable=False),
        sa.Column("launch_id", _LONG, nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_samples_case_id"),
        sa.ForeignKeyConstraint(["launch_id"], ["launches.id"], name="fk_samples_launch_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name="fk_samples_series_id"),
        sa.PrimaryKeyConstraint("id", name="pk_samples"),
    )
    op.create_index("ix_samples_case_id", "samples", ["case_id"])
    op.create_index("ix_samples_series_id", "samples", ["series_id"])
    op.create_table(
        "symptoms",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("alert_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("nightly", sa.Boolean(), nullable=False),
        sa.Column("gravity", sa.Double(), nullable=False),
        sa.Column("phone_id", sa.Text(), nullable=False),
        sa.Column("suite", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("suspect", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("series_id", sa.Integer()),
        sa.Column("good", sa.JSON(none_as_null=True)),
        sa.Column("bad", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("run_id", sa.Integer()),
        sa.Column("message", sa.Text()),
        sa.Column("before", sa.Double()),
        sa.Column("after", sa.Double()),
        sa.Column("recovered", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_symptoms_alert_id"),
        sa.ForeignKeyConstraint(["phone_id"], ["phones.id"], name="fk_symptoms_phone_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_symptoms_run_id"),
        sa.ForeignKeyConstraint(["series_id"], ["trends.series_id"], name="fk_symptoms_series_id"),
        sa.PrimaryKeyConstraint("id", name="pk_symptoms"),
    )
    op.create_index("ix_symptoms_alert_id_gravity", "symptoms", ["alert_id", "gravity"])
    op.create_index("ix_symptoms_phone_id_suite", "symptoms", ["phone_id", "suite"])
    op.create_index("ix_symptoms_series_id", "symptoms", ["series_id"])
    op.create_table(
        "steps",
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("point_id", _LONG, nullable=False),
        sa.Column("before", sa.Double(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
        sa.Column("cause", sa.Text()),
        sa.Column("alert_id", sa.Integer()),
        sa.ForeignKeyConstraint(["alert_id"], ["alerts.id"], name="fk_steps_alert_id"),
        sa.ForeignKeyConstraint(["point_id"], ["points.id"], name="fk_steps_point_id"),
        sa.ForeignKeyConstraint(["series_id"], ["trends.series_id"], name="fk_steps_series_id"),
        sa.PrimaryKeyConstraint("series_id", "point_id", name="pk_steps"),
    )
