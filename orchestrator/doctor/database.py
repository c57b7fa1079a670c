"""Checks that the database can be reached and that its schema is known, without changing it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, NullPool, create_engine, select
from sqlalchemy.exc import DBAPIError

from orchestrator.config.settings import Settings
from orchestrator.doctor.runner import misread, starting
from orchestrator.store.database import Database
from orchestrator.store.schema import NewerSchema, schema_versions
from orchestrator.store.tables import Phone
from workers.checkup.results import DoctorCheck, failure, ok
from workers.common.errors import PhonerackError

_START_POSTGRESQL = starting("PostgreSQL", "postgresql", "postgresql", "PHONERACK_DATABASE_URL")
DATABASE_ADVICE = "Correct PHONERACK_DATABASE_URL, or unset it to use SQLite in PHONERACK_HOME."


@contextmanager
def _untouched(database: Database) -> Iterator[Connection]:
    """Connects without migrating, and without the settings that normal connections write into a SQLite file."""
    is_file = database.engine.name == "sqlite"
    engine = create_engine(database.engine.url, poolclass=NullPool) if is_file else database.engine
    try:
        with engine.connect() as connection:
            yield connection
    finally:
        engine.dispose()


def _file_of(database: Database) -> Path | None:
    return Path(database.engine.url.database or "") if database.engine.name == "sqlite" else None


def check_database(settings: Settings) -> Iterator[DoctorCheck]:
    written = settings.database_url or ""
    if refusal := written.startswith("postgres") and misread("database", "PHONERACK_DATABASE_URL", written, "@"):
        yield refusal
        return
    store = Database(settings)
    url, file = store.engine.url, _file_of(store)
    where = (
        f"SQLite at {file}"
        if file
        else f"PostgreSQL at {url.host or 'its socket'}:{url.port or 5432}/{url.database or ''}"
    )
    if file and not all(os.access(path, os.W_OK) for path in (file.parent, *([file] * file.exists()))):
        yield failure("database", f"{where} cannot be written", "Make its folder, and let this user write to both.")
    elif file and not file.exists():
        yield ok("database", f"{where}; the first run makes it")
    else:
        try:
            with _untouched(store) as connection:
                yield _schema(connection, where)
        except DBAPIError as error:
            cause = str(error.orig).partition("\n")[0].rpartition("failed: ")[2]
            if file:
                advice = "Restore it from a backup, or move it away to start afresh."
            elif re.search("password|authenticat|does not exist|pg_hba", cause):
                advice = (
                    "Correct the user, password and database in PHONERACK_DATABASE_URL. `createdb` makes a database."
                )
            else:
                advice = _START_POSTGRESQL
            yield failure("database", f"{where}: {' '.join(cause.split())}", advice)


def _schema(connection: Connection, where: str) -> DoctorCheck:
    try:
        current, newest = schema_versions(connection)
    except NewerSchema as error:
        advice = (
            "Install the version that wrote it, or a later one. Or give this one another PHONERACK_HOME and database."
        )
        return failure("database", f"{where}: {error.problem}", advice)
    if current == newest:
        return ok("database", f"{where}, schema {current}")
    may_create = "SELECT has_schema_privilege(current_schema(), 'CREATE')"
    if connection.engine.name == "postgresql" and not connection.exec_driver_sql(may_create).scalar():
        advice = "Make the user its owner: `ALTER DATABASE name OWNER TO user`."
        return failure("database", f"{where}: this user may not create tables", advice)
    return ok("database", f"{where}, {f'schema {current}' if current else 'empty'}; the next run brings it to {newest}")


def aliases(settings: Settings) -> dict[str, str]:
    """Returns the phones' aliases by phone id, or nothing if the database cannot be read."""
    with suppress(PhonerackError, DBAPIError):
        store = Database(settings)
        if (file := _file_of(store)) is None or file.exists():
            with _untouched(store) as connection:
                return {row.id: row.alias for row in connection.execute(select(Phone.id, Phone.alias))}
    return {}
