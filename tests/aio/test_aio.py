import asyncio
import functools
import gc
import subprocess
import sys
import threading
import time
import weakref
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from tests.support.failures import interrupt_push, stream
from thsub_engine import (
    BoundedSum,
    CountWindow,
    Engine,
    InputError,
    Match,
    QueryError,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
)
from thsub_engine.aio import AsyncEngine
from thsub_engine.aio import watch as watch_module

OSLO = ZoneInfo("Europe/Oslo")
QUERIES = {
    "front": Skyline(min=["x", "y"], per="g"),
    "best": TopK(3, {"x": 1, "y": 2}, per="g"),
    "strong": TopKDominating(2, min=["x", "y"]),
    "sum": BoundedSum(of="x", within=3),
    "all": Match(),
}


def in_a_loop(test):
    @functools.wraps(test)
    def run(*arguments, **keywords):
        asyncio.run(asyncio.wait_for(test(*arguments, **keywords), 60))

    return run


def engine_with(query, window=None, **options):
    engine = Engine(window, **options)
    engine.subscribe("q", query)
    return engine


def spelled(table):
    return {frozenset((name, value) for name, value in row.items() if name != "_rank") for row in table}


def apply(delta, answer):
    """Also checks that the delta is an exact difference."""
    removed, added = spelled(delta.removed), spelled(delta.added)
    assert removed or added
    assert removed <= answer
    assert not added & answer
    return answer - removed | added


def batch(dice, size):
    return {name: dice.integers(high, size=size) for name, high in {"id": 15, "x": 6, "y": 6, "g": 2}.items()}


@pytest.mark.parametrize("window", [None, CountWindow(10, 3)])
@pytest.mark.parametrize(("seed", "inline"), [(0, False), (1, False), (2, True)])
@in_a_loop
async def test_readers_of_any_speed_end_with_the_answer(window, seed, inline, monkeypatch):
    monkeypatch.setattr(watch_module, "SPARE_ROWS", 4)
    dice = np.random.default_rng(seed)

    async def read(name, pause):
        answer, watch = set(), live.watch(name, backlog=1 + pause % 3)
        while True:
            try:
                answer = apply(await asyncio.wait_for(anext(watch), dice.random() / 500), answer)
            except TimeoutError:
                continue
            except StopAsyncIteration:
                return name, answer
            await asyncio.sleep(pause / 1000)

    async with AsyncEngine(Engine(window, key="id"), inline=inline) as live:
        await live.subscribe_many(QUERIES)
        readers = []
        for step in range(80):
            if step % 30 == 0:
                readers += [asyncio.create_task(read(name, pause)) for name in QUERIES for pause in (0, 2, 40)]
            if step % 25 == 24:
                await live.subscribe("best", list(QUERIES.values())[dice.integers(len(QUERIES))])
            await live.push(batch(dice, dice.integers(1, 9)), delete=dice.integers(15, size=1).tolist())
    for name, answer in await asyncio.gather(*readers):
        assert answer == spelled(live.engine.result(name))


@in_a_loop
async def test_a_reader_that_keeps_up_gets_the_answer_and_then_each_delta():
    async with AsyncEngine(engine_with(TopK(2, max="x"), CountWindow(4, 2))) as live:
        await live.push({"x": [1, 2]})
        watch = live.watch("q")
        expected = [*await live.push({"x": [3, 4, 5, 6, 7]}), *await live.finish()]
        first, *rest = [delta async for delta in watch]
        assert (first.end, len(first.removed), first.added.tolist("x")) == (2, 0, [2, 1])
        assert first.added.columns == rest[0].added.columns
        assert rest == expected
        assert [delta.added.tolist("x") async for delta in live.watch("q")] == [[7, 6]]


