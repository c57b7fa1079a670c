"""Renders the report of one run in each output format."""
