"""The Gitea forge, which is also for Forgejo."""
