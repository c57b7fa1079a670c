"""Implements `phonerack compare`, which works out a config from two models, folders or revisions."""
