"""Whose fault it is when queries and rows do not fit: a query's, or a push's."""

import gc
import warnings
import weakref
from contextlib import suppress
from datetime import datetime

import numpy as np
import pytest

from thsub_engine import (
    All,
    BoundedSum,
    CountWindow,
    Engine,
    InputError,
    Match,
    Not,
    QueryError,
    QueryWarning,
    Range,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
    evaluate,
    skyline,
)
from thsub_engine._core.table.scalars import BEGAN_WITH_NUMBER, BEGAN_WITH_TEXT
from thsub_engine.distributed import Cluster

ROWS = [{"id": 1, "price": 5, "city": "Oslo", "tags": ["a"]}, {"id": 2, "price": 3, "city": "Rome", "tags": []}]
AT_FAULT = [
    (TopK(1, min="prise"), "did you mean 'price'"),
    (Skyline(min=["price"], per="City"), "did you mean 'city'"),
    (Match({"citty": "Oslo"}), "did you mean 'city'"),
    (TopK(1, order_by="-price"), r"give Desc\('price'\)"),
    (TopK(1, order_by=["city", "price DESC"]), r"give Desc\('price'\)"),
    (Match({"-price": 1}), "did you mean 'price'"),
    (TopK(1, max="city"), "began with text.*; convert it to numbers"),
    (Match({"city": 7}), "with numbers"),
    (Match({"city": Range(1, 2)}), "with numbers"),
    (Match({"price": "5"}), "with text"),
    (Match({"price": Range(low=datetime(2026, 1, 1))}), "with date-times"),
    (TopK(1, min="price", per="tags"), "lists"),
    (Match({"city": Not(All("Oslo", 7))}), "with numbers"),
    (Match({"city": b"Oslo"}), "with other objects"),
]


@pytest.mark.parametrize(("query", "message"), AT_FAULT)
def test_a_query_at_fault_raises_for_its_subscriber_alone(query, message):
    engine = Engine()
    engine.subscribe_many({"bad": query, "good": TopK(1, min="price")})
    with pytest.warns(QueryWarning, match=message) as caught:
        engine.push(ROWS)
    assert [warning.filename for warning in caught] == [__file__]
    engine.push([{**ROWS[0], "price": 1, "new": 1}])  # the test would fail on a second warning
    assert engine.result("good").tolist("price") == [1]
    for call in (lambda: engine.result("bad"), lambda: engine.subscribe("b", query), lambda: evaluate(query, ROWS)):
        with pytest.raises(QueryError, match=message):
            call()
    assert list(engine.queries) == ["bad", "good"]


def test_a_query_recovers_when_its_column_comes():
    engine = Engine()
    engine.subscribe("best", TopK(1, max="score"))
    with pytest.warns(QueryWarning):
        engine.push_one({"other": 1})
    assert [delta.added.tolist("_seq") for delta in engine.push_one({"score": 1})] == [[1]]
    assert engine.result("best").tolist("score") == [1]


def test_a_warning_made_an_error_changes_nothing():
    engine = Engine()
    engine.subscribe("bad", TopK(1, max="nothing"))
    with warnings.catch_warnings(action="error"), pytest.raises(QueryWarning):
        engine.push(ROWS)
    assert engine.stats().pushed == 0


def test_declared_columns_check_queries_at_once():
    with pytest.raises(QueryError, match="did you mean 'price'"):
        Engine(columns=["price"]).subscribe("q", TopK(1, min="prize"))
    with pytest.raises(QueryError, match="'id' is not in columns="):
        Engine(columns=["price"], key="id")


@pytest.mark.parametrize("bad", ["n/a", "5", [1]])
def test_a_value_that_cannot_be_ranked_is_refused(bad):
    rows = [{"v": 1}, {"v": bad}]
    engine = Engine(CountWindow(10, 10))
    engine.subscribe("best", TopK(1, max="v"))
    with pytest.raises(InputError, match="query 'best' ranks by this column") as caught:
        engine.push(rows)
    assert (caught.value.row, caught.value.column, engine.stats().pushed) == (1, "v", 0)
    engine.unsubscribe("best")
    engine.push(rows)
    with pytest.raises(InputError, match="query 'best': the held row with _seq 1"):
        engine.subscribe_many({"all": Match({}), "best": TopK(1, max="v")})
    assert (dict(engine.queries), list(engine.finish())) == ({}, [])


