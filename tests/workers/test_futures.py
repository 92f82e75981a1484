from concurrent.futures import CancelledError, Future
from threading import Thread

import pytest

from rewardsmith.futures import after, mapped, ready


def test_a_chain_is_done_when_its_last_future_is():
    first, second = Future(), Future()
    joined = mapped(after(first, lambda _: second), str)
    first.set_result(1)
    assert not joined.done()
    second.set_result(2)
    assert joined.result(0) == "2"


def test_a_step_may_recover_from_a_failure():
    first = Future()
    first.set_exception(KeyError())
    assert after(first, lambda done: ready(type(done.exception()))).result(0) is KeyError


@pytest.mark.parametrize("error", [KeyError(), SystemExit()], ids=repr)
def test_any_failure_reaches_whoever_waits(error):
    first = Future()
    joined = mapped(first, str)
    thread = Thread(target=first.set_exception, args=[error])
    thread.start()
    thread.join()
    assert joined.exception(0) is error


def test_a_cancelled_future_ends_the_chain():
    first = Future()
    joined = mapped(first, str)
    first.cancel()
    assert isinstance(joined.exception(0), CancelledError)
