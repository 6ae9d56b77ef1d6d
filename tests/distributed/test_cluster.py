"""The facade: what it takes, what it refuses, and the cases that other tools have got wrong."""

import gc
import subprocess
import sys
import weakref
from datetime import UTC, datetime, timedelta
from math import inf, nan

import numpy as np
import pandas as pd
import pytest

from tests.distributed.harness import EVERY_PROTOCOL, tiny_protocols
from tests.support.model import described
from thsub_engine import (
    BoundedSum,
    CountWindow,
    Engine,
    InputError,
    LateRowError,
    LimitError,
    Match,
    QueryError,
    QueryWarning,
    Skyline,
    ThsubError,
    TimeWindow,
    TopK,
    TopKDominating,
)
from thsub_engine.distributed import Cluster
from thsub_engine.distributed.node.node import Node

every_protocol = pytest.mark.parametrize("protocol", EVERY_PROTOCOL)


def keys(cluster, name="q"):
    return cluster.result(name).tolist("id")


def test_importing_loads_no_optional_package():
    code = "import sys, thsub_engine.distributed; print({'ray', 'pyspark', 'scipy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@every_protocol
def test_results_are_an_engines_to_the_bit(protocol):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"id": range(4000), "z": rng.normal(size=4000), "a": rng.random(4000), "note": "text"})
    frame["when"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.permutation(4000), "s")
    queries = {f"q{i}": TopK(1 + i, {"z": z, "a": a}) for i, (z, a) in enumerate(rng.random((12, 2)).tolist())}
    queries |= {"newest": TopK(2, max="when"), "front": Skyline(min="when", max="z")}
    engine, cluster = Engine(key="id"), Cluster(5, key="id", protocol=protocol)
    for target in engine, cluster:
        target.push(frame[:3000])
        target.subscribe_many(queries)
    assert list(cluster.push(frame[3000:], delete=range(500))) == list(engine.push(frame[3000:], delete=range(500)))
    for name in queries:
        assert cluster.result(name) == engine.result(name)
        assert cluster.result(name).columns == engine.result(name).columns


@every_protocol
def test_a_dominated_row_that_ties_wins_by_its_key(protocol):
    cluster = Cluster(2, key="id", protocol=protocol)
    cluster.subscribe_many({"q": TopK(1, {"a": 1, "b": 1}), "zero": TopK(1, {"a": 1, "b": 0})})
    cluster.push([{"id": i, "a": 1e18, "b": i} for i in range(20)], node=0)
    assert keys(cluster) == keys(cluster, "zero") == [0]


def test_keys_of_mixed_kinds_and_no_key_still_order_ties():
    cluster = Cluster(3, key="id")
    cluster.subscribe("q", TopK(4, max="v"))
    cluster.push([{"id": key, "v": 1} for key in ["b", (1, "x"), 10, "a", 9.5]])
    assert keys(cluster) == [9.5, 10, "a", "b"]
    cluster = Cluster(3)
    cluster.subscribe("q", TopK(4, max="v"))
    cluster.push({"v": [1] * 9})
    assert cluster.result("q").tolist("_seq") == [0, 1, 2, 3]


def test_a_composite_key_is_replaced_moved_and_deleted():
    cluster = Cluster(3, key=["shop", "item"])
    cluster.subscribe("q", TopK(5, max="v"))
    cluster.push([{"shop": 1, "item": "x", "v": 1}], node=0)
    (delta,) = cluster.push([{"shop": 1, "item": "x", "v": 2}], node=2)
    assert (len(delta.removed), len(delta.added), len(delta.entered)) == (1, 1, 0)
    assert not cluster.delete([(1, "x")], node=0)
    assert len(cluster.delete([(1, "x")])[0].removed) == 1


def test_hashed_keys_are_found_again_after_a_join():
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", Match())
    cluster.push({"id": range(50), "v": [0] * 50})
    cluster.join()
    cluster.push({"id": range(100), "v": [1] * 100})
    assert cluster.result("q").tolist("v") == [1] * 100
    assert 0 < len(cluster.leave(2)[0].removed) < 50


@every_protocol
def test_infinities_and_a_zero_weight(protocol):
    cluster = Cluster(2, key="id", protocol=protocol)
    cluster.push({"id": range(4), "x": [-inf, 3, 3, inf], "y": [9, 3, inf, -inf]})
    cluster.subscribe_many({"q": TopK(4, {"x": 1, "y": 1}), "x": TopK(4, {"x": 1, "y": 0}), "s": Skyline(["x", "y"])})
    assert (keys(cluster), keys(cluster, "x"), keys(cluster, "s")) == ([2, 1, 0], [3, 1, 2, 0], [0, 1, 3])


