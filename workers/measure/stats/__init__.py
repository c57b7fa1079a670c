"""The statistics that decide whether one side is slower than the other."""