@in_a_loop
async def test_a_backlog_becomes_one_ordered_delta_and_holds_no_more():
    class Payload:
        pass

    alive = weakref.WeakSet()
    async with AsyncEngine(engine_with(TopK(2, max="x", per="g"), key="id")) as live:
        await live.push([{"id": 0, "x": -1, "g": 0}])
        watch = live.watch("q")
        await anext(watch)
        for x in range(1500):
            alive.add(payload := Payload())
            await live.push_one({"id": x % 4, "x": x, "g": x % 2, "payload": payload})
        assert len(alive) < 300
    (delta,) = [delta async for delta in watch]
    assert (delta.removed.tolist("x"), delta.added.tolist("x")) == ([-1], [1499, 1497, 1498, 1496])
    assert (len(delta.left), delta.entered.tolist("id")) == (0, [3, 1, 2])


@pytest.mark.filterwarnings("ignore::thsub_engine.QueryWarning")
@in_a_loop
async def test_a_backlog_groups_its_rows_as_the_engine_does():
    async with AsyncEngine(engine_with(TopK(1, max="x", per="g"), key="id")) as live:
        slow, quick = live.watch("q", backlog=1), live.watch("q")
        for x, group in enumerate([["a"], "b", "c"]):
            await live.push_one({"id": x, "x": x, "g": group})
    assert [delta.added.tolist("x") async for delta in slow] == [[2, 1, 0]]
    assert [delta.added.tolist("x") async for delta in quick] == [[0], [1], [2]]


@pytest.mark.parametrize("good_nettings", [0, 3], ids=["in a push", "in catching up"])
@in_a_loop
async def test_a_readers_failure_ends_only_that_reader(monkeypatch, good_nettings):
    nettings = iter([watch_module.net_deltas] * good_nettings)
    monkeypatch.setattr(watch_module, "net_deltas", lambda *arguments: next(nettings, None)(*arguments))
    async with AsyncEngine(engine_with(Match())) as live:
        slow, quick = live.watch("q", backlog=1), live.watch("q")
        for x in range(3):
            await live.push_one({"x": x})
        with pytest.raises(TypeError):
            await anext(slow)
        await live.push_one({"x": 3})
    assert [delta async for delta in slow] == []
    assert [delta.added.tolist("x") async for delta in quick] == [[0], [1], [2], [3]]


@in_a_loop
async def test_a_backlog_that_cancels_out_is_no_delta():
    async with AsyncEngine(engine_with(Match(), key="id")) as live:
        watch = live.watch("q", backlog=1)
        await live.push_one({"id": 1})
        await live.delete([1])
        await live.unsubscribe("q")
        assert [delta async for delta in watch] == []


@in_a_loop
async def test_the_loop_runs_during_a_push_and_cancelling_it_loses_nothing():
    started, go_on, heard, failures = threading.Event(), threading.Event(), [], []

    def slow_rows():
        started.set()
        go_on.wait(60)
        yield {"x": 1}

    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context["exception"]))
    async with AsyncEngine(engine_with(Match()), on_changes=heard.append) as live:
        watch = live.watch("q")
        pushes = [asyncio.create_task(live.push(rows)) for rows in (slow_rows(), [{"_seq": 0}], [{"x": 2}])]
        await asyncio.to_thread(started.wait, 60)
        for push in pushes:
            push.cancel()
        await asyncio.wait(pushes)
        go_on.set()
    assert all(push.cancelled() for push in pushes)
    assert [delta.added.tolist("x") async for delta in watch] == [[1], [2]]
    assert [changes[0].added.tolist("x") for changes in heard] == [[1], [2]]
    assert [type(failure) for failure in failures] == [InputError]


@pytest.mark.parametrize("as_row", [lambda x: {"x": x}, lambda x: (x,)])
@in_a_loop
async def test_a_long_list_is_pushed_whole(as_row, monkeypatch):
    monkeypatch.setattr("thsub_engine._core.limits.MAX_ITERATOR_ROWS", 100)
    async with AsyncEngine(engine_with(TopK(1, max="x"), columns=["x"])) as live:
        with pytest.raises(InputError) as caught:
            await live.push([as_row(x) for x in [*range(6000), "many"]])
        assert caught.value.row == 6000
        await live.push([as_row(x) for x in range(6000)])
        assert (len(await live.rows()), (await live.result("q")).tolist("x")) == (6000, [5999])


