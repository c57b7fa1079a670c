"""API models for projects that are registered for nightly runs and pull requests."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MOST_KEY_BYTES = 16 << 10

Line = Annotated[str, Field(min_length=1, max_length=2000, pattern=r"^[^\x00-\x1f\x7f]+$")]
Secret = Annotated[str, Field(pattern=r"^[!-~]{1,2000}$")]
PrivateKey = Annotated[str, Field(min_length=1, max_length=MOST_KEY_BYTES, pattern=r"^[ -~\n]+$")]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Registration(_Strict):
    """A registered project's settings: its repository, config file, forge and digest recipients.

    `config` is a path in `config_repo` if that is set, or else in `repo`. An absolute path names a file on the
    coordinator's host. `github_app` is the id or client id of the GitHub App to sign in as.
    """

    repo: Line
    config: Line = "phonerack.yml"
    config_repo: Line | None = None
    config_branch: Line | None = None
    folders: list[Line] = Field([], max_length=100)
    forge: Literal["github", "gitea", "gitlab"] | None = None
    forge_api: Line | None = None
    github_app: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,100}$")] | None = None
    poll_s: float = Field(60, ge=1, le=86_400)
    mail_to: list[Line] = Field([], max_length=50)


class Secrets(_Strict):
    """A registered project's credentials."""

    forge_token: Secret | None = None
    github_app_key: PrivateKey | None = None
    webhook_secret: Secret | None = None
    digest_url: Secret | None = None


class ProjectRequest(_Strict):
    """A request to register a project, or with `replace` to change its settings.

    On replacement, the forge token, the App's key and the webhook secret are kept unless new ones are given.
    """

    name: str
    settings: Registration
    secrets: Secrets = Secrets()
    replace: bool = False


class ProjectView(BaseModel):
    """A registered project and its status. `unsent` counts its posts that are waiting in the outbox."""

    name: str
    settings: Registration
    has_digest_url: bool
    next_night: datetime | None
    unsent: int
    problems: list[str]


class NewProject(ProjectView):
    """A project that was just registered, with the details needed to set up its webhook.

    `webhook_fields` has what to enter in the other fields of the forge's form, by their labels.
    """

    webhook_path: str | None
    webhook_url: str | None
    webhook_secret: str | None
    webhook_fields: dict[str, str] = {}
