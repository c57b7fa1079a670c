"""A stand-in for GitHub on loopback: one private repository, with its REST API, git, a webhook, an App and a queue.

It follows GitHub's documentation and OpenAPI description, and has never been compared with the live service. A comment
that starts with "Reported" marks what is known only from error messages that users published; "Assumed" marks a guess.

Tests drive the `GitHub` object of `site.py`, whose methods stand for what people do there.
"""

from contextlib import closing, contextmanager

from tests.support.github.server import Server
from tests.support.github.site import GitHub


@contextmanager
def running_github(folder, enterprise=False):
    with Server() as server, closing(GitHub(folder, server.url, enterprise)) as github, server.serving(github):
        yield github
