"""One view of a run, rendered for the terminal and as HTML."""