@pytest.mark.parametrize("copies", [2, 65, 5000])
def test_equal_rows_on_many_nodes_all_stay(copies):
    cluster = Cluster(4, key="id")
    cluster.subscribe("q", Skyline(["x", "y"]))
    cluster.push({"id": range(copies + 1), "x": [2] * copies + [8], "y": [7] * copies + [8]})
    assert keys(cluster) == list(range(copies))


def test_top_dominating_on_a_chain():
    cluster = Cluster(4, key="id")
    cluster.subscribe("q", TopKDominating(2, min=["x", "y"]))
    cluster.push(dict.fromkeys(["id", "x", "y"], np.arange(50_000)))
    assert cluster.result("q").tolist("_score") == [49_999, 49_998]
    assert cluster.traffic().items["object"] == 8


@every_protocol
def test_polling_the_same_row_is_quiet_and_free(protocol):
    cluster = Cluster(3, key="id", protocol=protocol)
    cluster.subscribe("q", TopK(1, max="v"))
    assert len(cluster.push([{"id": "a", "v": 1}])) == 1
    before = cluster.traffic()
    assert not any(cluster.push([{"id": "a", "v": 1}]) for _ in range(100))
    assert cluster.traffic() == before


@every_protocol
def test_missing_values_and_fewer_than_k_rows(protocol):
    cluster = Cluster(3, key="id", protocol=protocol)
    assert not cluster.subscribe("q", TopK(4, max="v"))
    assert len(cluster.result("q")) == 0
    cluster.push({"id": range(4), "v": [nan, 6, None, -2]})
    assert cluster.result("q").tolist("v") == [6, -2]


@every_protocol
def test_deleting_the_leader_again_and_again(protocol):
    with tiny_protocols():
        cluster = Cluster(4, key="id", protocol=protocol)
        cluster.push({"id": range(1, 51), "v": range(1, 51)})
        cluster.subscribe("q", TopK(1, max="v"))
        cluster.delete(range(46, 51))
        cluster.push([{"id": 0, "v": 0}])
        leaders = []
        while leader := keys(cluster):
            leaders += leader
            cluster.delete(leader)
    assert leaders == list(range(45, -1, -1))


class Payload:
    pass


@every_protocol
def test_expired_rows_are_freed_everywhere(protocol):
    cluster = Cluster(2, TimeWindow("t", 2, 1), key="id", protocol=protocol)
    cluster.subscribe_many({"q": TopK(1, max="t"), "each": TopK(1, max="t", per="id", where={"few": True})})
    alive = weakref.WeakSet()
    for tick in range(60):
        payloads = [Payload() for _ in range(200)]
        alive.update(payloads)
        ids = np.arange(200) + 200 * tick
        cluster.push({"id": ids, "t": [tick] * 200, "few": ids % 20 == 0, "payload": payloads})
    gc.collect()
    assert len(alive) <= 4 * 200
    assert len(cluster._partitioner._directory) < 3000
    assert keys(cluster) == [58 * 200]


def test_windows_wait_for_the_slowest_node_or_for_advance():
    cluster = Cluster(2, TimeWindow("t", "10m", "1ms", max_jump=None), key="id")
    cluster.subscribe("q", Match())
    start = datetime(2026, 1, 1, tzinfo=UTC)
    assert not cluster.push([{"id": 1, "t": start}, {"id": 2, "t": start + timedelta(days=900)}], node=0)
    (delta,) = cluster.push([{"id": 3, "t": start + timedelta(minutes=1)}], node=1)
    assert (delta.end, delta.added.tolist("id")) == (start + timedelta(milliseconds=1), [1])
    assert len(cluster.advance("2030-01-01T00:00:00Z")) == 5
    assert keys(cluster) == []


@pytest.mark.parametrize(("base", "slide"), [(1_800_000_000_000_000_000, 1), (1.7e12, 0.1), (-7, 1)])
def test_large_and_negative_times_close_as_in_an_engine(base, slide):
    window = TimeWindow("t", 2 * slide, slide)
    rows = [{"id": i, "t": base + i * slide} for i in (0, 2, 3, 4, 9)]
    engine, cluster = Engine(window, key="id"), Cluster(2, window, key="id")
    for target in engine, cluster:
        target.subscribe("q", Match())
    assert described(cluster.push(rows)) == described(engine.push(rows))
    assert described(cluster.finish()) == described(engine.finish())


