"""Renames, merges and deletes the history of projects and suites, and hides runs from it."""
