"""A key that several nodes are given has one row in the cluster: its latest."""

import random
from datetime import date, datetime
from itertools import chain
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.distributed.harness import EVERY_PROTOCOL, EXAMPLES, tiny_protocols, unreliable
from thsub_engine import Engine, InputError, Match, Range, Skyband, TimeWindow, TopK, TopKDominating
from thsub_engine.distributed import Cluster
from thsub_engine.distributed.coordinator import key_conflicts

QUERIES = {
    "best": TopK(3, {"a": 1, "b": 2}),
    "each": TopK(1, {"a": -1}, per="g"),
    "band": Skyband(2, max=["a", "b"]),
    "some": Match({"a": Range(0.4, 0.5)}),
}
STRONG = {"strong": TopKDominating(2, min=["a", "b"])}


def fed(cluster, *rounds, **options):
    """Each round maps nodes to their batches."""
    feed = cluster.feed(lambda node, start: [batches.get(node, []) for batches in rounds[start:]], **options)
    return [delta for changes in feed for delta in changes]


def summary(table, query):
    """Counts tie, and an engine breaks ties in its own way."""
    return sorted(table.tolist("_score") if isinstance(query, TopKDominating) else [row["a"] for row in table])


@settings(max_examples=EXAMPLES)
@given(
    protocol=st.sampled_from(EVERY_PROTOCOL),
    on_late=st.sampled_from([None, "admit", "skip"]),
    keys=st.sampled_from([6, 40, 200]),
    key=st.sampled_from(["id", ["id", "shop"]]),
    counting=st.booleans(),
    deaths=st.dictionaries(st.integers(0, 2), st.integers(0, 60), max_size=1),
    seed=st.integers(0, 999),
)
def test_nodes_that_share_keys_agree_with_one_engine(protocol, on_late, keys, key, counting, deaths, seed):
    rng, window = random.Random(seed), on_late and TimeWindow("t", size=3, slide=1, on_late=on_late)
    queries = QUERIES | STRONG if counting else QUERIES

    def row(time):
        id = rng.randrange(keys)
        return {"id": id, "shop": id % 2, "t": time, "a": rng.random(), "b": rng.random(), "g": rng.randrange(3)}

    def batch(tick):
        lags = rng.choices((0, 0, 0, 1, 2) if on_late == "admit" else (0,), k=rng.randrange(9))
        return [row(tick - lag) for lag in (0, *lags)]

    rounds = [[batch(tick) for _ in range(3)] for tick in range(12)]
    engine, cluster = Engine(window, key=key), Cluster(3, window, key=key, protocol=protocol)
    driver = unreliable(cluster, seed)
    with tiny_protocols(), mock.patch.object(key_conflicts, "SPARE_KEYS", 2):
        engine.subscribe_many(queries)
        cluster.subscribe_many(queries)
        feed = cluster.feed(lambda node, start: [own[node] for own in rounds[start:]])
        for node, messages in deaths.items():
            driver.kill_after(node, messages)
        for batches, _ in zip(rounds, feed, strict=False):
            # Within a round, rows are dealt their numbers node by node in turn, and no window closes before its end.
            dealt = [rows[i] for i in range(9) for rows in batches if i < len(rows)]
            engine.push(sorted(dealt, key=lambda row: row["t"]) if window else chain(*batches))
            for name, query in queries.items():
                assert summary(cluster.result(name), query) == summary(engine.result(name), query), name


@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_a_poor_row_that_is_never_sent_replaces_a_winner_on_another_node(protocol):
    cluster = Cluster(2, key="id", protocol=protocol)
    cluster.push({"id": range(100, 9000), "v": range(100, 9000)})
    cluster.subscribe("q", TopK(1, max="v"))
    deltas = fed(cluster, {0: [{"id": "x", "v": 10**6}]}, {1: [{"id": "x", "v": 0}]})
    assert [delta.added.tolist("id") for delta in deltas] == [["x"], [8999]]


def test_an_outdated_row_does_not_come_back_when_the_rows_above_it_go():
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", TopK(1, max="v"))
    fed(cluster, {0: [{"id": "x", "v": 5}, {"id": "y", "v": 9}]}, {1: [{"id": "x", "v": 1}, {"id": "z", "v": 2}]})
    assert cluster.delete(["y"])[0].added.tolist("id") == ["z"]


def test_repeating_a_row_makes_it_the_latest_again():
    cluster = Cluster(2, key="id")
    fed(cluster, {0: [{"id": "x", "v": 1}]}, {1: [{"id": "x", "v": 2}]})
    fed(cluster, {0: [{"id": "x", "v": 1}]})
    assert cluster.subscribe("q", Match())[0].added.tolist("v") == [1]


@pytest.mark.parametrize("node", [None, 0, 1])
def test_pushes_and_feeds_share_keys_in_a_window(node):
    cluster = Cluster(2, TimeWindow("t", 10, 1), key="id")
    cluster.subscribe("q", Match())
    cluster.push([{"id": "x", "t": 0}], node=0)
    fed(cluster, {1: [{"id": "x", "t": 1}, {"id": "y", "t": 1}]}, shared_keys=not node)
    cluster.push([{"id": "y", "t": 2}], node=node)
    cluster.advance(3)
    assert [(row["id"], row["t"]) for row in cluster.result("q")] == [("x", 1), ("y", 2)]


def test_a_delete_at_one_node_takes_the_outdated_rows_too():
    cluster = Cluster(2, key="id")
    fed(cluster, {0: [{"id": "x"}]}, {1: [{"id": "x"}]})
    cluster.delete(["x"], node=1)
    assert not cluster.subscribe("q", Match())


def test_a_node_that_joins_later_is_asked_too():
    cluster = Cluster(1, key="id")
    cluster.subscribe("q", TopK(1, max="v"))
    fed(cluster, {0: [{"id": "x", "v": 9}, {"id": "y", "v": 5}]})
    fed(cluster, {cluster.join(): [{"id": "x", "v": 1}]})
    assert cluster.result("q").tolist("id") == ["y"]


@pytest.mark.parametrize(
    "give", [lambda to, rows, node: to.push(rows, node=node), lambda to, rows, node: fed(to, {node: rows})]
)
def test_keys_compare_as_in_an_engine_whether_pushed_or_fed(give):
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", Match())
    give(cluster, [{"id": date(2026, 1, 1), "v": 0}, {"id": 1, "v": 0}], 0)
    give(cluster, [{"id": datetime(2026, 1, 1), "v": 1}, {"id": 1.0, "v": 1}], 1)
    assert cluster.result("q").tolist("v") == [1, 1]


def test_a_score_counts_a_shared_key_once_though_it_is_in_no_answer():
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", TopKDominating(1, max="v"))
    rows = [{"id": i, "v": i} for i in range(10)]
    (delta,) = fed(cluster, {0: rows, 1: rows[:3]})
    assert delta.added.tolist("_score") == [9]


@pytest.mark.parametrize(("shared", "keys_sent"), [(True, 2 * 3), (False, 0)])
def test_only_the_keys_of_answers_travel(shared, keys_sent):
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", TopK(3, max="v"))
    batches = {node: {"id": range(node, 20_000, 2), "v": range(node, 20_000, 2)} for node in (0, 1)}
    fed(cluster, batches, shared_keys=shared)
    assert cluster.traffic().items.get("key", 0) == keys_sent


def test_shared_keys_takes_only_true_or_false():
    with pytest.raises(InputError, match="shared_keys='yes'"):
        Cluster(2, key="id").feed(lambda node, start: [], shared_keys="yes")
