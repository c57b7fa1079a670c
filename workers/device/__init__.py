"""A phone, reached through a real adb server."""
