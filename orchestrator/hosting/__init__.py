"""Starts the coordinator, the broker and workers, either for one command or as long-running services."""
