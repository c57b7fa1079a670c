"""Virtual phones, which implement the device side of adb and run commands as host processes."""
