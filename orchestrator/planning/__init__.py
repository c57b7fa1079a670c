"""Decides what a run consists of, given the request and the known phones. This package does no I/O."""
