"""The GitHub forge."""
