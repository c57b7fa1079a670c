"""The bare repository behind the stand-in."""

import os
import subprocess
from pathlib import Path

SETTINGS = {
    "gc.auto": "0",  # commits that were pushed over stay, and can be fetched by their SHA
    "receive.autogc": "false",
    "http.getanyfile": "false",
    "http.receivepack": "false",
    "uploadpack.allowAnySHA1InWant": "true",
    "uploadpack.allowFilter": "true",
    "uploadpack.hideRefs": "refs/forks",  # the branches of forks are kept there
}


def _git(folder, *arguments, stdin=b"", variables=None, check=True):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **(variables or {})}
    command = ["git", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=environment, input=stdin, capture_output=True, timeout=120)
    if check and done.returncode:
        raise RuntimeError(f"{' '.join(command)}: {done.stderr.decode(errors='replace')}")
    return done.stdout


class BareRepository:
    def __init__(self, folder):
        self.path = Path(folder).resolve() / "github.git"
        self.path.mkdir(parents=True)
        _git(self.path, "init", "--quiet", "--bare", "--initial-branch=main", "--template=")
        with (self.path / "config").open("a") as config:
            config.writelines("[{}]\n{} = {}\n".format(*name.split("."), value) for name, value in SETTINGS.items())

    def receive(self, work_tree, revision, ref):
        sha = _git(work_tree, "rev-parse", "--verify", f"{revision}^{{commit}}").decode().strip()
        _git(work_tree, "push", "--quiet", "--force", "--no-verify", self.path, f"{sha}:{ref}")
        return sha

    def point(self, ref, sha):
        _git(self.path, "update-ref", ref, sha)

    def delete(self, ref):
        _git(self.path, "update-ref", "-d", ref)

    def refs(self):
        return dict(
            map(str.split, _git(self.path, "for-each-ref", "--format=%(refname) %(objectname)").decode().splitlines())
        )

    def merge(self, base, head, message, squash):
        """Returns the SHA of a new commit that merges `head` onto `base`."""
        tree = _git(self.path, "merge-tree", "--write-tree", base, head).decode().strip()
        parents = ("-p", base) if squash else ("-p", base, "-p", head)
        author = ("-c", "user.name=GitHub", "-c", "user.email=queue@example.org")
        return _git(self.path, *author, "commit-tree", *parents, "-m", message, tree).decode().strip()

    def commit(self, revision):
        """The SHA of the commit, or None."""
        found = _git(self.path, "rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}", check=False)
        return found.decode().strip() or None

    def serve(self, method, path, query, headers, body):
        """Runs `git http-backend` for a path below the repository's URL. Returns status, headers and body."""
        variables = {
            "GIT_PROJECT_ROOT": str(self.path.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": f"/{self.path.name}/{path}",
            "REQUEST_METHOD": method,
            "QUERY_STRING": query,
            "CONTENT_LENGTH": str(len(body)),
            "CONTENT_TYPE": headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": headers.get("Git-Protocol", ""),
        }
        output = _git(self.path, "http-backend", stdin=body, variables=variables, check=False)
        head, _, content = output.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200").split()[0]), fields, content
