"""What real phones need before they measure well: makers' switches, a lit and unlocked screen, and enough cores."""

from dataclasses import replace

import pytest

from orchestrator.config.schema import Selector
from orchestrator.config.sources import ModelSource
from orchestrator.planning.plan import CandidatePhone, matches
from workers.common.errors import JobAborted
from workers.device.adb_device import AdbDevice
from workers.device.conditions import steady
from workers.device.facts import read_facts
from workers.device.screen import is_locked
from workers.measure.launch.cpu_pinning import pin
from workers.protocol import PhoneFacts
from workers.runtimes import Place
from workers.runtimes.built_in.litert_lm import LitertLmOptions
from workers.runtimes.built_in.llama_bench import BenchOptions
from workers.runtimes.usage import Usage
from workers.virtual.profiles import PROFILES

REFUSING = """#!/bin/sh
[ "$1" = get ] && echo 0 && exit
printf 'java.lang.SecurityException: needs WRITE_SECURE_SETTINGS\\n\\tat Provider.put\\n' >&2; exit {}
"""


def darken(virtual, secure):
    state = virtual.system.folder / "state"
    (state / "dumpsys-power").write_text("  mWakefulness=Asleep\n")
    (state / "dumpsys-window").write_text(f"  showing=true\n  secure={secure}\n")
    return lambda name: (state / name).read_text().strip()


@pytest.mark.parametrize("status", [255, 0])
def test_a_refused_setting_keeps_its_cause_and_names_the_switch(adb, attach_phone, status):
    virtual = attach_phone()
    (virtual.system.folder / "system/bin/settings").write_text(REFUSING.format(status))
    with steady(AdbDevice(adb, virtual.adb_serial), "keep", False) as conditions:
        (refusal,) = conditions.refused
    assert conditions.held == []
    assert "needs WRITE_SECURE_SETTINGS" in refusal and "Disable permission monitoring" in refusal


def test_a_phone_on_battery_and_the_network_is_kept_awake_and_put_back(adb, attach_phone):
    virtual = attach_phone(replace(PROFILES["flagship"], plugged_in=False))
    read = darken(virtual, "false")
    with steady(AdbDevice(adb, virtual.adb_serial), "keep", False) as conditions:
        assert (conditions.held, read("dumpsys-power")) == (["screen on"], "mWakefulness=Awake")
        assert int(read("setting-system-screen_off_timeout")) > 7 * 86_400_000
    assert (read("dumpsys-power"), read("setting-system-screen_off_timeout")) == ("mWakefulness=Asleep", "30000")


def test_a_dark_phone_is_woken_and_unlocked_for_apps_alone(adb, attach_phone):
    virtual = attach_phone()
    phone, read = AdbDevice(adb, virtual.adb_serial), darken(virtual, "false")
    with steady(phone, "keep", False) as conditions:
        assert (conditions.held, is_locked(phone)) == (["screen off"], True)
    with steady(phone, "keep", False, for_app=True) as conditions:
        assert (conditions.held, is_locked(phone)) == (["screen on"], False)
    assert read("dumpsys-power") == "mWakefulness=Asleep"


def test_an_app_is_not_measured_behind_a_pin(run_cell):
    read = darken(run_cell.attach_phone(), "true")
    with pytest.raises(JobAborted, match=r"the phone is locked.*measure\.screen"):
        run_cell.tool("android-app", "package: com.example.app, instrumentation: .Runner", {"note": b""})
    assert read("dumpsys-power") == "mWakefulness=Asleep"


def test_cores_and_threads_suit_each_other(adb, attach_phone):
    phone = AdbDevice(adb, attach_phone().adb_serial)  # six cores and two faster ones
    facts = read_facts(phone)

    def pinned(**options):
        pinning, fitted = pin(phone, facts, BenchOptions(model="m", **options))
        return pinning.mask, fitted.thread_count, [notice.message for notice in pinning.notices]

    assert pinned(cores="big", threads=4) == pinned(cores="big", args=["-t", "4"]) == ("f0", 4, [])
    assert pinned(cores="big", threads=1) == ("c0", 1, [])
    assert pinned(cores="big") == ("c0", 2, [])
    assert pinned(cores="c0", threads=4) == ("c0", 4, ["4 threads share 2 cores, which slows them"])


def test_litert_lm_is_not_called_pinned_where_it_picks_its_own_cores(adb, attach_phone):
    phone, options = AdbDevice(adb, attach_phone().adb_serial), LitertLmOptions(model="m", cores="little")
    said = [
        pin(phone, read_facts(phone).model_copy(update={"soc": soc}), options)[0].conditions
        for soc in ("Tensor G4", "GS201")
    ]
    assert said == [("started on cores 3f",), ("pinned to cores 3f",)]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"device": "HTP0,HTP1"}, "GGML_HEXAGON_NDEV=2 tool"),
        ({"args": ["--device", "HTP2"]}, "GGML_HEXAGON_NDEV=3 tool"),
        ({"device": "HTP0"}, "tool"),
        ({"device": "HTP0,HTP1", "env": {"GGML_HEXAGON_DEVICES": "4"}}, "tool"),
    ],
)
def test_the_hexagon_sessions_that_are_named_are_opened(options, start):
    place = Place([], {"model": "m.gguf"}, {})
    assert BenchOptions(model="m", **options).command("tool", place, Usage("")).startswith(f"{start} -m")


def test_a_variant_of_a_chip_counts_as_that_chip():
    source = ModelSource.model_validate({"by_soc": {"sm8*": "any", "sm8750": "elite", "sm8650q": "own", "sm8650": "x"}})
    assert [source.on(soc).path for soc in ("SM8750P", "SM8650Q", "SM87501")] == ["elite", "own", "any"]
    tablet = CandidatePhone(PhoneFacts(id="t", soc="SM8750P"), "tablet")
    assert [matches(Selector(soc=soc), tablet) for soc in ("sm8750", "sm8750p", "sm8650")] == [True, True, False]
