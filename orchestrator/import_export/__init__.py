"""Imports benchmark history from files, and exports it to them.

An import is checked whole before it is sent. Its rows wait in a temporary SQLite file, which also sorts them into
points, so memory does not grow with them.

Samples of one series with the same date and commit make one point, and without a date those with the same commit do. A
file that gives a point again adds the samples that the point lacks. Rows of one point must agree in `depth`, `os`,
`driver` and `context`.
"""
