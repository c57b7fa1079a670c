import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from orchestrator.config.settings import Settings
from orchestrator.store.database import Database
from orchestrator.store.tables import Base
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
