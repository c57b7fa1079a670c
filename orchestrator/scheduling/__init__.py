"""Moves runs forward: matching, leases, dispatch and reconciling."""
