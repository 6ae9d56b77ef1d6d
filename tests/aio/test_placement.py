"""Which calls of an `AsyncEngine` stay on the loop by default."""

import asyncio
from collections import UserDict, namedtuple
from itertools import count

import numpy as np
import pytest

from tests.aio.test_aio import engine_with, in_a_loop
from thsub_engine import CountWindow, Engine, InputError, Match, Skyline, TimeWindow, TopK
from thsub_engine._core import placement
from thsub_engine.aio import AsyncEngine

Row = namedtuple("Row", "t x")
LARGE = 30_000


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Every call takes `clock["seconds"]`, of the wall clock and the processor."""
    clock = {"seconds": 0, "now": 0}

    def read():
        clock["now"] += clock["seconds"]
        return clock["now"]

    monkeypatch.setattr(placement, "perf_counter", read)
    monkeypatch.setattr(placement, "thread_time", read)
    return clock


async def stays(live, call):
    """Make a call, and say whether it ran on the loop."""
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    on_loop = not live._worker.unfinished
    await task
    return on_loop


def large_engine(query, window=None):
    engine = engine_with(query, window)
    engine.push({"t": np.zeros(LARGE, int), "x": np.arange(LARGE)})
    return engine


@in_a_loop
async def test_calls_with_a_few_plain_rows_stay_and_others_do_not():
    async with AsyncEngine(engine_with(TopK(1, max="x"), key="t")) as live:
        row = {"t": 1, "x": 1}
        quick = live.push_one(row), live.update_one(Row(1, 2)), live.push([row] * 3), live.get(1), live.delete([1])
        assert [await stays(live, call) for call in quick] == [True] * 5
        assert live._worker._thread is None
        slow = live.push([row] * 100), live.push(iter([row])), live.push_one(UserDict(row)), live.rows()
        assert [await stays(live, call) for call in slow] == [False] * 4
        with pytest.raises(InputError):
            await live.push_one({"x": 1})


@in_a_loop
async def test_no_call_stays_if_that_is_asked_for_or_the_engine_is_durable(tmp_path):
    with Engine.open(tmp_path) as durable:
        for live in AsyncEngine(Engine(), inline=False), AsyncEngine(durable):
            async with live:
                assert not await stays(live, live.push_one({"x": 1}))


@pytest.mark.parametrize("window", [TimeWindow("t", 4, 4), CountWindow(LARGE + 4, LARGE + 4)])
@in_a_loop
async def test_a_row_that_closes_a_large_window_goes_to_the_thread(window):
    async with AsyncEngine(large_engine(TopK(1, max="x"), window)) as live:
        places = []
        for time in 2, 3, 3, 4, 5:
            places.append((await stays(live, live.push_one({"t": time, "x": 1})), live.engine.rows().tolist("x") != []))
    assert places == [(False, False), (True, False), (True, False), (False, True), (True, True)]


@in_a_loop
async def test_a_large_engine_tries_new_queries_and_columns_on_the_thread():
    async with AsyncEngine(large_engine(Match())) as live:

        async def twice(row):
            return [await stays(live, live.push_one(row)) for _ in range(2)]

        for row in {"x": 1}, {"x": 1.5}, {"x": 1, "new": 1}:
            assert await twice(row) == [False, True]
        await live.subscribe("top", TopK(1, max="x"))
        assert await twice({"x": 1}) == [False, True]
        await live.subscribe_many({"front": Skyline(max=["x", "t"])})
        assert await twice({"x": 1}) == [False, False]


@in_a_loop
async def test_slow_calls_move_to_the_thread_until_they_are_quick_again(clock):
    async with AsyncEngine(Engine()) as live:
        clock["seconds"] = 0.01
        assert [await stays(live, live.push_one({"x": 1})) for _ in range(40)] == [True] + [False] * 39
        clock["seconds"] = 0
        places = [await stays(live, live.push_one({"x": 1})) for _ in range(40)]
    assert places == sorted(places)
    assert 4 < places.count(False) < 39


@in_a_loop
async def test_calls_keep_their_order_wherever_they_run_and_whichever_are_cancelled():
    heard, numbers, dice = [], count(), np.random.default_rng(0)
    async with AsyncEngine(engine_with(Match()), on_changes=heard.append) as live:
        watch = live.watch("q", backlog=1000)
        for _ in range(40):
            batches = [[{"x": next(numbers)} for _ in range(size)] for size in dice.choice([1, 1, 20], 3)]
            tasks = [asyncio.create_task(live.push(rows)) for rows in batches]
            await asyncio.sleep(0)
            tasks[dice.integers(3)].cancel()
            await asyncio.wait(tasks)
    pushed = list(range(next(numbers)))
    assert [x async for delta in watch for x in delta.added.tolist("x")] == pushed
    assert [x for changes in heard for x in changes.table.tolist("x")] == pushed


@in_a_loop
async def test_other_tasks_run_between_calls_that_stay():
    async with AsyncEngine(Engine(key="x")) as live:
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(100):
            await live.push_one({"x": 0})
        assert other.done()
