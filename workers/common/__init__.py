"""Utilities that both the orchestrator and workers use."""
