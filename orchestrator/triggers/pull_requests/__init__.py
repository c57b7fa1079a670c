"""Starts a run for each pull request, and posts its verdict."""