@pytest.fixture(params=["engine", "cluster"])
def target(request):
    return Engine(key="id") if request.param == "engine" else Cluster(3, key="id")


def reloaded(engine, tmp_path):
    engine.save(tmp_path / "saved")
    return Engine.load(tmp_path / "saved")


def added(changes, name):
    return [seq for delta in changes if delta.query == name for seq in delta.added.tolist("_seq")]


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("query", [TopK(1, max="title"), Skyline(max="title")])
def test_ranking_by_a_column_that_began_with_text_refuses_no_push(target, query, batch):
    target.subscribe_many({"bad": query, "all": Match()})
    rows = [{"id": i, "title": title} for i, title in enumerate(["Emma", 1984, "Dune", 2**53 + 1])]
    with pytest.warns(QueryWarning, match="'bad'.*began with text"):
        deltas = [delta for at in range(0, 4, batch) for delta in target.push(rows[at : at + batch])]
    assert (added(deltas, "all"), added(deltas, "bad")) == ([0, 1, 2, 3], [])
    target.delete([0, 2])
    with pytest.raises(QueryError, match="began with text"):
        target.result("bad")


def test_a_column_that_began_with_a_number_is_ranked_on_every_node():
    cluster = Cluster(2, key="id")
    cluster.push([{"id": 0, "v": 1}], node=0)
    cluster.push([{"id": 1, "v": "n/a"}], node=1)
    cluster.delete([1])
    cluster.subscribe("q", TopK(1, max="v", per="id"))
    assert added(cluster.push([{"id": 2, "v": 5}], node=1), "q") == [2]


@pytest.mark.parametrize(("first", "second"), [("Emma", 1984), (1984, "Emma")])
def test_a_checkpoint_remembers_what_a_column_began_with(first, second, tmp_path):
    engine = Engine(key="id")
    engine.push({"id": [0, 1, 2], "title": [None, first, second]})
    engine.delete([1])
    with pytest.raises(QueryError if first == "Emma" else InputError):
        reloaded(engine, tmp_path).subscribe("q", TopK(1, max="title"))


@pytest.mark.parametrize(
    ("titles", "is_text"), [(["Emma", 1984], True), (["Emma"], True), (["n/a", 1, 2], False), ([1], False)]
)
def test_format_1_columns_began_with_what_most_held_values_are(titles, is_text):
    engine = Engine()
    engine.push({"title": titles})
    saved = engine._snapshot(None)
    saved.facts["columns"]["title"] &= ~(BEGAN_WITH_NUMBER | BEGAN_WITH_TEXT)
    saved.queries["q"] = TopK(1, max="title")
    engine = Engine._from_snapshot(saved)
    with suppress(InputError):
        engine.push_one({"title": "Dune"})
    assert engine.stats().pushed == len(titles) + is_text
    assert is_text or engine.result("q").tolist("title") == titles[-1:]


def test_a_refused_batch_does_not_begin_a_column():
    engine = Engine(key="id")
    engine.subscribe("q", TopK(1, max="v"))
    engine.check([{"id": 0, "v": "n/a"}])
    with pytest.raises(InputError, match="key"):
        engine.push([{"id": None, "v": "n/a"}])
    assert added(engine.push([{"id": 0, "v": 1}]), "q") == [0]


IDS = 2**62 + np.array([1, 4097, 2])
TIMES = np.array(
    ["2026-01-01T00:00:00.000000900", "2026-01-01T00:00:00.000001", "2026-01-01T00:00:00.0000001"], "M8[ns]"
)


@pytest.mark.parametrize(("values", "floats"), [(IDS, IDS.astype(float)), (TIMES, TIMES.astype(np.int64) / 1e9)])
def test_a_score_of_several_columns_takes_the_nearest_float(target, values, floats):
    query, rows = TopK(3, {"v": 1, "w": 1}), {"id": range(3), "v": values, "w": [0, 0, 0]}
    target.subscribe("q", query)
    target.push(rows)
    for answer in target.result("q"), evaluate(query, rows):
        assert answer.tolist("_score") == sorted(floats, reverse=True)


