"""Register, rename, merge or delete projects."""

import json
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import httpx
import typer

from orchestrator.api_models.projects import MOST_KEY_BYTES, NewProject, ProjectView
from orchestrator.cli.support.confirmation import YesFlag
from orchestrator.cli.support.connection import connect, segment
from orchestrator.cli.support.housekeeping import change_history
from orchestrator.cli.support.options import span, time_option
from orchestrator.cli.support.output import JsonFlag, print_json, show, tell, write
from orchestrator.config.settings import Settings
from orchestrator.hosting.find_coordinator import find_farm
from orchestrator.reports.terminal_tables import table
from workers.build.git import is_url
from workers.common.errors import UsageError
from workers.common.text import saved_decoder

project = typer.Typer(no_args_is_help=True)
Name = Annotated[str, typer.Argument(metavar="NAME", help="The project's name.")]
_FIRST_FETCH_S = 3600


def _as_url(location: str) -> str:
    if is_url(location):
        return location
    if not Path(location).expanduser().is_dir():
        raise UsageError(f"{location} is neither a folder nor a git URL, such as https://github.com/OWNER/NAME")
    return Path(location).expanduser().resolve().as_uri()


def _token(forge: str, settings: Settings, replace: bool) -> str | None:
    token = {"GitHub": settings.github_token, "Gitea": settings.gitea_token, "GitLab": settings.gitlab_token}[forge]
    if token or replace or not sys.stdin.isatty():
        return token
    return str(typer.prompt(f"{forge} token", hide_input=True, err=True)).strip()


def _chosen_forge(**flags: object) -> str | None:
    """Returns the name of the one forge whose flags were given, if any."""
    chosen = [name for name, given in flags.items() if given]
    if len(chosen) > 1:
        raise UsageError(f"a project has one forge, but the flags are for {' and '.join(chosen)}")
    return chosen[0] if chosen else None


def _app_key(file: Path | None, settings: Settings) -> str | None:
    """Returns the App's PEM key with plain line breaks, which a variable often holds as `\\n`."""
    text = settings.github_app_key
    if file:
        with file.open("rb") as opened:
            text = saved_decoder(errors="replace").decode(opened.read(MOST_KEY_BYTES + 1), final=True)
    if text is None:
        return None
    text = "\n".join(line.strip() for line in text.replace("\\n", "\n").splitlines())
    if "PRIVATE KEY-----" not in text or not text.isascii() or len(text) > MOST_KEY_BYTES:
        raise UsageError(f"{file or 'PHONERACK_GITHUB_APP_KEY'} does not hold the text of an App's .pem file")
    return text


@project.command()
def add(
    name: Name,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="A git URL, or a folder on the coordinator's host.")],
    config: Annotated[
        str,
        typer.Option(
            metavar="PATH", help="The config's path in the repository, or the full path of a file in a --folder."
        ),
    ] = "phonerack.yml",
    config_repo: Annotated[
        str | None, typer.Option(metavar="REPO", help="The config's repository, if it is not the code's.")
    ] = None,
    config_branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Always read the config from this branch.")
    ] = None,
    folder: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A folder whose files the config may use. Repeatable.")
    ] = None,
    github: Annotated[
        bool, typer.Option("--github", help="Test its pull requests, with the token in PHONERACK_GITHUB_TOKEN.")
    ] = False,
    github_api: Annotated[
        str | None, typer.Option(metavar="URL", help="GitHub's API address. Default: derived from REPO's host.")
    ] = None,
    github_app: Annotated[
        str | None, typer.Option(metavar="ID", help="Sign in as this GitHub App instead of with a token.")
    ] = None,
    github_app_key: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", exists=True, dir_okay=False, help="The App's private key; or PHONERACK_GITHUB_APP_KEY."
        ),
    ] = None,
    gitea: Annotated[
        bool,
        typer.Option("--gitea", "--forgejo", help="Test its pull requests, with the token in PHONERACK_GITEA_TOKEN."),
    ] = False,
    gitea_api: Annotated[
        str | None, typer.Option(metavar="URL", help="Gitea's or Forgejo's API address. Default: derived from REPO.")
    ] = None,
    gitlab: Annotated[
        bool, typer.Option("--gitlab", help="Test its merge requests, with the token in PHONERACK_GITLAB_TOKEN.")
    ] = False,
    gitlab_api: Annotated[
        str | None, typer.Option(metavar="URL", help="GitLab's API address. Default: derived from REPO's host.")
    ] = None,
    poll: Annotated[
        timedelta, time_option(least_s=1, most=timedelta(days=1), help="How often to ask for pull requests.")
    ] = span("1m"),
    mail: Annotated[
        list[str] | None, typer.Option(metavar="ADDRESS", help="Email each digest to this address. Repeatable.")
    ] = None,
    digest_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A Slack-compatible webhook for digests; or PHONERACK_DIGEST_URL.")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace a registered project's settings.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Register a repository, after fetching it and checking its config."""

    if github_app_key and not github_app:
        raise UsageError("--github-app-key needs --github-app, with the App's id")
    forge = _chosen_forge(
        GitHub=github or github_api or github_app, Gitea=gitea or gitea_api, GitLab=gitlab or gitlab_api
    )
    described = {
        "repo": _as_url(repo),
        "config": config.removeprefix("./"),
        "config_repo": config_repo and _as_url(config_repo),
        "config_branch": config_branch,
        "folders": folder or [],
        "forge": forge and forge.lower(),
        "forge_api": github_api or gitea_api or gitlab_api,
        "github_app": github_app,
        "poll_s": poll.total_seconds(),
        "mail_to": [address.strip() for given in mail or () for address in given.split(",")],
    }
    settings = Settings.from_environment()
    secrets = {
        "forge_token": _token(forge, settings, replace) if forge and not github_app else None,
        "github_app_key": _app_key(github_app_key, settings) if github_app else None,
        "webhook_secret": settings.webhook_secret,
        "digest_url": digest_url or settings.digest_url,
    }
    body = json.dumps({"name": name, "settings": described, "secrets": secrets, "replace": replace}).encode()
    with connect(settings) as client:
        tell("Fetching it and reading its config.")
        answer = client.call("POST", "/projects", body, patience_s=0, timeout=httpx.Timeout(_FIRST_FETCH_S, connect=10))
    added = NewProject.model_validate_json(answer)
    if as_json:
        print_json(added)
        return
    write(_described(added, settings))
    if not find_farm(settings):
        tell("Nothing runs until `phonerack serve` does.")


