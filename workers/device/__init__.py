"""Controls Android phones through an adb server."""