@pytest.mark.parametrize("deleted", [[1, 2, 3], [3], [1, 2], []])
@pytest.mark.parametrize("times", [[0, 1, 2], [0, 6, 7], [0, 1, 30]])
def test_finish_closes_the_same_windows_as_an_engine_whatever_is_left(times, deleted):
    window = TimeWindow("t", 10, 5)
    engine, cluster = Engine(window, key="id"), Cluster(2, window, key="id")
    for target in engine, cluster:
        target.subscribe("q", Match())
        target.push({"id": [1, 2, 3], "t": times})
        target.delete(deleted)
    assert described(cluster.finish()) == described(engine.finish())
    assert cluster.closed_window == engine.closed_window


@pytest.mark.parametrize("protocol", ["thsub", "skyband", "filter"])
def test_a_query_that_a_protocol_cannot_answer_exactly_is_refused(protocol):
    cluster = Cluster(2, key="id", protocol=protocol)
    with pytest.raises(QueryError, match=r"'cheap'.*negative weight.*'price'.*cuts"):
        cluster.subscribe_many({"fine": TopK(1, max="price"), "cheap": TopK(1, min="price")})
    with pytest.raises(QueryError, match="a cluster takes"):
        cluster.subscribe("sum", BoundedSum(None, of="price"))
    assert not cluster.queries


@pytest.mark.parametrize(
    ("bad", "error", "words"),
    [
        ({"v": "dear"}, InputError, "row 30, column 'v': 'dear' is not a number"),
        ({"id": None}, InputError, "row 30, column 'id'.*needs its key"),
        ({"id": []}, InputError, "row 30.*cannot be a key"),
        ({"t": None}, InputError, "row 30, column 't'.*missing"),
        ({"t": 3}, LateRowError, "row 30, column 't': 3 is late"),
        ({"t": 999}, InputError, "row 30.*max_jump"),
        ({"_seq": 1}, InputError, "name that the output uses"),
    ],
)
def test_one_bad_row_stops_a_push_at_every_node(bad, error, words):
    cluster = Cluster(4, TimeWindow("t", 100, 1, max_jump=5), key="id")
    cluster.subscribe("q", TopK(99, max="v"))
    rows = [{"id": i, "t": i, "v": i} for i in range(31)]
    with pytest.raises(error, match=words):
        cluster.push([*rows[:30], rows[30] | bad])
    cluster.push(rows[:2])
    cluster.finish()
    assert cluster.result("q").tolist("_seq") == [1, 0]


def test_a_full_node_stops_a_push_at_every_node():
    cluster = Cluster(2, key="id", max_rows=20)
    cluster.subscribe("q", Match())
    cluster.push({"id": range(20)}, node=1)
    with pytest.raises(LimitError, match="node 1"):
        cluster.push({"id": range(100, 110)})
    cluster.push({"id": range(100, 110)}, node=0)
    assert len(keys(cluster)) == 30


@pytest.mark.parametrize("query", [TopK(1, max="v"), Skyline(max="v")])
def test_a_node_that_cannot_take_a_query_stops_it_everywhere(query):
    cluster = Cluster(2, key="id")
    cluster.push([{"id": 0, "v": 1}], node=0)
    cluster.push([{"id": 1, "v": 2}, {"id": 2, "v": "dear"}], node=1)
    cluster.subscribe("q", Match())
    with pytest.raises(InputError, match=r"^at node 1, the held row with _seq 2, column 'v': 'dear'.*query 'q'"):
        cluster.subscribe_many({"other": Match(), "q": query})
    assert dict(cluster.queries) == {"q": Match()}
    cluster.delete([2])
    cluster.subscribe("q", query)
    assert keys(cluster) == [1]


def test_columns_are_judged_over_all_nodes():
    cluster = Cluster(2, key="id")
    cluster.subscribe("typo", TopK(1, max="prize"))
    with pytest.warns(QueryWarning, match="'typo'.*'price'"):
        cluster.push([{"id": 0, "price": 1}], node=0)
    cluster.push([{"id": 1, "rating": 2}], node=1)
    cluster.subscribe("q", Skyline(max="rating"))
    assert list(cluster.result("q")) == [{"id": 1, "price": None, "rating": 2, "_seq": 1}]
    for call in lambda: cluster.result("typo"), lambda: cluster.subscribe("r", Skyline("ratng")):
        with pytest.raises(QueryError, match="did you mean"):
            call()


