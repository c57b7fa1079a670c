"""Installs a package of plugins for the commands that a test starts."""

import os


def install_plugin(folder, monkeypatch, code, entry_points):
    """`code` becomes the module `my_package`. `entry_points` is the text of its entry_points.txt."""
    (about := folder / "site/mine-1.dist-info").mkdir(parents=True)
    (about.parent / "my_package.py").write_text(code)
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text(entry_points)
    monkeypatch.setenv("PYTHONPATH", str(about.parent), prepend=os.pathsep)
