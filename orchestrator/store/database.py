"""Opens the SQLite or PostgreSQL database, and provides read and write transactions."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.orm import Session

from orchestrator.config.settings import Settings
from orchestrator.store import history_tables, trigger_tables  # noqa: F401 - importing defines them
from orchestrator.store.schema import bring_up_to_date
from orchestrator.store.secret_vault import Vault
from workers.common.errors import LabError, UsageError

_TURN_TIMEOUT_S = 30
# SQLite's own wait for a lock cannot be interrupted, so wait in short steps.
_LOCK_STEP_MS = 250
# Errors that waiting does not fix. PostgreSQL's codes are: disk full, I/O error, read-only, insufficient privilege.
_SQLITE_FAILURES = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
)
_POSTGRESQL_FAILURES = ("53100", "58030", "25006", "42501")
# Keys of PostgreSQL's advisory locks.
_WRITING, _COORDINATING = 0x70686F6E, 0x70686F6F


class DatabaseBusy(LabError):
    """The database cannot be used at present, usually because something else holds its lock."""


class DatabaseUnwritable(DatabaseBusy):
    """A write failed for a reason that waiting does not fix, such as a full disk or missing permissions."""


def _sqlite_code(error: DBAPIError) -> int:
    return int(getattr(error.orig, "sqlite_errorcode", 0)) & 0xFF


def _cause(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]


class _Turns:
    """A first-in, first-out lock. With `threading.Lock`, a busy writer could starve the others."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._line: deque[threading.Event] = deque()

    @contextmanager
    def take(self) -> Iterator[None]:
        mine = threading.Event()
        try:
            with self._guard:
                self._line.append(mine)
                self._line[0].set()
            if not mine.wait(_TURN_TIMEOUT_S):
                raise DatabaseBusy("the database does not answer")
            yield
        finally:
            with self._guard:
                self._line.remove(mine)
                if self._line:
                    self._line[0].set()


def _postgresql(url: URL) -> Engine:
    # Without these timeouts, a connection to a server that drops off the network hangs for a quarter of an hour.
    options = {
        "connect_timeout": 10,
        "tcp_user_timeout": 30_000,
        "keepalives_idle": 30,
        "keepalives_interval": 5,
    }
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"), pool_size=10, max_overflow=40, connect_args=options
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        # JIT is off because compiling a query takes far longer than running any of ours.
        connection.execute("SET statement_timeout = '120s'; SET jit = off")
        connection.commit()

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        if connection.get_execution_options().get("writes"):
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_WRITING})")

    return engine


def _begin_writing(connection: Connection, interrupted: Callable[[], bool]) -> None:
    until, driver = time.monotonic() + _TURN_TIMEOUT_S, connection.connection
    driver.execute(f"PRAGMA busy_timeout={_LOCK_STEP_MS}")
    try:
        while True:
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except OperationalError as error:
                if _sqlite_code(error) != sqlite3.SQLITE_BUSY or interrupted() or time.monotonic() > until:
                    raise
    finally:
        driver.execute(f"PRAGMA busy_timeout={1000 * _TURN_TIMEOUT_S}")


def _engine(url: URL, interrupted: Callable[[], bool]) -> Engine:
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgresql(url)
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError("PHONERACK_DATABASE_URL must name a SQLite file or a PostgreSQL database")
    engine = create_engine(url, max_overflow=50, connect_args={"timeout": _TURN_TIMEOUT_S, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # Upgrading a read transaction can fail at once, whatever the timeout, so writers lock up front.
        if connection.get_execution_options().get("writes"):
            _begin_writing(connection, interrupted)
        elif not connection.get_execution_options().get("bare"):
            connection.exec_driver_sql("BEGIN")

    return engine


class Database:
    """The database's connection pool and transactions. Entering it migrates the schema.

    Once `interrupted()` is true, a writer stops waiting for another program's lock. `failure` holds the error of the
    last write that timed out on a lock, or that failed for a reason that waiting does not fix.
    """

    def __init__(self, settings: Settings, interrupted: Callable[[], bool] = lambda: False) -> None:
        try:
            default = URL.create("sqlite", database=str(settings.home / "phonerack.db"))
            self.engine = _engine(make_url(settings.database_url or default), lambda: interrupted() or self.hurried)
        except (ArgumentError, ValueError):
            raise UsageError("PHONERACK_DATABASE_URL is not a database URL") from None
        except ImportError:
            raise UsageError("PostgreSQL needs its driver: install Phonerack with the 'postgresql' extra") from None
        self.vault = Vault(settings)
        self.failure: DatabaseBusy | None = None
        self.hurried = False  # set to stop waiting for locks, like `interrupted`
        self._writer = self.engine.execution_options(writes=True)
        self._turns = _Turns()
        self._coordinating: Connection | None = None

    def __enter__(self) -> Self:
        if self.engine.name == "sqlite":
            with suppress(OSError):  # SQLite would create it world-readable. Its WAL files inherit this mode.
                Path(str(self.engine.url.database)).touch(0o600, exist_ok=False)
        try:
            self._migrate()
        except BaseException as error:
            self.engine.dispose()
            if isinstance(error, DBAPIError):
                raise LabError(f"cannot open the database {self.engine.url.database}: {_cause(error)}") from error
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._let_go()
        self.engine.dispose()

    def _let_go(self) -> None:
        if self._coordinating:
            self._coordinating.invalidate()
            self._coordinating.close()
        self._coordinating = None

    def claim_coordination(self) -> None:
        """Take the PostgreSQL advisory lock that allows one coordinator per database.

        Two coordinators would each lack the other's blobs. Call this again after the server has restarted.
        """
        if self.engine.name != "postgresql":
            return
        if self._coordinating:
            with suppress(DBAPIError):
                self._coordinating.exec_driver_sql("SELECT 1")
                return
        self._let_go()
        self._coordinating = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        if not self._coordinating.exec_driver_sql(f"SELECT pg_try_advisory_lock({_COORDINATING})").scalar():
            self._let_go()
            raise DatabaseBusy(f"another coordinator is using the database {self.engine.url.database}")

    def _migrate(self) -> None:
        with self._writer.begin() as connection:
            bring_up_to_date(connection, self.vault)
            # A migration sets this when free pages may hold secrets, which only rewriting the file removes.
            has_remains = self.engine.name == "sqlite" and connection.exec_driver_sql("PRAGMA user_version").scalar()
        if has_remains:
            with self.engine.connect().execution_options(bare=True) as connection:
                for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)", "PRAGMA user_version=0"):
                    connection.exec_driver_sql(statement)

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with Session(self.engine, autoflush=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """Open a write transaction. Writers run one at a time, so rows cannot change between a read and a write."""
        try:
            with self._turns.take(), Session(self._writer, expire_on_commit=False) as session, session.begin():
                yield session
        except DBAPIError as error:
            code, problem = (
                _sqlite_code(error),
                f"cannot write to the database {self.engine.url.database}: {_cause(error)}",
            )
            if code in _SQLITE_FAILURES or getattr(error.orig, "sqlstate", None) in _POSTGRESQL_FAILURES:
                self.failure = DatabaseUnwritable(f"{problem}; check its disk's space and limits, and its permissions")
            elif code == sqlite3.SQLITE_BUSY:
                self.failure = DatabaseBusy(f"{problem}; end the program that is writing to it")
            else:
                raise
            raise self.failure from error
