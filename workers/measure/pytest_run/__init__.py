"""Runs a build's pytest tests on the host, against the job's phone, and makes a case of each."""
