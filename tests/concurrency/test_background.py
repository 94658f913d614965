import threading

import pytest

from irconv import events
from irconv.concurrency.background import in_background
from irconv.runtime.sessions import open_session
from tests.support.graphs import after, parse


def test_warnings_come_in_the_order_of_waiting():
    has_warned = threading.Event()

    def work():
        events.warn("from the thread")
        has_warned.set()
        return 7

    with events.collected_warnings() as warnings, in_background(work) as result:
        has_warned.wait()
        events.warn("from the caller")
        assert result() == 7
    assert warnings == ["from the caller", "from the thread"]


def test_an_error_waits_for_the_caller():
    with in_background(lambda: 1 / 0) as result, pytest.raises(ZeroDivisionError):
        result()


def test_work_that_nobody_waits_for_ends_and_hides_no_error():
    run = open_session(after(parse("() => (y) { y = RandomUniform<shape=[1], high=0.0>() }")))
    is_running, ends = threading.Event(), []

    def endless():
        try:
            while True:
                run([])
                is_running.set()
        finally:
            ends.append(True)

    with pytest.raises(KeyError), in_background(endless):
        is_running.wait()
        raise KeyError
    assert ends == [True]
