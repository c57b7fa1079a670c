"""`import` and `export` in the test's own process."""

import json
from pathlib import Path

from typer.testing import CliRunner

from orchestrator.cli.app import app
from orchestrator.import_export.importing import batches, read_files
from orchestrator.import_export.readers.json_points import NamedPoint
from orchestrator.import_export.samples import ImportOptions, Notes

HEADER = "date,commit,phone,case,metric,value\n"


def saved(content, name="history.txt"):
    """In the current folder. Its name says nothing of its format."""
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


def read(content, notes=None, **options):
    """The points that an import would send."""
    with read_files([saved(content)], ImportOptions(**options), notes or Notes()) as spool:
        series = [one for batch in batches(spool.points()) for one in json.loads(batch)]
    return [NamedPoint(**one, **point) for one in series for point in one["points"]]


def command(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def imported(*arguments, stdin=None):
    counts = json.loads(command("import", "--json", *arguments, stdin=stdin).stdout)
    return counts["imported"], counts["duplicates"]


def exported(*arguments):
    return json.loads(command("export", "--json", *arguments).stdout)
