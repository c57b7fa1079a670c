"""Turns a project on this machine into a submission, uploading the files that it names."""
