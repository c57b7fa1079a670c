"""The SQL store: tables and queries. Only the coordinator and local commands open it."""