@in_a_loop
async def test_a_dropped_or_closed_watch_is_forgotten():
    async with AsyncEngine(engine_with(Match())) as live:
        live.watch("q")
        closed = live.watch("q")
        waiting = asyncio.create_task(anext(closed, "ended"))
        await live.stats()
        await closed.aclose()
        assert await waiting == "ended"
        gc.collect()
        await live.push_one({"x": 1})
        assert not live._readers


@in_a_loop
async def test_mistakes_reach_the_caller():
    async with AsyncEngine(engine_with(Match())) as live:
        with pytest.raises(QueryError, match="no query is named 'qq'"):
            await anext(live.watch("qq"))
        with pytest.raises(QueryError, match="backlog=0"):
            live.watch("q", backlog=0)
        with pytest.raises(QueryError, match="needs a TimeWindow or expires="):
            await live.run_ticker()
    with pytest.raises(RuntimeError, match="closed"):
        await live.push([])
    async with AsyncEngine(Engine(TimeWindow("t", 2, 1))) as live:
        with pytest.raises(QueryError, match="unit="):
            await live.run_ticker()
        with pytest.raises(QueryError, match="every=0"):
            await live.run_ticker(0)
        with pytest.raises(QueryError, match="grace=-1"):
            await live.run_ticker(grace=-1)


@in_a_loop
async def test_an_error_is_reported_if_its_caller_is_cancelled_as_it_arrives():
    failures = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: failures.append(context["exception"]))
    async with AsyncEngine(Engine()) as live:
        push = asyncio.create_task(live.push([{"_seq": 0}]))
        await asyncio.sleep(0)
        while live._worker.unfinished:
            await asyncio.sleep(0)
        push.cancel()
        await asyncio.wait([push])
    assert [type(error) for error in (failures if push.cancelled() else [push.exception()])] == [InputError]


@in_a_loop
async def test_inline_calls_stay_on_the_loop_and_let_other_tasks_run():
    def rows():
        yield {"x": 1, "thread": threading.get_ident()}

    heard = []
    async with AsyncEngine(engine_with(TopK(1, max="x")), on_changes=heard.append, inline=True) as live:
        changes = await live.push(rows())
        assert (changes[0].added.tolist("thread"), heard) == ([threading.get_ident()], [changes])
        other = asyncio.create_task(asyncio.sleep(0))
        for _ in range(100):
            assert not await live.push_one({"x": 0})
        assert other.done()
    with pytest.raises(RuntimeError, match="closed"):
        await live.push([])


@in_a_loop
async def test_a_watch_does_not_repeat_the_deltas_of_a_push_that_was_cut_short():
    engine, heard = engine_with(Match()), []
    interrupt_push(engine, stream(60_000))
    async with AsyncEngine(engine, on_changes=heard.append) as live:
        watch = live.watch("q")
        await live.push([])
    seqs = [seq async for delta in watch for seq in delta.added.tolist("_seq")]
    assert seqs == heard[0].table.tolist("_seq") == list(range(engine.stats().pushed))


def test_the_thread_ends_with_an_engine_that_is_dropped():
    async def use():
        live, before = AsyncEngine(Engine()), set(threading.enumerate())
        await live.stats()
        return set(threading.enumerate()) - before

    (thread,) = asyncio.run(use())
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


LEAVE_EARLY = """
import asyncio, sys, time
from thsub_engine import Engine
from thsub_engine.aio import AsyncEngine
live = AsyncEngine(Engine())
async def main():
    calls = live.push(time.sleep(0.2) or {"x": x} for x in [7]), live.save(sys.argv[1])
    tasks = list(map(asyncio.create_task, calls))
    await asyncio.sleep(0)
asyncio.run(main())
"""


def test_calls_that_were_made_run_before_the_program_ends(tmp_path):
    subprocess.run([sys.executable, "-c", LEAVE_EARLY, tmp_path / "state"], check=True, timeout=60)
    assert Engine.load(tmp_path / "state").rows().tolist("x") == [7]


@pytest.mark.parametrize("inline", [False, True])
@in_a_loop
async def test_a_checkpoint_holds_the_calls_made_before_it(tmp_path, inline):
    async with AsyncEngine(Engine(), inline=inline) as live:
        await asyncio.gather(live.push_one({"x": 1}), live.save(tmp_path / "state", 1), live.push_one({"x": 2}))
    loaded = Engine.load(tmp_path / "state")
    assert (loaded.meta, loaded.rows().tolist("x")) == (1, [1])


