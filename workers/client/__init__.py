"""The client of the coordinator's API, which both workers and the command line use."""
