"""Copies every row from one database into another of the same schema. Each may be SQLite or PostgreSQL."""

from typing import Any

from sqlalchemy import JSON, Column, Connection, Table, Text, cast, column, func, select, table

from orchestrator.store.tables import Base, DeletedRun, Run

_BATCH = 200


def filled_tables(connection: Connection) -> list[str]:
    return [one.name for one in Base.metadata.sorted_tables if connection.scalar(select(one.select().exists()))]


def copy_rows(source: Connection, target: Connection) -> None:
    for one in Base.metadata.sorted_tables:
        # JSON travels as its text: parsing it is slow, and would confuse its null with SQL's.
        read = [cast(own, Text).label(own.name) if _is_json(own) else own for own in one.c]
        written = table(one.name, *(column(own.name, None if _is_json(own) else own.type) for own in one.c))
        rows = source.execute(select(*read).order_by(*one.primary_key).execution_options(yield_per=_BATCH))
        for batch in rows.mappings().partitions():
            target.execute(written.insert(), list(map(dict, batch)))
        if target.dialect.name == "postgresql":
            _number_on(target, one)


def _is_json(own: Column[Any]) -> bool:
    return isinstance(own.type, JSON)


def _number_on(target: Connection, one: Table) -> None:
    """Moves a table's sequence past the copied ids. SQLite does this by itself."""
    if (key := one.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(one.name, key.name)
        deleted = target.scalar(select(func.max(DeletedRun.id))) if one.name == Run.__tablename__ else None
        target.execute(select(func.setval(sequence, func.greatest(func.max(key), deleted or 0) + 1, False)))
