"""Plans a run: turns a submission and the known phones into builds and jobs."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from orchestrator.config.schema import Selector
from orchestrator.planning.submission import BuildRequest, Submission, SuiteRequest
from pytest_phonerack.selectors import KEYS, satisfies
from workers.common.errors import UsageError
from workers.common.text import suggest
from workers.device.serials import serial_hider, serials_of
from workers.protocol import Cell, DeviceStatus, PhoneFacts
from workers.protocol.quality import BUILT_IN_SCORERS
from workers.runtimes.built_in.pytest_suite import PYTEST
from workers.runtimes.datasets import WITH_DATASET

_MOST_SUSTAINED_SHARE = 0.75


@dataclass(frozen=True)
class Host:
    """A phone's worker, with the names of its runtimes, instruments and scorers if it has listed them."""

    name: str
    plugins: Mapping[str, Collection[str]] | None

    def lacks(self, suite: SuiteRequest) -> str | None:
        """The first thing that the suite needs and this host does not have."""
        scorers = {cell.quality.scorer for cell in suite.cells if cell.quality} - set(BUILT_IN_SCORERS)
        needed = {
            "runtime": [suite.runtime.removesuffix(WITH_DATASET)],
            "instrument": suite.measure.instruments or [],
            "scorer": sorted(scorers),
        }
        plugins = needed if self.plugins is None else self.plugins
        missing = (
            f"{kind} {name}" for kind, names in needed.items() for name in names if name not in plugins.get(kind, ())
        )
        return next(missing, None)


@dataclass(frozen=True)
class CandidatePhone:
    """A phone that the planner may give jobs to.

    A phone that is not `ready` gets no job. If `away` is set, the run reports the phone as missing, with that reason.
    """

    facts: PhoneFacts
    alias: str
    tags: Sequence[str] = ()
    adb_serial: str | None = None
    ready: bool = True
    away: str | None = None
    host: Host | None = None

    def answers_to(self, name: str) -> bool:
        names = (self.alias, self.facts.id, self.facts.serial, self.adb_serial)
        return name.casefold() in [known.casefold() for known in names if known]


@dataclass(frozen=True)
class PlannedJob:
    """One suite, to be run on any one of `phones`. `unfit` says, by cell index, why they cannot run a cell."""

    suite: str
    phones: list[CandidatePhone]
    builds: list[str]
    unfit: dict[int, str]


@dataclass(frozen=True)
class Plan:
    """The jobs and builds of a run, and the phones that it lacks.

    `family_size` is the number of comparisons to correct for in multiple testing. `absences` are messages about what
    cannot be tested, and `away_phones` are the aliases of the missing phones.
    """

    jobs: list[PlannedJob]
    builds: list[tuple[str, str]]  # name and target
    family_size: int
    absences: list[str]
    away_phones: list[str]


def plan_run(
    submission: Submission,
    known: Sequence[CandidatePhone],
    unusable: Sequence[DeviceStatus],
    pinned: Collection[str],
    trusted: bool,
) -> Plan:
    """Plan a submission's builds and jobs. `pinned` lists the suites that will be compared with a baseline."""
    phones, absences = _choose_phones(submission.phones, known, unusable, trusted)
    jobs, away, comparisons = [], set[str](), 0
    for name, suite in submission.suites.items():
        _check_budget(
            name, suite, sides=1 + bool(submission.base) + (name in pinned) if not submission.noise_pairs else 0
        )
        matching = _without_lacking_hosts(suite, [phone for phone in phones if matches(suite.phones, phone)])
        missed = _missed(suite, matching)
        absences += missed.values()
        away.update(phone.alias for phone in phones if phone.away and phone.alias in missed)
        if phones and not matching:
            wanted = suite.phones.model_dump(exclude_none=True, exclude={"one_per"})
            terms = "; ".join(f"{key}: {', '.join(values)}" for key, values in wanted.items())
            absences.append(f"suite {name}: no phone matches {terms}")
        for alike, unfit in _interchangeable(submission, suite, [phone for phone in matching if phone.ready]):
            fit = [cell for cell in suite.cells if cell.index not in unfit]
            jobs.append(PlannedJob(name, alike, list(dict.fromkeys(cell.build for cell in fit)), unfit))
            cases = [case for cell in fit for case in cell.cases]
            # Only comparisons that can fail can raise a false alarm.
            reference_decides = suite.reference_name and (suite.cells[0].expect.limit or suite.cells[0].quality)
            rounds = bool(submission.base) + (name in pinned) + bool(reference_decides)
            comparisons += max(1, rounds) * sum(max(1, len(case.metrics)) for case in cases)
    needed = dict.fromkeys((build, job.phones[0].facts.target) for job in jobs for build in job.builds)
    if absences:  # these appear in reports, which must show no serial
        absences = list(map(_serial_hider(submission, known, unusable), absences))
    return Plan(jobs, list(needed), max(1, comparisons), list(dict.fromkeys(absences)), sorted(away))


def typed_without_serials(
    submission: Submission, known: Sequence[CandidatePhone], unusable: Sequence[DeviceStatus]
) -> Submission:
    """Put aliases in the command that repeats the run, which reports show. Drop it if a serial would remain."""
    typed = submission.invocation
    if not (submission.phones and typed.again):
        return submission
    aliases = {name: phone.alias for name in submission.phones for phone in known if phone.answers_to(name)}
    again = [aliases.get(word, word) if flag == "--phone" else word for flag, word in pairwise(["", *typed.again])]
    is_clean = list(map(_serial_hider(submission, known, unusable), again)) == again
    return submission.model_copy(update={"invocation": typed.model_copy(update={"again": again if is_clean else []})})


