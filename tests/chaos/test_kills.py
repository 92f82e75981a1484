"""SIGKILL at seeded moments, for the main process and for its workers."""

import itertools
import random
import signal
import sys
from collections import Counter

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

# A reply that has left the server, but is not yet read from the socket and written down, dies with the process.
ON_THE_WAY_SECONDS = 2.0


def moment(chance, what, most):
    """Half fall exactly between two changes to the run's files, and half at any time."""
    return {"what": what, "count": chance.randint(1, most), "delay": chance.choice([0, chance.random()])}


def put_through(kills, new_search, undisturbed, workers):
    """Run whole searches until there have been `kills`. One job may lose its worker once, so each start has one."""
    chance, happened, lost = random.Random(kills), Counter(), []
    for number in itertools.count(1):
        search, status = new_search(f"search {number}"), None
        while status != 0:
            left = kills - (happened + search.happened).total()
            plan = [moment(chance, "kill a worker", 100)] if left > 1 and chance.random() < 0.7 else []
            plan += [moment(chance, "kill", 100 if plan else 200)] if left else []
            done = search.go(*plan, flags=["--workers", str(chance.choice(workers))])
            status = done.returncode
            assert status in (0, -signal.SIGKILL), done.stderr
        assert search.outcome() == undisturbed.outcome()
        happened, lost = happened + search.happened, lost + search.lost
        if happened.total() == kills:
            break
    print(f"{number} searches; {dict(happened)}; seconds on the way of each reply that was lost: {lost}")
    assert happened.keys() == {"kill", "kill a worker"} and max(lost, default=0) < ON_THE_WAY_SECONDS


def test_a_search_that_is_killed_a_few_times_ends_as_an_undisturbed_one(new_search, undisturbed):
    put_through(4, new_search, undisturbed, workers=[1])


@pytest.mark.opt_in
def test_searches_that_are_killed_fifty_times_end_as_an_undisturbed_one(new_search, undisturbed):
    put_through(50, new_search, undisturbed, workers=[1, 2])


@pytest.mark.opt_in
def test_an_off_policy_search_that_is_killed_ends_as_an_undisturbed_one(off_policy):
    put_through(16, *off_policy, workers=[1, 2])


def test_a_run_that_was_killed_as_its_folder_was_made_can_be_started_again(new_search):
    search = new_search()
    assert search.go({"what": "kill", "at": "/run.json"}).returncode == -signal.SIGKILL
    assert list(search.run.glob(".run.json.*"))
    assert search.go({"what": "kill", "at": "/state.json"}).returncode == -signal.SIGKILL
    assert (search.run / "run.json").exists()