@pytest.mark.parametrize("values", [IDS, TIMES])
def test_a_score_of_one_column_ranks_by_its_exact_value(target, values):
    target.subscribe_many({"sum": TopK(1, {"v": 1, "id": 1}), "lone": TopK(3, max="v")})
    target.push({"id": range(3), "v": values})
    target.subscribe("late", TopK(3, min="v"))
    assert target.result("lone").tolist("id")[::-1] == target.result("late").tolist("id") == np.argsort(values).tolist()


def test_dominance_takes_times_to_the_microsecond_and_refuses_large_integers(target):
    target.subscribe_many({"front": Skyline(min="v"), "top": TopKDominating(3, min="v")})
    target.push({"id": range(3), "v": TIMES})
    assert sorted(target.result("front").tolist("id")) == [0, 2]
    assert target.result("top").tolist("_score") == [1, 1, 0]
    assert skyline({"v": TIMES}).tolist() == [True, False, True]
    assert skyline({"v": np.array([200, 100], "m8[ns]")}).tolist() == [False, True]
    with pytest.raises(InputError, match=r"query '(front|top)' ranks"):
        target.push({"id": range(3), "v": IDS})


def test_fed_rows_are_judged_as_pushed_ones_are():
    cluster = Cluster(2, key="id")
    cluster.subscribe("sum", TopK(1, {"v": 1, "id": 1}))
    list(cluster.feed(lambda node, start: [[{"id": node, "v": 2**62 + 1, "w": 1}]][start:]))
    assert cluster.result("sum").tolist("_score") == [2.0**62]
    cluster.subscribe("front", Skyline(max="w"))
    with pytest.raises(InputError, match="query 'front' ranks"):
        list(cluster.feed(lambda node, start: [[{"id": node, "w": 2**62 + 1}]][start:]))


@pytest.mark.parametrize("restart", [False, True])
def test_grouped_queries_recover_when_a_list_leaves_the_window(restart, tmp_path):
    engine, query = Engine(CountWindow(2, 1)), TopK(1, max="v", per="g")
    engine.subscribe("q", query)
    with pytest.warns(QueryWarning, match="groups by"):
        engine.push([{"g": ["a"], "v": 9}, {"g": "a", "v": 1}])
    with pytest.raises(QueryError, match="holds lists"):
        engine.result("q")
    engine.push_one({"g": "b", "v": 2})
    engine = reloaded(engine, tmp_path) if restart else engine
    assert engine.result("q").tolist("v") == [2, 1]
    assert added(engine.subscribe("new", query), "new") == [2, 1]


def test_a_clusters_grouped_queries_recover_when_a_list_expires():
    cluster = Cluster(2, TimeWindow("t", 2, 1))
    cluster.subscribe("q", TopK(1, max="t", per="g"))
    with pytest.warns(QueryWarning, match="groups by"):
        cluster.push([{"t": 0, "g": ["a"]}, {"t": 1, "g": "a"}])
    cluster.advance(3)
    assert cluster.result("q").tolist("g") == ["a"]


def test_planning_again_keeps_a_sums_value_and_the_order_of_queries():
    engine = Engine()
    engine.subscribe_many({"sum": BoundedSum(None, "v", 5, where={"x": Range(low=1)}), "all": Match()})
    engine.push([{"x": 1, "v": 10}])
    engine.push([{"x": 1, "v": 3}])
    assert [delta.query for delta in engine.push([{"x": np.float32(1), "v": 1}])] == ["all"]
    assert engine.result("sum").tolist("value") == [10]
    assert [delta.query for delta in engine.push([{"x": 1, "v": 2}])] == ["sum", "all"]
    assert engine.result("sum").tolist("value") == [16]


def test_a_dropped_engine_frees_its_rows_without_the_cycle_collector():
    class Payload:
        pass

    engine, payload = Engine(), Payload()
    engine.subscribe("q", TopK(1, max="v", where={"v": [1, 2]}))
    engine.push_one({"v": 1, "payload": payload})
    watcher = weakref.ref(payload)
    gc.disable()
    try:
        del engine, payload
        assert watcher() is None
    finally:
        gc.enable()
