"""Builds a revision: checkout, toolchains, recipes and cache keys."""
