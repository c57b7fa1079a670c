"""Computes the geometry of charts, which the templates draw as SVG."""
