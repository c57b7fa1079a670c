"""Computes the geometry of charts, which the templates draw as SVG.

SVG is small, and shows where scripts are blocked, as in CI viewers and mail. Only flame graphs and the trade-off page's
controls need scripts, which the page allows by their hashes.
"""
