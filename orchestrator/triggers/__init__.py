"""Starts nightly and pull-request runs automatically, and reports their results."""
