"""Delivers commit statuses, pull-request comments and nightly digests."""
