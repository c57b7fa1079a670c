"""The schema and its migrations, on both databases."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, timezone

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect, select

from orchestrator.config.settings import Settings
from orchestrator.store.database import Database, DatabaseBusy
from orchestrator.store.schema import alembic_config
from orchestrator.store.tables import Base, Worker
from workers.common.errors import UsageError

pytestmark = pytest.mark.usefixtures("either_database")


def opened():
    return Database(Settings.from_environment())


@contextmanager
def unmigrated():
    engine = opened().engine
    with engine.begin() as connection:
        yield connection
    engine.dispose()


def contents():
    with unmigrated() as connection:
        names = inspect(connection).get_table_names()
        return {name: connection.exec_driver_sql(f"select * from {name}").all() for name in names}


def test_a_new_database_has_the_tables_and_the_newest_version():
    with opened() as database, database.engine.connect() as connection:
        assert compare_metadata(context := MigrationContext.configure(connection), Base.metadata) == []
        assert (
            context.get_current_revision() == ScriptDirectory.from_config(alembic_config(connection)).get_current_head()
        )


def test_a_database_from_a_later_release_is_refused_untouched():
    with opened() as database, database.engine.begin() as connection:
        connection.exec_driver_sql("insert into workers (name, seen_at, unusable) values ('w', '2026-01-01', '[]')")
        connection.exec_driver_sql("drop table tokens")
        connection.exec_driver_sql("update alembic_version set version_num = '9999'")
    before = contents()
    with pytest.raises(UsageError, match="from a newer Phonerack"), opened():
        pass
    assert contents() == before


def test_times_come_back_as_the_same_moment():
    moment = datetime(2026, 3, 29, 2, 30, 0, 123456, timezone(timedelta(hours=8)))
    with opened() as database:
        with database.writing() as session:
            session.add(Worker(name="w", seen_at=moment))
        with database.reading() as session:
            assert session.scalar(select(Worker.seen_at)) == moment


def test_writers_take_turns_even_from_separate_programs():
    def count(database):
        for _ in range(25):
            with database.writing() as session:
                worker = session.get(Worker, "w")
                worker.tools = [*worker.tools, "one more"]

    with opened() as first, opened() as second:
        with first.writing() as session:
            session.add(Worker(name="w", seen_at=datetime.now(UTC)))
        threads = [threading.Thread(target=count, args=(database,)) for database in (first, second)]
        for action in (threading.Thread.start, threading.Thread.join):
            list(map(action, threads))
        with first.reading() as session:
            assert len(session.get(Worker, "w").tools) == 50


@pytest.mark.parametrize("either_database", ["postgresql"], indirect=True)
def test_a_shared_database_has_one_coordinator():
    with opened() as first, opened() as second:
        first.claim_coordination()
        first.claim_coordination()
        with pytest.raises(DatabaseBusy, match="another coordinator"):
            second.claim_coordination()
