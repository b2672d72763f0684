import time

import pytest

from delemera.cluster.pool import ThreadPool
from delemera.cluster.tasks import Resources


def test_an_error_stops_further_calls_while_an_earlier_one_still_runs():
    begun = []

    def work(number):
        begun.append(number)
        if number == 1:
            raise ValueError("the second")
        time.sleep(0.02 if number else 1)

    with pytest.raises(ValueError, match="the second"):
        ThreadPool(Resources(threads=2)).map(work, range(40), "")
    assert len(begun) < 40
