import random

from workers.measure.schedule import Need, Outlook, Schedule


def test_of_several_suspects_the_quickest_to_prove_goes_first():
    outlooks = {
        "sound": Outlook(Need.VERDICT, 1, suspicion=0.1),
        "far": Outlook(Need.VERDICT, 300, suspicion=0.99),
        "near": Outlook(Need.VERDICT, 90, suspicion=0.9),
        "would pass": Outlook(Need.SMALLER_CHANGE, 1, suspicion=1),
    }
    schedule = Schedule(random.Random(0))
    assert [schedule.choose(outlooks) for _ in range(3)] == ["near"] * 3


def test_other_cells_take_turns_in_random_order_and_those_that_only_inform_wait():
    outlooks = dict.fromkeys("abc", Outlook(Need.VERDICT, 10)) | {"d": Outlook(Need.INFORMATION, 1)}
    schedule = Schedule(random.Random(0))
    passes = ["".join(schedule.choose(outlooks) for _ in range(3)) for _ in range(10)]
    assert {"".join(sorted(one)) for one in passes} == {"abc"}
    assert len(set(passes)) > 3
