"""Renders runs, trends and alerts for the terminal, the dashboard and report files."""
