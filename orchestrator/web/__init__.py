"""The coordinator's HTTP API and web dashboard."""
