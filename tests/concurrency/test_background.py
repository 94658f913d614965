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


def test_steps_are_passed_on_only_while_the_caller_waits():
    has_begun, is_awaited, steps = threading.Event(), threading.Event(), []

    def work():
        events.step("unseen")
        events.step("current")
        has_begun.set()
        is_awaited.wait()
        events.step("later")

    def show(step):
        steps.append(step)
        if step == "current":
            is_awaited.set()

    with events.on_step(show), in_background(work) as result:
        has_begun.wait()
        events.step("the caller's")
        result()
    assert steps == ["the caller's", "current", "later"]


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