@pytest.mark.parametrize(
    ("unit", "now", "clock"),
    [
        (None, lambda: datetime.now(UTC), None),
        (None, datetime.now, datetime.now),
        ("ns", time.time_ns, None),
        ("ms", lambda: time.time() * 1000, None),
    ],
)
@in_a_loop
async def test_the_ticker_empties_a_window_whose_input_stops(unit, now, clock):
    async with AsyncEngine(engine_with(Match(), TimeWindow("t", "20ms", "10ms", unit=unit))) as live:
        watch = live.watch("q")
        await live.push_one({"t": now()})
        ticker = asyncio.create_task(live.run_ticker(0.005, clock=clock, grace=0.01))
        assert [len((await anext(watch)).added), len((await anext(watch)).removed)] == [1, 1]
    await ticker


@pytest.mark.parametrize(
    ("window", "now", "end"),
    [
        (TimeWindow("t", 10, 1, lateness=2.5), 100, 97),
        (TimeWindow("t", 10, 1, lateness=2.5), 100.5, 98),
        (TimeWindow("t", 10, 1, lateness=3), 1_800_000_000_000_000_005, 1_800_000_000_000_000_002),
        (TimeWindow("t", "1d", "1d", lateness=timedelta(1)), datetime(2026, 3, 4, 5), datetime(2026, 3, 3)),
        (TimeWindow("t", "1s", "1ms", unit="ms"), 5000, 4000),
        (TimeWindow("t", "1s", "1ms", unit="ms", lateness="5ms"), 5000, 4000),
    ],
)
@in_a_loop
async def test_the_ticker_leaves_room_for_late_rows(window, now, end):
    async with AsyncEngine(Engine(window)) as live:
        ticker = asyncio.create_task(live.run_ticker(0.001, clock=lambda: now))
        await asyncio.sleep(0)
        await live.stats()
        assert live.engine.closed_window[1] == end
        await live.finish()
        await ticker


@pytest.mark.parametrize(
    ("now", "end"),
    [
        (datetime(2026, 3, 29, 3, 5, tzinfo=OSLO), datetime(2026, 3, 29, 0, 55, tzinfo=UTC)),
        (datetime(2026, 10, 25, 2, 5, fold=1, tzinfo=OSLO), datetime(2026, 10, 25, 0, 55, tzinfo=UTC)),
    ],
    ids=["spring", "autumn"],
)
@in_a_loop
async def test_the_ticker_counts_in_instants_when_the_clocks_change(now, end):
    async with AsyncEngine(Engine(TimeWindow("t", "1h", "1m", lateness="10m"))) as live:
        ticker = asyncio.create_task(live.run_ticker(0.001, clock=lambda: now))
        await asyncio.sleep(0)
    await ticker
    assert live.engine.closed_window[1] == end


@pytest.mark.parametrize(
    ("window", "clock", "stamp"),
    [
        (TimeWindow("t", "50ms", "1ms"), None, lambda: datetime.now(UTC) - timedelta(milliseconds=20)),
        (TimeWindow("t", "50ms", "1ms", unit="ms"), None, lambda: time.time() * 1000 - 20),
        (TimeWindow("t", 50, 1), lambda: time.monotonic() * 1000, lambda: time.monotonic() * 1000 - 20),
    ],
    ids=["date-times", "a unit", "no known unit"],
)
@in_a_loop
async def test_the_ticker_waits_for_rows_that_are_on_their_way(window, clock, stamp):
    async with AsyncEngine(engine_with(Match(), window), inline=True) as live:
        ticker = asyncio.create_task(live.run_ticker(0.001, clock=clock))
        for _ in range(10):
            await asyncio.sleep(0.002)
            await live.push_one({"t": stamp()})
        while (await live.stats()).held:
            await asyncio.sleep(0.01)
    await ticker
    assert (live.engine.stats().pushed, live.engine.stats().late) == (10, 0)
