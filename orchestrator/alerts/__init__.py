"""From runs and imported history to trends, the changes in them, and alerts."""
