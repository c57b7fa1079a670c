"""The evidence that a whole run lacks, what a build took from its host, and the boot in which a phone was seen."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("runs", sa.Column("gaps", sa.JSON(), server_default="[]", nullable=False))
    op.add_column("builds", sa.Column("inputs", sa.JSON(none_as_null=True), server_default="{}", nullable=False))
    op.add_column("phones", sa.Column("boot_id", sa.Text(), nullable=True))
    _unset_exact()


def _unset_exact() -> None:
    """`exact: false` was the default, and now says that a command's output may change."""
    connection, runs = op.get_bind(), sa.table("runs", sa.column("id"), sa.column("submission", sa.JSON()))
    for number in connection.scalars(sa.select(runs.c.id)).all():
        submission = connection.scalars(sa.select(runs.c.submission).where(runs.c.id == number)).one()
        for cell in (cell for suite in submission.get("suites", {}).values() for cell in suite["cells"]):
            cell["expect"]["output"]["exact"] = cell["expect"]["output"]["exact"] or None
        connection.execute(runs.update().where(runs.c.id == number).values(submission=submission))
