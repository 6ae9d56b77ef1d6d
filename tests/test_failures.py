"""Ctrl-C, failed allocations and threads: the engine stays consistent, and no delta is lost."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.failures import SETTINGS, Reader, interrupt_push, part, stream
from thsub_engine import CountWindow, Engine, Match

TESTS = Path(__file__).parent


@pytest.mark.parametrize("going_on", ["unsaved", "saved", "loaded"])
@pytest.mark.parametrize(("window", "key"), SETTINGS)
def test_ctrl_c_loses_nothing(window, key, going_on, tmp_path):
    rows, unbroken, reader = stream(9000 if window else 60_000), Reader(window, key), Reader(window, key)
    unbroken.read(whole := unbroken.engine.push(rows))
    interrupt_push(reader.engine, rows)
    if going_on != "unsaved":
        reader.engine.save(tmp_path / "state")
    if going_on == "loaded":
        reader.engine = Engine.load(tmp_path / "state")
    reader.read(rest := reader.engine.push(part(rows, reader.engine.stats().pushed)))
    reader.assert_agrees_with(unbroken)
    assert list(rest.late) == list(whole.late)
    assert not reader.engine.push([])


@pytest.mark.memory
@pytest.mark.skipif(sys.platform != "linux", reason="preloads a library")
def test_a_failed_allocation_loses_nothing(tmp_path):
    library = tmp_path / "scarce_memory.so"
    subprocess.run(["g++", "-shared", "-fPIC", TESTS / "support" / "scarce_memory.cpp", "-o", library], check=True)
    command = [sys.executable, "-m", "tests.support.failures", library, os.environ.get("ALLOCATION_STRIDE", "11")]
    environment = {**os.environ, "LD_PRELOAD": str(library)}
    run = subprocess.run(command, env=environment, cwd=TESTS.parent, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert min(map(int, run.stdout.split())) > 10


def test_eight_threads_keep_both_laws():
    rows, window = stream(4004, keys=10**9), CountWindow(300, 7)
    shared, alone = Reader(window, "id"), Reader(window, "id")
    shared.engine.subscribe("every row", Match({}))

    def work(thread):
        size = 250 if thread % 2 else 5
        for start in range(500 * thread, 500 * (thread + 1), size):
            calls.append(shared.engine.push(part(rows, start, start + size)))
            assert len(shared.engine.result("top 0")) <= 3

    calls = []
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    calls.append(shared.engine.push(part(rows, 4000)))
    deltas = [delta for changes in sorted(filter(None, calls), key=lambda changes: changes[0].end) for delta in changes]
    shared.read([delta for delta in deltas if delta.query in shared.answers])
    taken = [int(note) for delta in deltas if delta.query == "every row" for note in delta.added.tolist("note")]
    assert sorted(taken) == list(range(4004))
    alone.read(alone.engine.push({name: values[taken] for name, values in rows.items()}))
    shared.assert_agrees_with(alone)
