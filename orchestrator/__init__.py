"""Phonerack's coordinator and command line: plans and schedules runs, stores results and reports them.

A name is private unless docs/extending.md lists it.
"""
