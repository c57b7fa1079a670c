"""Judges a fault test by what the phones themselves noted, set against what was recorded."""

from collections import Counter
from dataclasses import dataclass

# Each launch numbers itself on its phone, and notes it if another is alive. The lock is the kernel's, not Phonerack's.
TOOL = """
exec 9>>"$HOME/alive"
flock -n 9 || echo overlap >>"$HOME/overlaps"
echo $$ >>"$HOME/launches"
launch=$(wc -l <"$HOME/launches")
sleep 0.05
[ ! -e "$HOME/../../filler" ] || { echo "tool: cannot save: No space left on device" >&2; exit 1; }
echo "GOPS=100 LAUNCH=$launch PHONE=$(cat "$HOME/number")"
"""
_LAUNCHES = """
select launches.job_id, launches.cell, max(value) filter (where metric = 'phone'),
       max(value) filter (where metric = 'launch')
from launches join samples on launch_id = launches.id join series on series.id = series_id
group by launches.id having count(*) filter (where metric = 'launch') > 0
"""


@dataclass
class Audit:
    jobs: int
    passed: int
    retried: int
    lost: int
    recorded_twice: int
    overlaps: int
    mixed_phones: int
    false_regressions: int
    not_passed: Counter

    @property
    def violations(self):
        names = ("lost", "recorded_twice", "overlaps", "mixed_phones", "false_regressions")
        return {name: getattr(self, name) for name in names if getattr(self, name)}


def audit(connection, submitted, phone_folders):
    """`submitted` has the number of jobs of each run, as the coordinator first acknowledged it."""

    def rows(sql):
        return connection.execute(sql).fetchall()

    # The jobs that share a suite count as one, which must have measured each cell once.
    jobs = rows("""
        select array_agg(distinct jobs.status), max(jobs.reason) filter (where jobs.status = 'inconclusive'),
               runs.status, count(cases.id),
               count(distinct cell) filter (where exists (select from samples where case_id = cases.id)),
               json_array_length(submission -> 'suites' -> 'main' -> 'cells')
        from jobs join runs on runs.id = run_id left join cases on job_id = jobs.id
        group by runs.id, coalesce(shared_pool, jobs.id::text)
    """)
    whole = [
        set(own) <= {"passed", "skipped"} and cases == measured == cells for own, _, _, cases, measured, cells in jobs
    ]
    explained = [bool(reason) for _, reason, *_ in jobs]
    accounted = sum((ok or why) and job[2] != "running" for ok, why, job in zip(whole, explained, jobs, strict=True))

    launches, cells, phones = rows(_LAUNCHES), {}, {}
    for job, cell, phone, launch in launches:
        cells.setdefault((job, cell), []).append(launch)
        phones.setdefault(job, set()).add(phone)
    assert len(cells) >= sum(whole), "the phones' own numbers must have reached the database"
    notes = [folder / "data/local/tmp/overlaps" for folder in phone_folders]
    side_by_side = sum(len(path.read_text().split()) for path in notes if path.exists())
    # A job's cells take turns, so a gap in a cell's numbers may be a launch of its own job, even one that was lost.
    owners, cells_of = {(phone, launch): job for job, _, phone, launch in launches}, Counter(job for job, _ in cells)
    interleaved = sum(
        owners.get((phone, number), job if cells_of[job] > 1 else None) != job
        for (job, _), numbers in cells.items()
        for phone in phones[job]
        for number in range(int(min(numbers)), int(max(numbers)))
    )
    [(runs, failed_runs)] = rows("select count(*), count(*) filter (where status = 'failed') from runs")
    [(blamed,)] = rows("select count(*) from cases where status = 'failed' or failure is not null")
    [(retried,)] = rows("select count(*) from attempts where job_id is not null and outcome not in ('done', 'yielded')")
    return Audit(
        jobs=sum(submitted.values()),
        passed=sum(whole),
        retried=retried,
        lost=max(0, sum(submitted.values()) - accounted),
        recorded_twice=len(launches) - len({row[2:] for row in launches}) + max(0, runs - len(submitted)),
        overlaps=side_by_side + interleaved,
        mixed_phones=sum(len(seen) > 1 for seen in phones.values()),
        false_regressions=failed_runs + blamed,
        not_passed=Counter(reason for ok, (_, reason, *_) in zip(whole, jobs, strict=True) if not ok),
    )
