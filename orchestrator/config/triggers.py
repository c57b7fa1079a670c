"""The parts of phonerack.yml that say when to run: `nightly`, `pull_requests` and `bisect`."""

import difflib
import re
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Self

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, Field, model_validator

from workers.protocol.expectations import ConfigModel, OneOrMore, Text

_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}
_FIELDS = 'five fields (minute, hour, day, month, weekday), such as "0 2 * * *"'


def _cron(text: str) -> str:
    fields = _SHORTHANDS.get(text.strip(), text).split()
    if len(fields) != 5:
        raise ValueError(f"expected {_FIELDS}, not {len(fields)}")
    try:
        next(CronSim(" ".join(fields), datetime.now(UTC)))
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; expected {_FIELDS}") from None
    except StopIteration:
        raise ValueError("no date matches it") from None
    return " ".join(fields)


def _timezone(text: str) -> str:
    try:
        zoneinfo.ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        known = sorted(zoneinfo.available_timezones())
        by_city = [name for name in known if name.casefold().endswith("/" + text.casefold().replace(" ", "_"))]
        close = by_city or difflib.get_close_matches(text, known, n=1)
        advice = f"did you mean '{close[0]}'?" if close else "use a name such as Asia/Shanghai or UTC"
        raise ValueError(f"no time zone is called '{text}'; {advice}") from None
    return text


def _one_ref(text: str) -> str:
    if set(text) & set("*?["):
        raise ValueError("names one branch or tag; for the newest tag that matches a pattern, use 'tag'")
    return text


def _path_pattern(text: str) -> str:
    from pathspec import GitIgnoreSpec

    if "\\" in text or text.startswith("#"):
        raise ValueError("write folders with /, and do not start with #")
    plain = re.sub(r"^(!?)\./", r"\1/", text)
    GitIgnoreSpec.from_lines([plain])
    return plain


class Nightly(ConfigModel):
    cron: Annotated[Text, AfterValidator(_cron)] = Field(
        description='Minute, hour, day, month and weekday, such as "0 2 * * *".'
    )
    timezone: Annotated[Text, AfterValidator(_timezone)] = Field("UTC", description="Such as Asia/Shanghai.")
    ref: Annotated[Text, AfterValidator(_one_ref)] | None = Field(None, description="The branch or tag to test.")
    tag: Text | None = Field(None, description="Test the newest tag that matches this pattern.")
    suites: OneOrMore[Text] | None = Field(None, description="Default: every suite.")

    @model_validator(mode="after")
    def _one_revision(self) -> Self:
        if self.ref and self.tag:
            raise ValueError("needs ref or tag, not both")
        return self

    @property
    def zone(self) -> zoneinfo.ZoneInfo:
        return zoneinfo.ZoneInfo(self.timezone)

    def slots_after(self, moment: datetime) -> Iterator[datetime]:
        """Yields the scheduled times after `moment`, in UTC.

        A time that daylight saving skips comes right after the clock change. A time that it repeats comes once.
        """
        slots = (slot.astimezone(UTC) for slot in CronSim(self.cron, moment.astimezone(self.zone)))
        return (slot for slot in slots if slot > moment)


class Bisect(ConfigModel):
    """The settings for automatic bisection of alerts.

    `budget_s` is the phone and build time allowed for one alert. With 0, alerts are only confirmed.
    """

    budget_s: float = Field(
        7200, ge=0, le=30 * 86_400, description="Phone and build time for one alert. 0 only confirms it."
    )


class PullRequestRule(ConfigModel):
    """A rule that chooses suites for a pull request.

    Every key must match, and a list means any of its values. Without `suites`, the rule chooses all suites.
    """

    suites: OneOrMore[Text] | None = Field(None, description="Default: every suite.")
    paths: OneOrMore[Annotated[Text, AfterValidator(_path_pattern)]] | None = Field(
        None, description="Only if it changes a file that matches, as in .gitignore."
    )
    labels: OneOrMore[Text] | None = Field(None, description="Only if it has one of these labels.")
    branches: OneOrMore[Text] | None = Field(None, description="Only if it targets one of these branches.")
    drafts: bool = Field(True, description="Whether drafts run too.")
