"""The calls of a durable engine, its settings, its folder and its values."""

import asyncio
import enum
import gc
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.checkpoint.payloads import PAYLOADS, spelled
from tests.durable import sample
from tests.durable.story import compacting_often, state, twin_after
from thsub_engine import (
    BoundedSum,
    CheckpointError,
    CountWindow,
    Engine,
    InputError,
    Match,
    QueryError,
    QueryWarning,
    TimeWindow,
    TopK,
)
from thsub_engine._core.window import clock
from thsub_engine.aio import AsyncEngine
from thsub_engine.durable import DurableEngine, compaction, journal

LOG_SYNC = "fdatasync" if hasattr(os, "fdatasync") else "fsync"


class Colour(enum.Enum):
    RED = 1


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def compact(engine):
    engine._journal.most_calls = -1
    engine._journal.compact()
    engine._journal.wait_for_compaction()


def test_every_public_call_is_logged_or_known_to_change_nothing():
    inherited = {name for name in dir(Engine) if not name.startswith("_")} - vars(DurableEngine).keys()
    assert inherited == {"open", "load", "subscribe"}


def test_the_sample_folder_opens(tmp_path):
    folder = shutil.copytree(Path(sample.__file__).parent / "format_1", tmp_path / "engine")
    with Engine.open(folder) as engine:
        assert state(engine) == state(twin_after(sample.STEPS, sample.SEED))
        compact(engine)
    with Engine.open(folder) as engine:
        assert state(engine) == state(twin_after(sample.STEPS, sample.SEED))


@pytest.mark.parametrize(
    ("given", "difference"),
    [
        ({"window": CountWindow(4, 1), "key": "id", "keep_changes": True}, "window="),
        ({"key": "id", "keep_changes": True}, "window="),
        ({"window": CountWindow(4, 2), "key": "other", "keep_changes": True}, "key='id', not 'other'"),
        ({"window": CountWindow(4, 2), "key": "id"}, "keep_changes=True, not False"),
        ({"window": CountWindow(4, 2), "key": "id", "keep_changes": True, "max_rows": 9}, "max_rows="),
        ({"window": CountWindow(4, 2), "key": "id", "keep_changes": True, "on_error": "skip"}, "on_error='raise'"),
    ],
)
def test_settings_are_the_stored_ones_or_none(tmp_path, given, difference):
    Engine.open(tmp_path, CountWindow(4, 2), key="id", keep_changes=True).close()
    with pytest.raises(QueryError, match=difference):
        Engine.open(tmp_path, **given)
    Engine.open(tmp_path, CountWindow(4, 2), key=["id"], keep_changes=True).close()
    with Engine.open(tmp_path, sync=False) as engine:
        assert (engine.window, engine.key, engine.keep_changes) == (CountWindow(4, 2), ("id",), True)


def test_bad_settings_make_no_folder(tmp_path):
    for given, error in [({"kye": "id"}, TypeError), ({"sync": "no"}, QueryError), ({"max_rows": -1}, QueryError)]:
        with pytest.raises(error):
            Engine.open(tmp_path / "engine", **given)
    assert not os.listdir(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(CheckpointError, match="cannot open"):
        Engine.open(tmp_path / "file")


def test_a_new_folder_is_private_and_other_files_are_left_alone(tmp_path):
    folder = tmp_path / "new" / "engine"
    with Engine.open(folder) as engine:
        (folder / "00000000.log").touch()
        compact(engine)
    assert (folder / "00000000.log").exists()
    assert not any(path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO) for path in [folder, *folder.glob("thsub*")])


OTHERS = """
import os, sys
from thsub_engine import CheckpointError, Engine

def is_refused(call):
    try:
        call()
    except CheckpointError:
        return True

assert is_refused(lambda: Engine.open(sys.argv[1]))
engine = Engine.open(sys.argv[2])
reading, writing = os.pipe()
if not (child := os.fork()):
    os.read(reading, 1)
    refused = is_refused(lambda: engine.push_one({"x": 1}))
    engine.close()
    os._exit(not refused)
engine.push_one({"x": 2})
engine.close()
with Engine.open(sys.argv[2]) as again:
    os.write(writing, b".")
    assert os.waitpid(child, 0)[1] == 0
    assert is_refused(lambda: Engine.open(sys.argv[2])) and again.rows().tolist("x") == [2]
"""


