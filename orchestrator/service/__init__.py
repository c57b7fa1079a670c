"""The coordinator and a worker as lasting services."""
