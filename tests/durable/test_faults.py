"""Writes, syncs and renames that fail, a full disk, and Ctrl-C."""

import _thread
import errno
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from random import Random

import numpy as np
import pytest

from tests.durable.story import Twin, compacting_often, create, make_call, state, state_in, told
from tests.support.failures import identities
from thsub_engine import CheckpointError, Engine, Match, TopK
from thsub_engine.durable import compaction

LOG_SYNC = "fdatasync" if hasattr(os, "fdatasync") else "fsync"
STEPS = 9


class Faults:
    """Fails `length` system calls of some kinds, from the nth on. A failing write is half made."""

    def __init__(self, monkeypatch, names):
        self.calls, self.failing, self.is_paused = 0, range(0), False
        monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
        for name in names:
            owner = compaction if name == "frame" else os  # each write of a checkpoint starts there
            if hasattr(owner, name):
                monkeypatch.setattr(owner, name, self._wrapped(name, getattr(owner, name)))

    def arm(self, nth, length):
        self.calls, self.failing = 0, range(nth, nth + length)

    def _wrapped(self, name, function):
        def call(*arguments, **named):
            self.calls += not self.is_paused
            if self.is_paused or self.calls not in self.failing:
                return function(*arguments, **named)
            if name == "pwrite":
                function(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
            raise OSError(errno.EIO, "Input/output error")

        return call


def until_it_works(call, check):
    """Repeat a call until the system lets it through, with a check after each failure."""
    while True:
        try:
            return call()
        except OSError as error:
            if not isinstance(error, CheckpointError):
                raise
            check()


@pytest.mark.parametrize(
    ("names", "length"),
    [
        (["pwrite", "frame"], 1),
        (["fsync", "fdatasync"], 1),
        (["replace", "unlink", "ftruncate"], 1),
        (["pwrite", "fsync", "fdatasync", "ftruncate"], 3),
    ],
    ids=["writes", "syncs", "renames", "several in a row"],
)
def test_each_system_call_may_fail_in_turn(tmp_path, monkeypatch, names, length):
    twin, states, results = Twin(), [], []
    for step in range(STEPS):
        states.append(state(twin))
        results.append(told(make_call(twin, step)))
    faults, copy = Faults(monkeypatch, names), tmp_path / "copy"

    def on_disk(folder):
        faults.is_paused = True
        found, faults.is_paused = state_in(folder, copy), False
        return found

    with compacting_often(500):
        for nth in count(1, length):
            faults.arm(nth, length)
            folder = tmp_path / str(nth)
            engine = until_it_works(partial(create, folder), lambda: None)
            for step in range(STEPS):

                def check(engine=engine, folder=folder, wanted=states[step]):
                    assert state(engine) == wanted
                    assert length > 1 or on_disk(folder) == wanted

                assert told(until_it_works(partial(make_call, engine, step), check)) == results[step]
                engine._journal.wait_for_compaction()
            engine.close()
            assert on_disk(folder) == state(twin)
            if faults.calls < nth:
                break
    assert nth > 5


FILL_THE_DISK = """
import resource, signal, sys
from thsub_engine import CheckpointError, Engine, TopK
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
_, most = resource.getrlimit(resource.RLIMIT_FSIZE)
with Engine.open(sys.argv[1], key="id") as engine:
    engine.subscribe("q", TopK(1, max="id"))
    inner = engine._journal.engine
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, most))
    try:
        for taken in range(10_000):
            engine.push([{"id": taken, "text": "x" * 900}], meta=taken)
    except CheckpointError as error:
        assert isinstance(error, OSError) and "cannot write the log" in str(error)
    assert 90 < taken < 111 and (engine.stats().pushed, engine.meta) == (taken, taken - 1)
    assert engine._journal.engine is inner, "a full disk is found before the call is made"
    engine.close()
    with Engine.open(sys.argv[1]) as engine:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        assert engine.push_one({"id": taken})[0].removed.tolist("id") == [taken - 1]
with Engine.open(sys.argv[1]) as engine:
    assert engine.rows().tolist("id") == list(range(taken + 1))
"""


def test_a_full_disk_refuses_calls_until_there_is_room(tmp_path):
    subprocess.run([sys.executable, "-c", FILL_THE_DISK, tmp_path], check=True, timeout=100)


def test_a_compaction_that_fails_is_reported_and_tried_again(tmp_path, monkeypatch, caplog):
    with compacting_often(), Engine.open(tmp_path, key="id") as engine:
        faults = Faults(monkeypatch, ["frame"])
        faults.arm(1, 1)
        for _ in range(2):
            engine.push({"id": np.zeros(400)})
            engine._journal.wait_for_compaction()
    assert ["cannot compact" in message for message in caplog.messages] == [True]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".checkpoint", ".lock", ".log"]


