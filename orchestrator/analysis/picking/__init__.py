"""Chooses what to ship from a run. `phonerack pick` and the trade-off page both rest on this."""
