"""The entry point for `python -m orchestrator`."""

from orchestrator.cli import main

main()
