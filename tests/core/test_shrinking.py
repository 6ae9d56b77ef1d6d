"""An engine gives memory back after a burst, and goes on as if it had not."""

import sys

import numpy as np
import pytest

from benchmarks.versus.pauses import measured_burst
from thsub_engine import BoundedSum, Count, Engine, GroupBy, Leaderboard, Match, Skyline, TimeWindow, TopK
from thsub_engine.planning.planner import Planner

BURST = 70_000
QUERIES = {
    "top": TopK(3, max="a", where={"tag": {"t1", "t2", "unseen"}}),
    "board": Leaderboard(2, order_by="a", per="tag"),
    "front": Skyline(min=["a", "t"]),
    "tags": TopK(2, max="n", over=GroupBy("tag", n=Count())),
    "match": Match({"tag": "unseen"}),
    "sum": BoundedSum(of="a", within=0.5),
}


def rows(ids, time=0):
    ids = np.asarray(ids)
    tags = np.array(["t0", "t1", "t2"], object)[ids % 3]
    return {"id": ids, "a": np.sin(ids), "tag": tags, "t": np.full(len(ids), time), "v": np.full(len(ids), time)}


def after_a_burst(shrinks, **settings):
    engine = Engine(**settings)
    if not shrinks:
        engine._pipeline.shrink = None
    engine.subscribe_many(QUERIES)
    engine.push(rows(range(BURST)))
    return engine


def assert_go_on_alike(engine, other):
    for each in rows([5, BURST + 1], 20), [{"id": 7, "a": 2.0, "tag": "unseen", "t": 21, "v": 21}], rows([9], 25):
        assert engine.push(each) == other.push(each)
    assert engine.rows() == other.rows()
    assert engine.stats().pushed == other.stats().pushed
    assert [engine.result(name) for name in engine.queries] == [other.result(name) for name in QUERIES]
    engine._check()


@pytest.mark.parametrize("left", [[], [3, 40_000, BURST - 1]])
def test_deleting_most_rows_changes_no_delta(left):
    engine, other = (after_a_burst(shrinks, key="id") for shrinks in (True, False))
    store, gone = engine._pipeline.store, np.setdiff1d(np.arange(BURST), left)
    assert engine.delete(gone).table == other.delete(gone).table
    assert engine._pipeline.store is not store
    assert engine.rows().columns == other.rows().columns
    assert_go_on_alike(engine, other)


def test_an_engine_that_is_drained_slowly_shrinks_more_than_once():
    engine, stores, count = Engine(key="id"), [], 2_000_000
    engine.push({"id": np.arange(count)})
    for ids in np.arange(count).reshape(-1, 20_000):
        engine.delete(ids)
        if engine._pipeline.store not in stores:
            stores.append(engine._pipeline.store)
    assert len(stores) == 3


def test_expiry_of_most_rows_changes_no_delta():
    engine, other = (after_a_burst(shrinks, window=TimeWindow("t", 10, 1)) for shrinks in (True, False))
    store = engine._pipeline.store
    assert engine.push(rows([1, 2], 5)) == other.push(rows([1, 2], 5))
    assert engine.advance(12) == other.advance(12)
    assert engine._pipeline.store is not store
    assert_go_on_alike(engine, other)


def test_versions_of_deleted_keys_keep_their_room_until_they_are_forgotten():
    engine = after_a_burst(True, key="id", version="v")
    engine.push(rows([1], 3))
    store = engine._pipeline.store
    engine.delete(range(BURST))
    assert engine._pipeline.store is store
    engine.forget(2)
    assert engine._pipeline.store is not store
    engine.push(rows([1, 2], 1))
    assert engine.rows().tolist("id") == [2]


def test_queries_on_paths_and_spans_go_on_after_shrinking():
    engine = Engine(TimeWindow("t", 10, 1), key="id")
    engine.subscribe_many({"path": TopK(1, max="offer.price"), "span": TopK(1, max="a", span=2)})
    engine.push([{"id": -1, "t": 0, "a": 3.0, "offer": {"price": 1}}])
    engine.push(rows(range(BURST)))
    engine.advance(1)
    store = engine._pipeline.store
    engine.delete(range(BURST))
    assert engine._pipeline.store is not store
    engine.push([{"id": 1, "t": 4, "a": 2.0, "offer": {"price": 0}}])
    engine.advance(5)
    assert [engine.result(name).tolist("id") for name in ("path", "span")] == [[-1], [1]]
    engine._check()


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
def test_a_rebuild_that_is_cut_short_loses_nothing(error, monkeypatch):
    engine, other = (after_a_burst(shrinks, key="id") for shrinks in (True, False))
    start_again = Planner.start_again

    def fail_at_the_end(planner, announced):
        start_again(planner, announced)
        raise error

    with monkeypatch.context() as patched:
        patched.setattr(Planner, "start_again", fail_at_the_end)
        try:
            changes = engine.delete(range(5, BURST))
        except KeyboardInterrupt:
            changes = None
    assert (changes is None) == (error is KeyboardInterrupt)
    assert (changes or engine.push([])) == other.delete(range(5, BURST))
    assert_go_on_alike(engine, other)


@pytest.mark.memory
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("key", "window"), [("text", "none"), ("none", "time")])
def test_the_process_shrinks_after_a_burst(key, window):
    full, left = measured_burst(key, window, 400_000)
    assert left < full / 2
