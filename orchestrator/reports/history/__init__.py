"""Reports of many runs: trends, alerts and the nightly digest."""
