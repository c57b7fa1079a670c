"""Task quality: reading datasets, scoring answers, and comparing two sides' scores."""
