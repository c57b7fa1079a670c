"""Imports benchmark history from files, and exports it to them."""
