"""The report of one run, in each format."""
