"""Everything done on a host with phones. Private unless docs/python.md lists the name."""
