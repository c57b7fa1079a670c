"""Compare two models, folders of programs or revisions.

It needs no config, and judges speed, memory, output and quality. The run enters no trend.

Exit status: 0 passed, 1 failed, 2 wrong usage, 3 inconclusive or cancelled.

Two models may word their text differently, but it must not be empty, looping or garbled, and perplexity may rise by 2%.
Perplexity is not compared if their tokenizers differ. Two folders or revisions must give the same text, and perplexity
may rise by 1%.

Two revisions use the nearest config if there is one, and are otherwise built as `init` would. The base is taken
exactly, and not as a merge base. Programs that were built for this computer get a virtual phone.
"""

import re
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.api_models.runs import ExitStatus, RunView
from orchestrator.cli.support.options import HtmlFile, JunitFile, MarkdownFile, Phones, Virtual, time_option
from orchestrator.cli.support.output import JsonFlag, tell
from orchestrator.cli.support.report_files import clear_places
from orchestrator.cli.support.session import run_and_report
from orchestrator.compare.comparison import Comparison
from orchestrator.compare.work_out import Question, kind_of, require_two_commits, work_out
from orchestrator.config.project import Project, find_config, load_project
from orchestrator.config.settings import Settings
from orchestrator.init.llama_suites import OPTIONS, PERPLEXITY
from orchestrator.submit.prepare import RunRequest, SubmissionBuilder
from orchestrator.submit.revisions import find_source
from workers.common.blobs import write_atomically
from workers.common.errors import UsageError
from workers.common.text import printable

_TEXT_HELP = (
    "Measure perplexity on this text's first {chunks} chunks of {context} tokens. `--with chunks=N` reads more."
).format_map(OPTIONS[PERPLEXITY])


def compare(
    base: Annotated[str, typer.Argument(metavar="A", help="The base: what you have.")],
    head: Annotated[str, typer.Argument(metavar="B", help="The candidate.")],
    programs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The programs that run two models. Default: the only ones here.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The model that both sides run. Default: the only one here.")
    ] = None,
    text: Annotated[Path | None, typer.Option(metavar="FILE", help=_TEXT_HELP)] = None,
    runtime: Annotated[str | None, typer.Option(metavar="NAME", help="The runtime, if several fit.")] = None,
    options: Annotated[
        list[str] | None,
        typer.Option("--with", metavar="KEY=VALUE", help="An option of the runtime, such as threads=6. Repeatable."),
    ] = None,
    time: Annotated[
        timedelta | None,
        time_option(help="The most to spend on speed. Default: 5m.", least_s=1, most=timedelta(days=7)),
    ] = None,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the config, for `phonerack run`.")] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="For two revisions. Default: the nearest phonerack.yml, if any.")
    ] = None,
    phone: Phones = None,
    virtual: Virtual = None,
    markdown: MarkdownFile = None,
    junit: JunitFile = None,
    html: HtmlFile = None,
    as_json: JsonFlag = False,
) -> None:
    settings = Settings.from_environment()
    question = Question(
        base, head, programs, model, text, runtime, _pairs(options or []), virtual=virtual, names_phones=bool(phone)
    )
    files = {kind: path for kind, path in {"md": markdown, "junit": junit, "html": html}.items() if path}
    clear_places(files)
    kind = "revision" if config else kind_of(question)
    if kind == "revision" and (config := config or _nearest_config()):
        flags = {"programs": programs, "model": model, "text": text, "runtime": runtime, "with": options}
        if given := [flag for flag, value in (flags | {"time": time, "save": save}).items() if value]:
            raise UsageError(f"{base} and {head} are taken for revisions, which {config} governs, so drop --{given[0]}")
        builder = _from_config(load_project(config), question, phone or [], settings)
        raise typer.Exit(ExitStatus.of(run_and_report(builder, virtual, as_json, files).status))

    found = work_out(replace(question, budget_s=time.total_seconds()) if time else question, kind)
    builder = SubmissionBuilder(_project(found, settings), replace(found.request(), phones=phone or ()), settings)
    builder.warnings += [printable(f"not checked: {what}; {why}") for what, why in found.suites.unchecked.items()]
    if save:
        found.save(save.absolute())
    tell(found.describe())
    if found.virtual != virtual:
        tell("These programs are built for this computer, so a virtual phone runs them.")
    run = run_and_report(builder, found.virtual, as_json, files)
    if save:
        tell(f"Saved {save}. To run it again:\n  {found.command(save.absolute())}")
    elif run.status == "inconclusive":
        tips = "For `compare`, --time sets budget_s, and --save FILE writes the config for other settings."
        more_text = " --with chunks=N reads more of a long text." if text else " --text FILE gives more text."
        tell(tips + more_text * _lacks_text(run))
    raise typer.Exit(ExitStatus.of(run.status))


def _pairs(entries: list[str]) -> dict[str, str]:
    if odd := [entry for entry in entries if not re.match(r"[^=]+=.", entry, re.S)]:
        raise UsageError(f"--with takes KEY=VALUE, such as threads=6, not '{odd[0]}'")
    return dict(entry.split("=", 1) for entry in entries)


def _nearest_config() -> Path | None:
    try:
        return find_config()
    except UsageError:
        return None


def _from_config(project: Project, question: Question, phones: list[str], settings: Settings) -> SubmissionBuilder:
    source = find_source(project, settings.mirrors)
    # The base is resolved here, because `run` would take a branch's merge base.
    base, head = (source.revision(name) if source else None for name in (question.base, question.head))
    if base and head:
        require_two_commits(base, head)
    request = RunRequest(question.head, base or question.base, phones=phones, baseline=False, history=False)
    return SubmissionBuilder(project, request, settings, source)


def _project(found: Comparison, settings: Settings) -> Project:
    path = settings.scratch / "compare.yml"
    write_atomically(path, found.config_text(path.parent))
    try:
        return load_project(path)
    except UsageError as error:  # only a value of --with can be wrong, and the user has never seen this file
        place = rf"^{re.escape(str(path))}:\d+: suites\.\w+\.with"
        raise UsageError(re.sub(place, "--with", str(error)).replace("--with.", "--with ", 1)) from error


def _lacks_text(run: RunView) -> bool:
    return any(check.code == "too_few_items" for job in run.jobs for case in job.cases for check in case.checks)
