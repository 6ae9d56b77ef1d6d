import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import thsub_engine
from thsub_engine import skyband, skyline, top_k_dominating
from thsub_engine._core.util import threads

PRELUDE = """
import os, resource, signal, threading
import numpy as np
from thsub_engine._core.util import threads
from thsub_engine import representatives, skyband, skyline, skyline_layers, top_k_dominating

def front(n, d):
    points = np.random.default_rng(1).random((n, d))
    return points / points.sum(1, keepdims=True)

def allow_only(more_bytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more_bytes, resource.getrlimit(resource.RLIMIT_AS)[1]))
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def _two_threads():
    threads.set_thread_count(2)
    yield
    threads.set_thread_count(None)


def run(script, **variables):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables,
        cwd=Path(thsub_engine.__file__).parents[1],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_only_large_calls_start_threads():
    points, before = np.random.default_rng(1).random((1_000_000, 4)), threads.threads_started()
    skyline(points[:5000])
    skyband(points[:2000], 5)
    top_k_dominating(points[:2000], 5)
    assert threads.threads_started() == before
    skyline(points)
    assert threads.threads_started() > before


def test_the_variable_caps_the_threads():
    script = "skyline(front(100_000, 4)); print(threads.get_thread_count(), threads.threads_started())"
    assert run(script, THSUB_NUM_THREADS="1").stdout.split() == ["1", "0"]


def test_the_variable_adds_no_threads(monkeypatch):
    monkeypatch.setenv("THSUB_NUM_THREADS", "100000")
    threads.set_thread_count(None)
    assert 1 <= threads.get_thread_count() <= os.cpu_count()


@pytest.mark.parametrize("value", ["0", "-2", "many", "1.5"])
def test_a_bad_variable_is_reported(monkeypatch, value):
    with monkeypatch.context() as patch:
        patch.setenv("THSUB_NUM_THREADS", value)
        with pytest.warns(RuntimeWarning, match="THSUB_NUM_THREADS"):
            threads.set_thread_count(None)
    assert threads.get_thread_count() >= 1


def test_several_callers_at_once():
    inputs = list(np.random.default_rng(2).random((6, 60_000, 7)))
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(skyline, inputs))
    assert np.array_equal(together, [skyline(points) for points in inputs])


@pytest.mark.parametrize("failing", [{0}, {1}, {0, 1}])
def test_a_workers_exception_reaches_the_caller_as_it_is(failing):
    both_started = threading.Barrier(2, timeout=60)

    def task(index, worker):
        both_started.wait()
        if worker in failing:
            raise LookupError(worker)

    with pytest.raises(LookupError, match=str(min(failing))):
        threads.run_in_parallel(task, 2, 2)


def test_a_forked_child_starts_its_own_threads():
    script = """
        threads.set_thread_count(2)
        points = front(50_000, 4)
        skyline(points)
        before = threads.threads_started()
        if os.fork() == 0:
            print(before > 0, skyline(points).all(), threads.threads_started() > before, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run(script).stdout.split() == ["True"] * 3


@pytest.mark.parametrize(
    "call",
    [
        "skyline(points)",
        "skyline(points, method='bnl')",
        "top_k_dominating(points, 3)",
        "skyline_layers(points)",
        "representatives(points[:30_000], 30_000)",
    ],
)
def test_a_long_call_can_be_interrupted(call):
    # The kernels look for signals from their own frames, which the traceback shows.
    script = f"""
        import traceback
        threads.set_thread_count(2)
        points = front(500_000, 10)
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("check_interrupt" in traceback.format_exc(), skyline(points[:30_000]).all())
    """
    assert run(script).stdout.split() == ["True", "True"]


def test_a_long_step_of_a_standing_band_can_be_interrupted_and_is_finished_later():
    script = """
        import traceback
        from thsub_engine import Engine, Skyline
        engine, x = Engine(key="id"), np.random.default_rng(1).random(50_000)
        engine.subscribe("front", Skyline(min=["x", "y"]))
        for start in range(0, 100, 5):
            engine.push({"id": np.arange(start, start + 5), "x": x[start : start + 5], "y": -x[start : start + 5]})
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        try:
            engine.push({"id": np.arange(len(x)), "x": x, "y": -x})
        except KeyboardInterrupt:
            print("check_interrupt" in traceback.format_exc(), len(engine.result("front")))
    """
    assert run(script).stdout.split() == ["True", "50000"]


@pytest.mark.memory
@on_linux
def test_a_thread_that_cannot_start_is_no_error():
    script = """
        threads.set_thread_count(2)
        points = np.random.default_rng(1).normal(0, 0.01, (500_000, 3)) + np.arange(500_000)[:, None]
        allow_only(1_500_000)  # less than a thread's stack
        print(skyline(points).sum(), threads.threads_started())
    """
    assert run(script).stdout.split() == ["1", "0"]


@pytest.mark.memory
@on_linux
def test_each_failed_allocation_is_a_memory_error(tmp_path):
    library = tmp_path / "scarce_memory.so"
    source = Path(__file__).parents[2] / "support" / "scarce_memory.cpp"
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", library], check=True)
    script = """
        import ctypes, itertools
        from thsub_engine._core.util import tuning
        arm, failures = ctypes.CDLL(os.environ["LD_PRELOAD"]).arm, 0
        tuning.shrink(True)
        narrow, wide = np.random.default_rng(1).random((160, 2)), front(40, 4).round(2)
        calls = [
            lambda: skyline(narrow), lambda: skyline(front(30, 3)), lambda: skyline(wide, method="sfs"),
            lambda: skyband(wide, 2), lambda: top_k_dominating(narrow, 2), lambda: top_k_dominating(wide, 2, True),
            lambda: skyline_layers(narrow), lambda: skyline_layers(wide), lambda: representatives(wide, 3),
        ]
        for call, workers in [*itertools.product(calls, [1]), (calls[1], 2), (calls[3], 2)]:
            threads.set_thread_count(workers)
            expected = call()
            for nth in itertools.count(1):
                arm(nth)
                try:
                    answer = call()
                    break
                except MemoryError:
                    failures += 1
            assert arm(0) > 0 and np.array_equal(answer, expected)
        print(failures)
    """
    assert int(run(script, LD_PRELOAD=str(library)).stdout) > 300
