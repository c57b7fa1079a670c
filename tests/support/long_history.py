"""A long history, made in one call of git."""

import subprocess
import textwrap

from tests.support.projects import Project


def make_history(path, versions):
    """Each version is the files that its commit changes. Returns the project and its commits."""
    project, stream = Project(path), []
    project.git("init", "--quiet", "--initial-branch=main")
    for number, files in enumerate(versions):
        stream.append(f"commit refs/heads/main\ncommitter Test <test@localhost> {1_700_000_000 + number} +0000")
        for header, text in [("", f"Change {number}"), *((f"M 644 inline {k}\n", v) for k, v in files.items())]:
            text = textwrap.dedent(text)
            stream.append(f"{header}data {len(text.encode())}\n{text}")
    command = ["git", "fast-import", "--quiet", "--force"]
    subprocess.run(command, cwd=path, input="\n".join(stream).encode(), check=True, timeout=60)
    project.git("reset", "--quiet", "--hard", "main")
    return project, project.git("rev-list", "--reverse", "main").split()
