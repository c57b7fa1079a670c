"""Records how a command starts a run, so that the run's report can end with commands that work."""

from contextlib import suppress

from orchestrator.api_models.runs import Invocation, Revision
from orchestrator.config.project import Project, find_config
from orchestrator.config.settings import Settings
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from workers.client.http import Client
from workers.common.errors import UsageError
from workers.common.text import printable


def invocation_of(builder: SubmissionBuilder, client: Client, settings: Settings) -> Invocation:
    request, path = builder.request, builder.project.document.path
    if not path.is_file() or path.resolve().is_relative_to(settings.scratch.resolve()):
        return Invocation(has_config=False, unchecked=list(request.unchecked))
    may_use_pins = not request.bisecting and (request.baseline or (request.baseline is None and not request.base))
    pinned = [pin["commit"] for pin in client.pages("/baselines") if pin["commit"]] if may_use_pins else []
    return Invocation(
        config=config_flag(builder.project),
        again=[] if request.bisecting or request.noise_pairs else list(map(printable, _words(request))),
        ancestors=[] if request.bisecting else builder.searchable_from(pinned),
    )


def config_flag(project: Project) -> str | None:
    """Returns what `--config` needs, unless the project's config is the one that is found without it."""
    with suppress(UsageError):
        if find_config().resolve() == project.document.path.resolve():
            return None
    return printable(str(project.document.path))


def _words(request: RunRequest) -> list[str]:
    """Spells the request as a `run` command, with the options that can change its verdict."""
    head, base = (
        (one.commit or one.name) if isinstance(one, Revision) else one for one in (request.head, request.base)
    )
    valued = {
        "--base": [base] if base else [],
        "--model": request.models.get("head", ()),
        "--base-model": request.models.get("base", ()),
        "--suite": request.suites,
        "--phone": request.phones,
    }
    switches = {
        "--dirty": request.dirty,
        "--strict": request.strict,
        "--baseline": request.baseline,
        "--no-baseline": request.baseline is False,
        "--no-history": request.history is False,
    }
    options = [word for flag, values in valued.items() for value in values for word in (flag, value)]
    return ["run", *([head] if head else []), *options, *(flag for flag, is_on in switches.items() if is_on)]
