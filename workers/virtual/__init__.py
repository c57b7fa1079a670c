"""Virtual phones, which implement the device side of adb and run commands as host processes.

- `getprop`, `dumpsys`, `cmd`, `settings`, `input`, `taskset`, `pm`, `am`, `run-as`, `pidof`, `log`, `logcat` and
  `reboot` are simulated, and never reach the host's own. Its loopback is your computer's.
- It cannot run Android code. If an APK has a shell script at `assets/virtual.sh`, that runs as the app, with `am`'s
  arguments.
- Temperatures are fixed, and clocks and pinning are only reported: they do not change its speed.
- `/data`, `/sys` and the like are mapped in command lines, but not inside pushed scripts or programs.
"""
