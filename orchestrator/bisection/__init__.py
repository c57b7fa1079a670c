"""Confirms a regression and finds the commit that caused it.

The search is a pure function of the runs made so far. `automatic` drives it for open alerts.
"""