def test_one_engine_holds_a_folder_until_it_is_closed_or_dropped(tmp_path):
    engine = Engine.open(tmp_path / "held")
    with pytest.raises(CheckpointError, match="another engine has it open"):
        Engine.open(tmp_path / "held")
    subprocess.run([sys.executable, "-c", OTHERS, tmp_path / "held", tmp_path / "forked"], check=True, timeout=100)
    engine.push_one({"x": 1})
    del engine
    gc.collect()
    with Engine.open(tmp_path / "held") as engine, pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(engine)
    engine.close()
    with pytest.raises(CheckpointError, match="closed"):
        engine.push_one({"x": 2})
    assert engine.rows().tolist("x") == [1]


def test_a_refused_call_is_not_logged_and_rebuilds_nothing(tmp_path):
    with Engine.open(tmp_path, key="id") as engine:
        engine.push([{"id": 1, "x": 1}], meta=1)
        inner = engine._journal.engine
        for call, match in [
            (lambda: engine.push([{"id": 2}, {"x": 1}], meta=2), "every row needs its key"),
            (lambda: engine.push([{"id": 2}, {"id": 3, "x": [Colour.RED]}]), "row 1: column 'x' holds"),
            (lambda: engine.check([{"id": 3, "x": Colour.RED}]), "cannot be stored"),
            (lambda: engine.push([{"id": 2}], meta={1}), "meta is not JSON"),
            (lambda: engine.push([{"id": 2, 5: 1}]), "names must be text"),
            (lambda: engine.push([{"id": 2, "_seq": 1}]), "a name that the output uses"),
            (lambda: engine.update_one({"id": 1}, add="id"), "is in the key"),
            (lambda: engine.advance(1), "needs a TimeWindow"),
            (lambda: engine.subscribe("q", TopK(1, max="y")), "does not have"),
            (lambda: engine.unsubscribe("q"), "no query is named"),
            (lambda: engine.save(tmp_path / "thsub.checkpoint"), "the engine's own files"),
            (engine.pending, "keep_changes=True"),
        ]:
            with pytest.raises((InputError, QueryError, CheckpointError), match=match):
                call()
        assert engine._journal.engine is inner
    with Engine.open(tmp_path) as engine:
        assert (engine.stats().pushed, engine.meta, dict(engine.queries)) == (1, 1, {})


def test_rows_that_cannot_be_stored_are_skipped_with_other_bad_ones(tmp_path):
    rows = [{"id": 0}, 7, {"id": 2, "x": Colour.RED}, {"x": 3}, {"id": 4, "x": "bad"}, {"id": 5, "x": 5}]
    with Engine.open(tmp_path, key="id", on_error="skip", keep_changes=True) as engine:
        engine.subscribe("q", TopK(1, max="x"))
        engine.push_one({"id": 9, "x": 0})
        changes = engine.push(rows)
        assert [(position, error.row) for position, error in changes.rejected] == [(n, n) for n in (1, 2, 3, 4)]
        assert str(changes.rejected[1][1]).startswith("row 2: column 'x'")
        engine.unsubscribe("q")
    for _ in range(2):
        with Engine.open(tmp_path) as engine:
            assert (engine.rows().tolist("id"), engine.stats().rejected) == ([9, 0, 5], 4)
            assert engine.pending()[-1] == changes
            compact(engine)


