"""A small project with planted faults, to show a whole run without a phone or a download."""
