"""Phonerack's pytest plugin. Every pytest beside Phonerack loads it, so it imports little and starts nothing.

PYTEST_DONT_REWRITE
"""
