"""Reads the samples of profiled launches, and compares two sides' times. It knows nothing of phones."""
