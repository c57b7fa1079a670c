"""What inference tools print: their figures, where the work ran, and why it failed.

Readers take a log a block at a time and keep a limited number of findings, and every pattern's repeats
are bounded. So time is linear in a log's size, and memory does not grow with it.
"""
