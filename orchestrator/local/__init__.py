"""A whole farm on one machine, for the length of one command."""
