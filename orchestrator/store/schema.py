"""The schema's version, and upgrades through Alembic, which is loaded only for those."""

from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table, inspect, select

from orchestrator.resources import resource
from orchestrator.store import history_tables, tables, trigger_tables  # noqa: F401 - importing defines them
from orchestrator.store.vault import Vault
from workers.errors import UsageError

if TYPE_CHECKING:
    from alembic.config import Config

_VERSION = Table(
    "alembic_version",
    MetaData(),
    Column("version_num", String(32), nullable=False),
    PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
)


def alembic_config(connection: Connection, vault: Vault | None = None) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "vault": vault})
    config.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
    return config


def schema_versions(connection: Connection) -> tuple[str | None, str]:
    """The database's, if it has one, and our newest. Raises for one that we do not know."""
    known = sorted(path.name.partition("_")[0] for path in resource("migrations").glob("versions/[0-9]*_*.py"))
    current = connection.scalar(select(_VERSION)) if inspect(connection).has_table(_VERSION.name) else None
    if current is not None and current not in known:
        raise UsageError(f"the database is from a newer Phonerack (schema {current}); upgrade Phonerack")
    return current, known[-1]


def bring_up_to_date(connection: Connection, vault: Vault) -> None:
    current, newest = schema_versions(connection)
    if current is None:
        tables.Base.metadata.create_all(connection, checkfirst=False)
        _VERSION.create(connection, checkfirst=True)
        connection.execute(_VERSION.insert().values(version_num=newest))
    elif current != newest:
        from alembic import command

        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        command.upgrade(alembic_config(connection, vault), "head")
