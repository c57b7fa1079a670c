"""Turns runs and imported history into trends, finds the changes in them, and raises alerts."""
