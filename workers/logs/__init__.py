"""Parsers for inference tools' logs: the measurements, where the work ran, and why it failed.

Readers take a log a block at a time and keep a limited number of findings, and every regex has bounded repeats. So time
is linear in a log's size, and memory does not grow with it.
"""