def _serial_hider(
    submission: Submission, known: Sequence[CandidatePhone], unusable: Sequence[DeviceStatus]
) -> Callable[[str], str]:
    """Return a function that replaces serials in a message with aliases.

    A phone that was never identified has no alias, and keeps the end of its serial.
    """
    named = {phone.alias: serials_of(phone.facts, phone.adb_serial) for phone in known}
    others = {name for suite in submission.suites.values() for name in suite.phones.serial or ()} - named.keys()
    unnamed = {*others, *(serial for seen in unusable for serial in serials_of(None, seen.adb_serial))}
    return serial_hider([*named.items(), (None, unnamed.difference(*named.values()))])


def _without_lacking_hosts(suite: SuiteRequest, phones: Sequence[CandidatePhone]) -> list[CandidatePhone]:
    """Marks the phones whose hosts cannot run the suite as away, for this suite alone."""
    hosts = {phone.host.name: phone.host for phone in phones if phone.host}
    lacking = {name: what for name, host in hosts.items() if (what := host.lacks(suite))}

    def marked(phone: CandidatePhone) -> CandidatePhone:
        if not (phone.ready and phone.host and (what := lacking.get(phone.host.name))):
            return phone
        why = f"the worker of {phone.alias} lacks the {what}; install it on {phone.host.name}, and restart it"
        if what == f"runtime {PYTEST}":
            why = f"the worker of {phone.alias} has --no-builds, so it runs no tests on its host, {phone.host.name}"
        return replace(phone, ready=False, away=why)

    return list(map(marked, phones))


def _missed(suite: SuiteRequest, matching: Sequence[CandidatePhone]) -> dict[str, str]:
    """Return why each missing phone is away, by alias, unless another phone of its model can stand in."""
    covered = {phone.facts.model for phone in matching if phone.ready and suite.phones.one_per} - {None}
    return {phone.alias: phone.away for phone in matching if phone.away and phone.facts.model not in covered}


def _interchangeable(
    submission: Submission, suite: SuiteRequest, phones: Sequence[CandidatePhone]
) -> list[tuple[list[CandidatePhone], dict[int, str]]]:
    """Group the phones that can share a job, each group with the cells that it cannot run.

    The SoC is part of the grouping, because one model name can cover two SoCs.
    """
    groups: dict[object, tuple[list[CandidatePhone], dict[int, str]]] = {}
    for phone in phones:
        facts = phone.facts
        unfit = {
            cell.index: why for cell in suite.cells if (why := _why_unfit(cell, submission.builds[cell.build], facts))
        }
        kind = (facts.model, facts.soc, facts.target, *unfit) if suite.phones.one_per and facts.model else facts.id
        groups.setdefault(kind, ([], unfit))[0].append(phone)
    return list(groups.values())


def _check_budget(name: str, suite: SuiteRequest, sides: int) -> None:
    sustained_s = 60 * (suite.measure.sustained_minutes or 0) * len(suite.cells) * sides
    if suite.runtime != PYTEST and sustained_s > _MOST_SUSTAINED_SHARE * suite.measure.budget_s:
        raise UsageError(
            f"suite {name}: its sustained runs take {sustained_s:g} s, which leaves too little for the other launches;"
            f" raise budget_s to at least {math.ceil(sustained_s / _MOST_SUSTAINED_SHARE)}"
        )


def _choose_phones(
    names: Sequence[str], known: Sequence[CandidatePhone], unusable: Sequence[DeviceStatus], trusted: bool
) -> tuple[list[CandidatePhone], list[str]]:
    """Return the phones that `names` select (all, if empty), and messages about those that cannot be used.

    Phones that are away are included, so that the run can report them.
    """
    ready = [phone for phone in known if phone.ready or phone.away]
    problems = [seen.problem or seen.state for seen in unusable]
    if not ready and not trusted:
        return [], ["the farm has no untrusted phone, and a fork's code runs on no other", *problems]
    if not ready:
        return [], problems or ["no phone is attached"]
    if not names:
        return ready, problems
    absences = []
    for name in names:
        if any(phone.answers_to(name) for phone in ready):
            continue
        if own := [seen.problem or seen.state for seen in unusable if seen.adb_serial == name]:
            absences += own
        elif any(phone.answers_to(name) for phone in known):
            absences.append(f"{name} is not attached")
        else:
            raise UsageError(f"no phone is called '{name}'; {suggest(name, [phone.alias for phone in ready])}")
    return [phone for phone in ready if any(map(phone.answers_to, names))], absences


def matches(selector: Selector, phone: CandidatePhone) -> bool:
    terms = {key: values for key in KEYS if (values := getattr(selector, key)) is not None}
    return not terms or satisfies(vars(phone.facts) | {"alias": phone.alias, "tags": phone.tags}, terms)


def _why_unfit(cell: Cell, build: BuildRequest, facts: PhoneFacts) -> str | None:
    if build.target not in (None, facts.target):
        return f"the build is for {build.target}, and the phone needs {facts.target}"
    if lacking := [feature for feature in build.needs if feature.casefold() not in facts.all_features]:
        # Vulkan feature names are in mixed case, and CPU feature names are not.
        if not facts.vulkan_features and all(not name.islower() and not name.isupper() for name in lacking):
            return f"does not report its Vulkan features, so it may lack {', '.join(lacking)}"
        return f"lacks {', '.join(lacking)}"
    return None if cell.serves(facts.soc) else f"by_soc has no model for {facts.soc or 'a phone of unknown SoC'}"
