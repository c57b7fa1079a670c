"""Turns a revision into the files of a build."""
