"""Virtual phones: the device side of adb, running commands as host processes."""
