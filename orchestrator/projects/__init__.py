"""Loads a registered project: its settings, secrets, forge, repositories and config."""
