"""Readers for each file format that `phonerack import` accepts, and for the values in such files."""
