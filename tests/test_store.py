import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine

from orchestrator.config.settings import Settings
from orchestrator.resources import resource
from orchestrator.store.database import Database
from orchestrator.store.tables import Base, Worker
from tests.support.projects import query
from workers.errors import UsageError


def test_the_migrations_make_exactly_the_tables():
    with Database(Settings.from_environment()) as database, database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_database_from_a_later_release_is_refused_untouched():
    with Database(Settings.from_environment()) as database, database.engine.begin() as connection:
        connection.exec_driver_sql("update alembic_version set version_num = '9999'")
    with pytest.raises(UsageError, match="from a newer Phonerack"), Database(Settings.from_environment()):
        pass
    assert query("select * from alembic_version") == [("9999",)]


def test_rows_of_the_first_schema_survive_the_migrations():
    settings, config = Settings.from_environment(), Config()
    config.set_main_option("script_location", str(resource("migrations")))
    engine = create_engine(f"sqlite:///{settings.home}/phonerack.db")
    with engine.begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0001")
        connection.exec_driver_sql("insert into workers values ('w', '2026-01-01 00:00:00', '[]')")
    engine.dispose()
    with Database(settings) as database, database.reading() as session:
        assert session.get(Worker, "w").tools == []
