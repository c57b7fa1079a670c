"""Reports that cover many runs: trends, alerts and the nightly digest."""
