import pytest

from delemera.config.loading import resolve_settings
from delemera.search.preflight import births_that_fit
from delemera.search.preflight_record import BirthTimes, Preflight, WorkerTrial, describe_preflight


@pytest.mark.parametrize(
    ("search", "each"),
    [
        ({"champion_factor": 4}, 61),  # From 200 s to 6,960, less 650 for the champion
        ({"champion_factor": 500}, 39),  # The champion gets at most 40%.
        ({"champion_factor": 4, "time_limit": 10}, 5),  # The last starts at 600 s.
    ],
)
def test_the_births_that_two_hours_hold(search, each):
    settings = resolve_settings({"search": search, "cluster": {"walltime": "2h"}})
    assert births_that_fit(settings, workers=12, birth_seconds=100, start=200) == 12 * each


def test_slow_broken_and_missing_workers_are_named():
    trials = [WorkerTrial(f"n{n}/1", "V100", rate, "gpfs") for n, rate in enumerate([9, 10, 2])]
    trials.append(WorkerTrial("n3/1", error="Read-only file system"))
    found = Preflight("global", 6, trials, 20, BirthTimes(8, 1, 90.0), 120, 200, 2000)
    assert len(found.faults) == 2
    for part in (
        "3 on V100, chips read on gpfs: 2 to 10 steps",
        "half as fast as their like: n2/1.",
        "n3/1: Read-only",
        "2 of the 6 workers gave no result",
        "at most 200 births",
    ):
        assert part in describe_preflight(found)
