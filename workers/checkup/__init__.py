"""Checks that a user's phone meets the device contract, and writes a report that is safe to share."""
