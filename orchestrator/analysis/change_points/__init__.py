"""The numerical side of `find_changes`. `window` calls the other modules in turn."""
