"""`phonerack import` against a coordinator."""

import pytest

from orchestrator.import_export import importing
from tests.support.coordinator import phone
from tests.support.import_export import HEADER, command, exported, imported, read, saved
from tests.support.projects import query
from workers.common.errors import UsageError
from workers.protocol import PhoneFacts

ROWS = [
    f"2026-03-0{day},c{day},s25,tg128,decode_tps,{value}\n" for day, value in ((1, 5), (1, 5), (1, 6), (2, 7), (3, 8))
]


def test_importing_again_adds_nothing_however_the_rows_are_cut_or_ordered(
    either_database, cli_on_coordinator, monkeypatch
):
    monkeypatch.setattr(importing, "MOST_RECORDS", 2)
    start, whole = saved(HEADER + ROWS[0] + ROWS[3], "start"), saved(HEADER + "".join(ROWS), "whole")
    assert imported(start) == (2, 0)
    assert imported(whole, whole, start) == (3, 9)
    assert imported("-", stdin=HEADER + "".join(ROWS[::-1])) == (0, 5)
    assert [point["samples"] for point in exported()] == [[5, 5, 6], [7], [8]]
    undated = saved("commit,case,metric,value\nc1,a,m,1\nc1,a,m,1\nc3,a,m,2\nc2,a,m,3\n")
    assert [imported(undated), imported(undated)] == [(4, 0), (0, 4)]


def test_one_bad_line_in_the_last_file_adds_nothing(cli_on_coordinator):
    good, bad = saved(HEADER + "".join(ROWS), "good"), saved(HEADER + ROWS[0] + ROWS[1].replace("5\n", "x\n"), "bad")
    with pytest.raises(UsageError, match=r"^bad, line 3: the value 'x' is not a number"):
        command("import", good, bad)
    assert exported() == []


def test_a_name_that_fits_two_phones_adds_nothing(cli_on_coordinator, monkeypatch):
    monkeypatch.setattr(importing, "MOST_RECORDS", 2)
    twins = [phone(name).model_copy(update={"facts": PhoneFacts(id=name, serial="TWIN")}) for name in ("p1", "p2")]
    cli_on_coordinator.beat(phones=twins)
    with pytest.raises(UsageError, match="several phones are called 'TWIN'"):
        command("import", saved(HEADER + "".join(ROWS) + ROWS[0].replace("s25", "TWIN")))
    assert exported() == []


def test_commits_are_ordered_by_the_repository_and_not_by_their_dates(cli_on_coordinator, project, tmp_path):
    first, second = project.git("rev-parse", "HEAD"), project.commit({})
    project.git("checkout", "--quiet", "-b", "side", first)
    for number in range(3):
        project.commit({"side": str(number)})
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", "side")
    project.git("tag", "--annotate", "v3", "-m", "A release")
    rows = [f"2026-03-0{day},{name},s25,a,m,1\n" for day, name in enumerate(("v3", second[:9].upper(), first), 1)]
    imported(saved(HEADER + "".join(rows)), "--repo", project.path)
    [trend] = cli_on_coordinator.client.pages("/trends")
    assert [(point["depth"], point["time"][9]) for point in trend["points"]] == [(1, "3"), (2, "2"), (3, "1")]
    project.git("clone", "--quiet", "--depth=2", project.path.as_uri(), tmp_path / "shallow")
    assert [point.depth for point in read(HEADER + "".join(rows), repo=tmp_path / "shallow")] == [None] * 3
    with pytest.raises(UsageError, match="cannot read the repository"):
        read(HEADER, repo=tmp_path / "nowhere")


@pytest.mark.slow
def test_the_command_needs_no_flag_and_no_farm(project):
    head = project.git("rev-parse", "HEAD")
    project.write({"old.csv": f"{HEADER}2026-03-01,{head},s25,run,gops,5\n", "bad.csv": HEADER + "1,2,3,4,5,6\n"})
    done = project.phonerack("import", "old.csv")
    assert done.stdout == "Imported 1 sample.\n"
    assert f"The project is taken to be '{project.path.name}'" in done.stderr
    assert query("SELECT depth, value FROM points") == [(1, 5)]
    done = project.phonerack("import", "bad.csv")
    assert (done.returncode, done.stdout) == (2, "") and "bad.csv, line 2: '1' is not a date" in done.stderr


def test_a_wide_table_is_stored_as_its_flags_say(cli_on_coordinator):
    table = saved("date,tag,ttft,gain\n2026-03-01,a,0.5,1.5\n2026-03-02,a,0.25,1.75\n")
    flags = ("--metric", "ttft=ttft_s", "--case", "chat", "--ignore", "tag", "--higher", "gain")
    assert [imported(table, *flags), imported(table, *flags)] == [(4, 0), (0, 4)]
    assert sorted((p["case"], p["metric"], p.get("unit"), p["better"], *p["samples"]) for p in exported()) == [
        ("chat", "gain", None, "higher", 1.5),
        ("chat", "gain", None, "higher", 1.75),
        ("chat", "ttft_s", "s", "lower", 0.25),
        ("chat", "ttft_s", "s", "lower", 0.5),
    ]