def test_a_column_that_no_query_ranks_by_any_more_may_hold_text():
    cluster = Cluster(2, key="id")
    cluster.subscribe_many({"wide": TopK(1, {"a": 1, "b": 1}), "q": TopK(1, max="a")})
    cluster.push([{"id": 0, "a": 1, "b": 1}])
    cluster.unsubscribe("wide")
    assert not cluster.push([{"id": 1, "a": 0, "b": "text"}])
    assert keys(cluster) == [0]


def test_ctrl_c_in_the_middle_of_a_call_loses_no_delta(monkeypatch):
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", TopK(1, max="v"))
    handle = Node.handle

    def interrupted(node, message):
        handle(node, message)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Node, "handle", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cluster.push([{"id": 0, "v": 5}], node=0)
    assert cluster.push([{"id": 1, "v": 1}], node=1)[0].added.tolist("id") == [0]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda _: Cluster(0), QueryError, "nodes=0"),
        (lambda _: Cluster(10**9), LimitError, "10,000"),
        (lambda _: Cluster(2, CountWindow(2, 1)), QueryError, "TimeWindow or None"),
        (lambda _: Cluster(2, protocol="fast"), QueryError, "'cuts', 'thsub'"),
        (lambda _: Cluster(2, backend="dask"), QueryError, "'local', 'ray'"),
        (lambda _: Cluster(2, object_bytes=-1), QueryError, "object_bytes"),
        (lambda _: Cluster(2).delete([1]), InputError, "key="),
        (lambda cluster: cluster.push([{"id": 1}], node=2), InputError, r"no node 2.*\[0, 1\]"),
        (lambda cluster: cluster.delete("abc"), InputError, "list of keys"),
        (lambda cluster: cluster.leave(None), InputError, "number of a node"),
        (lambda cluster: cluster.feed([1]), InputError, "source"),
        (lambda cluster: cluster.advance(1), InputError, "TimeWindow"),
        (lambda cluster: cluster.result("nope"), QueryError, "no query is named"),
        (lambda cluster: cluster.subscribe(1, Match()), QueryError, "must be text"),
        (lambda cluster: (cluster.finish(), cluster.push([{"id": 1}])), InputError, "finish"),
        (lambda cluster: (cluster.close(), cluster.push([{"id": 1}])), ThsubError, "closed"),
    ],
)
def test_misuse_gets_a_clear_error(call, error, words):
    with pytest.raises(error, match=words):
        call(Cluster(2, key="id"))


@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_rows_that_come_after_the_last_node_with_rows_has_left(protocol):
    cluster = Cluster(2, key="id", protocol=protocol)
    cluster.push({"id": np.arange(5000), "x": np.random.default_rng(0).random(5000)}, node=0)
    cluster.subscribe("q", TopK(3, max="x"))
    cluster.leave(0)
    (delta,) = cluster.push({"id": [-1, -2, -3], "x": [0.4, 0.5, 0.6]})
    assert delta.added.tolist("id") == cluster.result("q").tolist("id") == [-3, -2, -1]


def test_a_row_that_a_tie_pushed_out_of_its_group_comes_back():
    cluster = Cluster(1, key="id")
    cluster.subscribe("q", TopK(1, max="x", per="g"))
    cluster.push([{"id": 1, "g": 0, "x": 5}, {"id": 2, "g": 0, "x": 3}])
    cluster.push([{"id": 3, "g": 0, "x": 5}])
    cluster.delete([1, 3])
    assert cluster.result("q").tolist("id") == [2]


@pytest.mark.parametrize("day", [np.datetime64("2020-01-01"), datetime(2020, 1, 1), pd.Timestamp("2020-01-01")])
def test_any_form_of_a_time_is_one_part_of_a_key_and_one_group(day):
    cluster, days = Cluster(2, key=["day", "shop"]), np.array(["2020-01-01", "2020-01-02"], "M8[D]")
    cluster.subscribe("q", TopK(1, max="x", per="day"))
    cluster.push({"day": days, "shop": [0, 0], "x": [1, 2]}, node=0)
    cluster.push([{"day": day, "shop": 1, "x": 0}], node=1)
    assert sorted(cluster.result("q").tolist("x")) == [1, 2]
    cluster.delete([(day, 0)])
    assert sorted(cluster.result("q").tolist("x")) == [0, 2]
