"""A forked child must never hang on a lock, or wait for a thread, that stayed in its parent."""

import asyncio
import os
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest

from thsub_engine import Engine, IntervalIndex, Match, ThsubError, checkpoint, skyline
from thsub_engine.aio import AsyncEngine
from thsub_engine.checkpoint import files
from thsub_engine.distributed import Cluster
from thsub_engine.filters import Predicate, SharedFilters

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning")

WORKED, REFUSED, FAILED = 0, 1, 2


def in_a_child(call):
    """How the call ends in a forked child. One that hangs is killed, which gives a negative number."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = FAILED
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        call()
        status = WORKED
    except ThsubError as error:
        status = REFUSED if "fork" in str(error) else FAILED
    finally:
        os._exit(status)


class Pause:
    """Stops the thread that hashes or calls it, until `another_thread_in` ends."""

    def __init__(self):
        self.reached, self.go_on = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        return self.go_on.wait(60)

    def __hash__(self):
        return int(self())


@contextmanager
def another_thread_in(call):
    pause = Pause()
    thread = threading.Thread(target=call, args=[pause])
    thread.start()
    try:
        assert pause.reached.wait(60)
        yield
    finally:
        pause.go_on.set()
        thread.join()


@pytest.mark.parametrize(
    ("make", "push_one"),
    [(Engine, Engine.push_one), (lambda key: Cluster(2, key=key), lambda cluster, row: cluster.push([row]))],
    ids=["engine", "cluster"],
)
def test_only_an_engine_that_was_in_a_call_refuses_in_the_child(make, push_one):
    busy, idle = make(key="id"), make(key="id")
    with another_thread_in(lambda pause: push_one(busy, {"id": pause})):
        waiter = threading.Thread(target=busy.push, args=[[{"id": 1}]])
        waiter.start()
        time.sleep(0.05)
        assert in_a_child(lambda: busy.push([{"id": 2}])) == REFUSED
        assert in_a_child(lambda: idle.push([{"id": 2}])) == WORKED
    waiter.join()
    assert len(busy.subscribe("all", Match())[0].added) == 2


def test_a_fork_from_inside_a_call_lets_that_call_finish():
    class Forking:
        def __hash__(self):
            pids[:] = pids or [os.fork()]
            return 0

    engine, pids, held = Engine(key="id"), [], 0
    try:
        engine.push_one({"id": Forking()})
        held = engine.stats().held
    finally:
        if pids == [0]:
            os._exit(held)
    assert os.waitstatus_to_exitcode(os.waitpid(pids[0], 0)[1]) == held == 1


def test_a_fork_during_a_save_refuses_only_saves(tmp_path, monkeypatch):
    def save(pause):
        monkeypatch.setattr(checkpoint, "write", pause)
        engine.save(tmp_path / "state")

    engine = Engine()
    with another_thread_in(save):
        assert in_a_child(lambda: engine.save(tmp_path / "state")) == REFUSED
        assert in_a_child(lambda: engine.push_one({"x": 1})) == WORKED


def test_a_child_can_save_to_a_file_that_its_parent_was_saving_at_the_fork(tmp_path):
    def save(pause):
        with files.replacing(tmp_path / "state"):
            threading.Timer(0.5, pause.go_on.set).start()
            pause()

    with another_thread_in(save):
        assert in_a_child(lambda: Engine().save(tmp_path / "state", "child")) == WORKED
    assert Engine.load(tmp_path / "state").meta == "child"


def test_filters_that_were_in_a_call_refuse_in_the_child():
    def evaluate(pause):
        filters.add("q", [Predicate(lambda row: pause())])
        filters.evaluate([{"x": 1}])

    filters = SharedFilters()
    with another_thread_in(evaluate):
        assert in_a_child(filters.stats) == REFUSED


def test_an_async_engine_refuses_without_its_thread_and_a_new_one_works():
    live = AsyncEngine(Engine(), inline=False)
    asyncio.run(live.push_one({"x": 1}))
    assert in_a_child(lambda: asyncio.run(live.stats())) == REFUSED
    assert in_a_child(lambda: asyncio.run(AsyncEngine(live.engine).stats())) == WORKED
    asyncio.run(live.aclose())


def test_calls_that_take_no_lock_work_in_the_child():
    def work():
        index.remove(index.add(points[:100, 0], points[:100, 0] + 1))
        skyline(points)

    def keep_working():
        while not done.is_set():
            work()

    index, points, done = IntervalIndex(), np.random.default_rng(1).random((100_000, 4)), threading.Event()
    work()  # a first call imports modules, and Python's own import locks do not survive a fork
    thread = threading.Thread(target=keep_working)
    thread.start()
    try:
        assert [in_a_child(work) for _ in range(5)] == [WORKED] * 5
    finally:
        done.set()
        thread.join()
