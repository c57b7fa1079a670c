"""Marks the schema of release 0.1.0, where upgrades start. A new database is made from the tables instead."""

revision = "0005"
down_revision = None
