"""Prepares, starts and watches one launch of a program on a phone."""