def _described(added: NewProject, settings: Settings) -> str:
    lines = [f"{added.name} is registered."]
    if added.next_night:
        lines.append(f"Next night: {_next_night(added)}. Digests go to: {_receivers(added) or 'nobody; see --mail'}.")
    else:
        lines.append("Its config has no `nightly`.")
    if added.webhook_path:
        url = added.webhook_url or f"{settings.url or 'https://COORDINATOR'}{added.webhook_path}"
        fields = {"URL": url, "Secret": added.webhook_secret, **added.webhook_fields}
        lines.append("Pull requests are polled. To hear of them at once, add this webhook:")
        lines += [f"  {label:<{max(map(len, fields))}}  {value}" for label, value in fields.items()]
    return "\n".join(lines) + "\n"


def _next_night(view: ProjectView) -> str:
    return f"{view.next_night.astimezone():%F %H:%M %Z}" if view.next_night else ""


def _receivers(view: ProjectView) -> str:
    return ", ".join([*view.settings.mail_to, *(["a webhook"] if view.has_digest_url else [])])


@project.command("list")
def list_projects(as_json: JsonFlag = False) -> None:
    """List projects, and what is wrong with any."""

    with connect() as client:
        found = [ProjectView.model_validate(item) for item in client.pages("/projects")]
    if as_json:
        print_json(found)
    elif found:
        headers = ("project", "repository", "next night", "digests", "pull requests", "unsent")
        rows = [
            (v.name, v.settings.repo, _next_night(v), _receivers(v), v.settings.forge, v.unsent or "") for v in found
        ]
        show(lambda console: console.print(table(headers, rows)))
        for view in found:
            for problem in view.problems:
                tell(f"{view.name}: {problem}")
    else:
        tell("No project is registered. Try `phonerack project add`.")


@project.command()
def nightly(name: Name) -> None:
    """Start a nightly run now, with its digest."""

    settings = Settings.from_environment()
    if not find_farm(settings):
        raise UsageError("this needs a farm: set PHONERACK_URL, or start `phonerack serve`")
    with connect(settings) as client:
        client.call("POST", f"/projects/{segment(name)}/nightly", patience_s=0)
    tell(
        "It will be in `phonerack runs` shortly: after any night that is under way, and once a coordinator that has"
        " just started has waited for its workers. If not, an admin's `phonerack project list` says why."
    )


@project.command()
def remove(name: Name) -> None:
    """Stop watching a project. Its results stay."""

    with connect() as client:
        client.call("DELETE", f"/projects/{segment(name)}")
    tell(f"{name} is removed. Its results stay.")


@project.command()
def rename(
    name: Name,
    new: Annotated[str, typer.Argument(metavar="NEW", help="A name that has no history.")],
    as_json: JsonFlag = False,
) -> None:
    """Rename a project, keeping its runs, trends, baselines and alerts."""
    with connect() as client:
        change_history(client, "rename", name, None, new, True, as_json)


@project.command()
def merge(
    name: Name,
    into: Annotated[str, typer.Argument(metavar="INTO", help="The project that stays, with its baselines.")],
    yes: YesFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Join a project's history to another's."""
    with connect() as client:
        change_history(client, "merge", name, None, into, yes, as_json)


@project.command()
def delete(name: Name, yes: YesFlag = False, as_json: JsonFlag = False) -> None:
    """Delete a project's runs, trends, baselines and alerts."""
    with connect() as client:
        change_history(client, "delete", name, None, None, yes, as_json)
