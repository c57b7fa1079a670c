"""A stand-in for GitLab on loopback, under a sub-path: one private project in a subgroup.

Its pipelines, statuses and notes follow GitLab's source, and the rest its documentation. It has never been compared
with a running GitLab. Tests drive the `GitLab` object of `site.py`, which has the methods of the stand-in for GitHub.
"""

from contextlib import contextmanager

from tests.support.github.server import Server
from tests.support.gitlab.api import GitLabHandler
from tests.support.gitlab.site import GitLab


@contextmanager
def running_gitlab(folder):
    with Server() as server:
        server.RequestHandlerClass = GitLabHandler
        with server.serving(gitlab := GitLab(folder, f"{server.url}/lab")):
            yield gitlab
