"""Decides, remembers, judges and tells. Private unless docs/python.md lists the name."""
