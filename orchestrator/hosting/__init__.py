"""Starts the coordinator, the broker and workers: for one command, or as lasting services."""