def test_a_warning_points_at_the_caller_and_is_not_repeated_on_reopening(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.subscribe("q", TopK(1, max="typo"))
        with pytest.warns(QueryWarning) as caught:
            engine.push([{"x": 1}])
        assert caught[0].filename == __file__
    with Engine.open(tmp_path) as engine, pytest.raises(QueryError, match="typo"):
        engine.result("q")


def test_rows_are_not_judged_again_by_a_clock_that_has_gone_back(tmp_path, monkeypatch):
    now = datetime.now(UTC)
    with Engine.open(tmp_path, TimeWindow("t", "1h", "1m")) as engine:
        engine.push([{"t": now}])
    monkeypatch.setattr(clock, "time_ns", lambda: 0)
    with Engine.open(tmp_path) as engine:
        assert engine.stats().held == 1
        with pytest.raises(InputError, match=r"this machine's clock|past the greatest time"):
            engine.push([{"t": now + timedelta(9)}])


@pytest.mark.usefixtures("any_blocks")
def test_rows_after_a_burst_are_not_judged_again_either(tmp_path, monkeypatch):
    now = datetime.now(UTC)
    with Engine.open(tmp_path, TimeWindow("t", "1h", "1m")) as engine:
        engine.push([{"t": now}] * 500)
        engine.advance(now + timedelta(hours=2))
        monkeypatch.setattr(clock, "time_ns", lambda: int((now + timedelta(9)).timestamp() * 1e9))
        engine.push([{"t": now + timedelta(9)}])
    monkeypatch.setattr(clock, "time_ns", lambda: 0)
    with Engine.open(tmp_path) as engine:
        assert engine.stats().held == 1


@pytest.mark.usefixtures("any_blocks")
def test_values_come_back_from_the_log_and_from_the_checkpoint(tmp_path):
    deep, shared = [], ["x" * 1000]
    for _ in range(60):
        deep, shared = [deep], [shared, shared] if len(str(deep)) < 12 else shared
    frame = pd.DataFrame({"t": pd.date_range("2026-03-29", periods=3, tz="Europe/Oslo"), "n": [1, None, 3]})
    with Engine.open(tmp_path, sync=False) as engine:
        for payload in [*PAYLOADS, deep, shared]:
            engine.push_one({"one": payload})
        engine.push([{"all": payload, "odd": 1} if n % 2 else {"all": payload} for n, payload in enumerate(PAYLOADS)])
        engine.push(frame.astype({"n": "Int8"}))
        engine.push({"small": np.arange(3, dtype="f4"), "when": np.arange(3).astype("m8[ms]"), "\ud800": [1, "", None]})
        wanted = spelled(list(engine.rows()))
    for _ in range(2):
        with Engine.open(tmp_path) as engine:
            assert spelled(list(engine.rows())) == wanted
            compact(engine)


def test_a_value_that_many_rows_share_is_logged_once(tmp_path):
    with Engine.open(tmp_path) as engine:
        engine.push({"text": ["x" * 100_000] * 200})
    assert size_of(tmp_path) < 300_000


def test_changes_are_numbered_and_pending_until_confirmed(tmp_path):
    with Engine.open(tmp_path, keep_changes=True) as engine:
        assert engine.subscribe("q", TopK(1, max="x")).number is None
        assert [engine.push_one({"x": x}).number for x in (1, 0, 2, 3)] == [1, None, 2, 3]
        for wrong in 4, -1, None, 1.0, True:
            with pytest.raises(QueryError, match="confirm"):
                engine.confirm(wrong)
        engine.confirm(np.int64(2))
        engine.confirm(1)
        assert [pickle.loads(pickle.dumps(changes)).number for changes in engine.pending()] == [3]
        engine.confirm(3)
        compact(engine)
    with Engine.open(tmp_path) as engine:
        assert (engine.pending(), engine.push_one({"x": 4}).number) == ([], 4)


@pytest.mark.parametrize("is_durable", [False, True])
def test_meta_is_set_with_the_rows_and_saved_with_them(tmp_path, is_durable):
    engine = Engine.open(tmp_path / "engine", key="id") if is_durable else Engine(key="id")
    engine.push([{"id": 1}], meta=(offsets := {"at": [1]}))
    offsets["at"].append(2)
    engine.push([{"id": 2}])
    with pytest.raises(InputError):
        engine.update([{"id": None}], meta=9)
    assert engine.meta == {"at": [1]}
    engine.update([], meta=0)
    engine.save(tmp_path / "state")
    assert (engine.meta, Engine.load(tmp_path / "state").meta) == (0, 0)


SHRINKINGS = {
    "rows": lambda engine: engine.advance(10),
    "queries": lambda engine: [engine.unsubscribe(name) for name in list(engine.queries)],
    "pending": lambda engine: engine.confirm(engine.pending()[-1].number),
    "tombstones": lambda engine: engine.forget(10),
}


@pytest.mark.parametrize("part", SHRINKINGS)
def test_the_folder_shrinks_with_what_the_engine_holds(tmp_path, monkeypatch, part):
    settings = {"key": "id", "expires": "t", "keep_changes": True} | ({"version": "t"} if part == "tombstones" else {})
    monkeypatch.setattr("thsub_engine.durable.journal.LEAST_BYTES", 5000)
    with Engine.open(tmp_path, sync=False, **settings) as engine:
        engine.subscribe_many({"q": Match()} if part == "pending" else {})
        if part == "queries":
            engine.subscribe_many({str(n): Match({"id": list(range(300))}) for n in range(100)})
        else:
            engine.push({"id": np.arange(5000), "t": np.ones(5000)})
        if part in ("pending", "tombstones"):
            engine.advance(10)
        engine._journal.wait_for_compaction()
    assert size_of(tmp_path) > 80_000
    with Engine.open(tmp_path, sync=False) as engine:
        SHRINKINGS[part](engine)
    assert size_of(tmp_path) < 12_000


def test_the_folder_does_not_grow_with_the_history(tmp_path):
    with compacting_often(20_000), Engine.open(tmp_path, key="id", sync=False) as engine:
        for step in range(300):
            engine.push({"id": np.arange(100), "x": np.full(100, step)})
    assert size_of(tmp_path) < 30_000


@pytest.mark.parametrize("then", ["upserts", "deletes"])
def test_a_load_is_not_compacted_until_its_rows_change(tmp_path, then):
    def load(engine):
        for start in range(0, 20_000, 1000):
            engine.push({"id": np.arange(start, start + 1000), "x": np.arange(1000)})

    with compacting_often(20_000), Engine.open(tmp_path, key="id", sync=False) as engine:
        load(engine)
        assert engine._journal._compaction is None
        loaded = size_of(tmp_path)
        for _ in range(5):
            load(engine) if then == "upserts" else engine.delete(range(19_000))
            engine._journal.wait_for_compaction()
    assert size_of(tmp_path) < (3 * loaded if then == "upserts" else loaded / 4)
    with Engine.open(tmp_path) as reopened:
        assert reopened.rows() == engine.rows()


@pytest.mark.parametrize("history", ["replaced", "deleted", "absent keys"])
def test_history_is_compacted_while_the_rows_grow_in_number(tmp_path, history):
    with compacting_often(20_000), Engine.open(tmp_path, key="id", sync=False) as engine:
        for n in range(200):
            if history == "absent keys":
                engine.push([{"id": n}], delete=range(-1000, 0))
            else:
                engine.push([{"id": n, "text": "x" * 5000}])
                engine.delete([n] if history == "deleted" else [])
                engine.push([{"id": n, "text": "done"}])
            engine._journal.wait_for_compaction()
    assert size_of(tmp_path) < 50_000


def test_pushes_go_on_between_the_pieces_of_a_compaction(tmp_path, monkeypatch):
    rng, pushes = np.random.default_rng(0), []

    def push_in_the_pause(_):
        pushes.append(keys := rng.integers(0, 900, 5))
        engine.push({"id": keys, f"c{len(pushes) % 9}": keys}, delete=rng.integers(0, 900, 3).tolist())

    with compacting_often(1 << 20), Engine.open(tmp_path, key="id", sync=False) as engine:
        engine.push({"id": np.arange(800), "x": np.arange(800).astype(str)})
        monkeypatch.setattr(compaction, "time", type("Time", (), {"sleep": push_in_the_pause}))
        compact(engine)
        rows = engine.rows()
    assert len(pushes) > 8
    assert [path.name for path in tmp_path.glob("*.log")] == ["thsub-00000001.log"]
    with Engine.open(tmp_path) as engine:
        assert engine.rows() == rows


@pytest.mark.parametrize("kept", [0, 30])
def test_the_engine_may_shrink_between_the_pieces_of_a_compaction(tmp_path, monkeypatch, kept):
    size, stores = 70_000, []

    def delete_in_the_pause(_):
        stores.append(engine._journal.engine._pipeline.store)
        if len(stores) == 4:
            engine.delete(range(kept // 2, size - kept // 2))

    monkeypatch.setattr(journal, "LEAST_BYTES", 1 << 30)
    with Engine.open(tmp_path, key="id", sync=False) as engine:
        engine.subscribe("q", TopK(3, max="x"))
        engine.push({"id": np.arange(size), "x": np.arange(size) % 7})
        full = engine.stats().bytes
        monkeypatch.setattr(compaction, "time", type("Time", (), {"sleep": delete_in_the_pause}))
        compact(engine)
        assert stores[0] is not stores[-1]
        assert engine.stats().bytes < full / 10
    with Engine.open(tmp_path) as reopened:
        assert (reopened.rows(), reopened.result("q")) == (engine.rows(), engine.result("q"))
        assert len(reopened.rows()) == kept


def test_the_ticker_expires_rows_for_good(tmp_path):
    async def main(engine):
        async with asyncio.TaskGroup() as tasks, AsyncEngine(engine) as live:
            await live.subscribe("q", Match())
            await live.push_one({"until": datetime.now(UTC)})
            watch = live.watch("q")
            tasks.create_task(live.run_ticker(0.001))
            assert [(await anext(watch)).reasons for _ in range(2)] == [[], ["expired"]]

    with Engine.open(tmp_path, expires="until") as engine:
        asyncio.run(main(engine))
    with Engine.open(tmp_path) as engine:
        assert not engine.rows()


@pytest.mark.parametrize("fails", [False, True])
def test_calls_queued_in_an_async_engine_share_a_sync_and_are_heard_only_after_it(tmp_path, monkeypatch, fails):
    syncs, heard, sync = [], [], getattr(os, LOG_SYNC)

    def counted_sync(descriptor):
        syncs.append(len(heard))
        if fails and len(syncs) == 1:
            raise OSError(5, "Input/output error")
        sync(descriptor)

    def rows_after_all_are_queued(live):
        while live._worker._jobs.qsize() < 20:
            time.sleep(0.001)
        yield {"x": 0}

    async def main(engine):
        async with AsyncEngine(engine, on_changes=heard.append) as live:
            await live.subscribe("q", Match())
            monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
            monkeypatch.setattr(os, LOG_SYNC, counted_sync)
            calls = [live.push(rows_after_all_are_queued(live), meta=7), live.push_one({"_seq": 1})]
            results = await asyncio.gather(
                *calls, *(live.push_one({"x": x}) for x in range(1, 20)), return_exceptions=True
            )
            assert isinstance(results.pop(1), InputError)
            if fails:
                assert all(isinstance(result, CheckpointError) for result in results)
                assert (heard, await live.pending(), engine.meta) == ([], [], None)
            else:
                assert (syncs, heard, engine.meta) == ([0], results, 7)
                await live.confirm(19)
                assert await live.pending() == results[19:]

    monkeypatch.setattr("thsub_engine.aio.worker.LONGEST_GROUP", 60)
    with Engine.open(tmp_path, keep_changes=True) as engine:
        asyncio.run(main(engine))


@pytest.mark.parametrize("keep_changes", [False, True])
@pytest.mark.parametrize("subscribed_at", [0, 10])
@pytest.mark.parametrize("query", [Match({"g": 1}), BoundedSum(None, "x", 0, where={"g": 1})])
def test_a_query_that_a_replay_registers_between_single_rows_sees_the_later_ones(
    tmp_path, query, subscribed_at, keep_changes
):
    def seen(engine):
        return list(engine.result("q")), keep_changes and [list(changes) for changes in engine.pending()]

    with Engine.open(tmp_path, CountWindow(4, 1), keep_changes=keep_changes, sync=False) as engine:
        for i in range(30):
            if i == subscribed_at:
                engine.subscribe("q", query)
            changes = engine.push_one({"x": float(i), "g": i % 3})
            if i == 7 and changes.number:
                engine.confirm(changes.number)
        before = seen(engine)
    with Engine.open(tmp_path) as engine:
        assert seen(engine) == before


@pytest.mark.parametrize("compacts", [False, True])
def test_a_path_that_no_held_row_has_is_still_known_after_reopening(tmp_path, compacts):
    with Engine.open(tmp_path, key="id", sync=False) as engine:
        engine.subscribe("q", TopK(1, min="offer.price"))
        if compacts:
            compact(engine)
        engine.push([{"id": 1, "offer": {"price": 5}}, {"id": 2, "offer": {"beds": 3}}])
        engine.delete([1])
    with Engine.open(tmp_path) as engine:
        assert not engine.result("q")


def test_a_row_with_a_field_whose_name_is_not_text_is_skipped(tmp_path):
    with Engine.open(tmp_path, on_error="skip", sync=False) as engine:
        changes = engine.push([{"x": 1}, {"x": 2, 5: 0}, {"x": 3}])
        assert [position for position, _ in changes.rejected] == [1]
    with Engine.open(tmp_path) as engine:
        assert (engine.rows().tolist("x"), engine.stats().rejected) == ([1, 3], 1)
