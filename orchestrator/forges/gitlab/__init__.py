"""The GitLab forge, where a pull request is called a merge request and a comment a note."""
