"""The SQL store. Only the coordinator and local commands open it."""
