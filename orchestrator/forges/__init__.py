"""Clients for the services that host pull requests. `interface.py` says what each must provide."""
