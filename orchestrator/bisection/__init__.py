"""Confirming a change and finding its commit, as pure functions of the runs made so far."""
