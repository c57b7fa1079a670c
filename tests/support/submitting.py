"""A project's submission, made as `run` makes it but with no coordinator."""

from orchestrator.config.project import load_project
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.uploads import Uploader
from workers.common.blobs import BlobStore


def blobs():
    return BlobStore(Settings.from_environment().blobs)


def prepare(project, head=None, base=None, config="phonerack.yml", phones=list, owner="local", **request):
    settings = Settings.from_environment()
    builder = SubmissionBuilder(load_project(project.path / config), RunRequest(head, base, **request), settings)
    return builder.submission(Uploader(blobs(), settings.hash_cache, print), owner, phones)


def text_of(file):
    return blobs().path(file.sha256).read_text()


def models_of(submission, suite="main", cell=0):
    """The base's and the head's, as text."""
    files = submission.suites[suite].cells[cell].files
    return [text_of(files[side]["model"]) for side in ("base", "head") if side in files]


def files_of(submission, side="head", build="tool"):
    return {file.path: text_of(file) for file in submission.builds[build].sides[side].files}
