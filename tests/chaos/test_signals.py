import signal
import sys

import pytest

import rewardsmith

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


def as_a_background_job():
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def test_each_way_of_stopping_gives_one_message_and_keeps_what_was_done(new_search, undisturbed):
    search = new_search()
    for what, at in (("ctrl-c", "r1c1-a0.json"), ("ctrl-c twice", "-a1.json"), ("sigterm", "r2c1/stage-1")):
        done = search.go({"what": what, "at": at}, preexec_fn=as_a_background_job)
        assert (done.returncode, done.json["error"]["code"]) == (130, "interrupted")
        assert done.stderr.count("Interrupted.") == 1 and rewardsmith.show(search.run).status == "interrupted"
    # A reply that is still on its way from the server when the signal comes may be lost.
    assert rewardsmith.show(search.run).rounds_done == 1 and max(search.lost, default=0) < 0.5
    assert search.go().returncode == 0 and search.outcome() == undisturbed.outcome()
