"""Opens the database, and brings its schema up to date through Alembic."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from orchestrator.config.settings import Settings
from orchestrator.resources import resource
from workers.errors import LabError, UsageError


def _engine(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        options = {"connect_timeout": 10}
        return create_engine(url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args=options)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("PHONERACK_DATABASE_URL must name a SQLite file or a PostgreSQL database")
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A reader that turns writer can fail at once, whatever the timeout, so writers say so up front.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

    return engine


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(resource("migrations")).replace("%", "%%"))
    return config


class Database:
    def __init__(self, settings: Settings) -> None:
        try:
            default = URL.create("sqlite", database=str(settings.home / "phonerack.db"))
            self.engine = _engine(make_url(settings.database_url or default))
        except (ArgumentError, ValueError):
            raise UsageError("PHONERACK_DATABASE_URL is not a database URL") from None
        except ImportError:
            raise UsageError("PostgreSQL needs its driver: install Phonerack with the 'postgresql' extra") from None
        self._writer = self.engine.execution_options(writes=True)
        self._write_lock = threading.Lock()

    def __enter__(self) -> Self:
        try:
            self._migrate()
        except BaseException as error:
            self.engine.dispose()
            if isinstance(error, DBAPIError):
                cause = str(error.orig).partition("\n")[0]
                raise LabError(f"cannot open the database {self.engine.url.database}: {cause}") from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.dispose()

    def _migrate(self) -> None:
        with self._writer.begin() as connection:
            config = alembic_config(connection)
            known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
            current = MigrationContext.configure(connection).get_current_revision()
            if current is not None and current not in known:
                raise UsageError(f"the database is from a newer Phonerack (schema {current}); upgrade Phonerack")
            if current != known[0]:
                command.upgrade(config, "head")

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Writers take turns, so a decision cannot act on rows that changed under it."""
        with self._write_lock, Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session