def test_short_writes_are_finished(tmp_path, monkeypatch):
    with Engine.open(tmp_path) as engine:
        engine.push_one({"x": 0})
        monkeypatch.setattr(os, "pwrite", lambda file, data, at, write=os.pwrite: write(file, data[:5], at))
        engine.push_one({"x": 1})
    with Engine.open(tmp_path) as engine:
        assert engine.rows().tolist("x") == [0, 1]


@pytest.mark.parametrize("fails", [False, True])
def test_threads_share_a_sync_and_its_failure(tmp_path, monkeypatch, fails):
    syncs, sync = [], getattr(os, LOG_SYNC)

    def slow_sync(descriptor):
        syncs.append(descriptor)
        deadline = time.monotonic() + 60
        while len(syncs) == 1 and engine._journal.engine.stats().pushed < 9 and time.monotonic() < deadline:
            time.sleep(0.001)
        with engine._journal.lock if len(syncs) == 1 else threading.Lock():  # the last call has queued its record
            if fails and len(syncs) == 1:
                raise OSError(errno.EIO, "Input/output error")
        sync(descriptor)

    with Engine.open(tmp_path) as engine, ThreadPoolExecutor(8) as pool:
        engine.push_one({"x": -1})
        monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
        monkeypatch.setattr(os, LOG_SYNC, slow_sync)
        calls = [pool.submit(engine.push_one, {"x": x}) for x in range(8)]
        assert [isinstance(call.exception(), CheckpointError) for call in calls] == [fails] * 8
        assert len(syncs) <= 2
        engine.push_one({"x": 8})
        rows = engine.rows()
    assert sorted(rows.tolist("x")) == ([-1, 8] if fails else list(range(-1, 9)))
    with Engine.open(tmp_path) as engine:
        assert engine.rows() == rows


def test_threads_keep_just_the_calls_that_return_while_syncs_fail_and_the_log_is_compacted(tmp_path, monkeypatch):
    random, sync = Random(1), getattr(os, LOG_SYNC)

    def unreliable_sync(descriptor):
        if random.random() < 0.05:
            raise OSError(errno.EIO, "Input/output error")
        sync(descriptor)

    def work(name):
        for _ in range(60):
            until_it_works(lambda: engine.update_one({"id": name, "n": 1}, add="n"), lambda: None)

    with compacting_often(), Engine.open(tmp_path, key="id") as engine, monkeypatch.context() as patch:
        patch.setattr(os, LOG_SYNC, unreliable_sync)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, "abcd"))
        assert engine.rows().tolist("n") == [60] * 4
    with Engine.open(tmp_path) as engine:
        assert engine.rows().tolist("n") == [60] * 4


def interrupted(call, seconds):
    """Make a call with Ctrl-C due after so long. Return its result in a list, which is empty if it was cut short."""
    returned, previous = [], signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        returned.append(call())
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        pass
    finally:
        signal.signal(signal.SIGALRM, previous)
    return returned


def test_under_ctrl_c_a_call_is_whole_or_absent(tmp_path):
    size, random, outcomes = 20_000, Random(2), set()
    with Engine.open(tmp_path, key="id", keep_changes=True) as engine:
        engine.subscribe("q", TopK(2, max="x"))
        start = time.perf_counter()
        engine.push({"id": np.arange(size), "x": np.zeros(size)}, meta=0)
        usual = time.perf_counter() - start
        for step in range(1, 25):
            rows, before = {"id": np.arange(size), "x": np.full(size, step)}, engine.meta
            returned = interrupted(lambda r=rows, s=step: engine.push(r, meta=s), usual * 2 ** random.uniform(-6, 1))
            assert engine.meta in ([step] if returned else [before, step])
            assert set(engine.rows()["x"]) == {engine.meta} == set(engine.pending()[-1][0].added["x"])
            outcomes.add(engine.meta == step)
        wanted = engine.rows(), engine.pending(), engine.meta
    assert False in outcomes
    with Engine.open(tmp_path) as engine:
        assert (engine.rows(), engine.pending(), engine.meta) == wanted


def test_the_changes_of_a_call_that_is_interrupted_in_its_sync_come_with_the_next(tmp_path, monkeypatch):
    with Engine.open(tmp_path) as engine:
        engine.subscribe_many({"q": Match(), "other": Match()})
        with monkeypatch.context() as patch:
            # Like a signal that comes during the sync, `interrupt_main` only leaves a note for the interpreter.
            patch.setattr(os, "fdatasync", interrupt_without_raising(), raising=False)
            with pytest.raises(KeyboardInterrupt):
                engine.push_one({"x": 1})
        engine.unsubscribe("other")
        added = [identities(delta.added) for delta in engine.push_one({"x": 2}) if delta.query == "q"]
        assert set().union(*added) == identities(engine.result("q"))
        assert len(engine.rows()) == 2
        assert not engine.push([])


def interrupt_without_raising():
    """Return a function of a descriptor that runs no Python code, and leaves Ctrl-C due."""
    return defaultdict(_thread.interrupt_main).__getitem__
