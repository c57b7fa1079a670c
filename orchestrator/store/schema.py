"""Checks the schema's version and migrates it. Alembic is imported only when a migration is needed."""

from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from orchestrator.resources import resource
from orchestrator.store import history_tables, tables, trigger_tables  # noqa: F401 - importing defines them
from orchestrator.store.secret_vault import Vault
from workers.common.errors import UsageError

if TYPE_CHECKING:
    from alembic.config import Config


class NewerSchema(UsageError):
    """The database has a schema version that this release does not know."""

    def __init__(self, version: str) -> None:
        self.problem = f"the database is from a newer Phonerack (schema {version})"
        super().__init__(f"{self.problem}; upgrade Phonerack")


def alembic_config(connection: Connection, vault: Vault | None = None) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection, "vault": vault})
    config.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
    return config


def schema_versions(connection: Connection) -> tuple[str | None, str]:
    """Return the database's schema version, if any, and the newest known one. Raises for an unknown version."""
    known = sorted(path.name.partition("_")[0] for path in resource("migrations").glob("versions/[0-9]*_*.py"))
    is_made = inspect(connection).has_table("alembic_version")
    current = connection.scalar(text("SELECT version_num FROM alembic_version")) if is_made else None
    if current is not None and current not in known:
        raise NewerSchema(current)
    return current, known[-1]


def bring_up_to_date(connection: Connection, vault: Vault) -> None:
    """Create the tables in an empty database, or migrate an older one."""
    current, newest = schema_versions(connection)
    if current is None:
        tables.Base.metadata.create_all(connection, checkfirst=False)
        connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)"))
        connection.execute(text("INSERT INTO alembic_version VALUES (:newest)"), {"newest": newest})
    elif current != newest:
        from alembic import command

        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        command.upgrade(alembic_config(connection, vault), "head")
