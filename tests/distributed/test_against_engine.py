"""A cluster treats awkward values and wrong times as an engine does, whether rows are pushed or fed."""

from datetime import datetime
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from tests.distributed.awkward import ANSWERS, CLOSE_VALUES, ENGINE_ONLY, FAULTS, ROWS
from tests.distributed.harness import EVERY_PROTOCOL, tiny_protocols
from thsub_engine import (
    Count,
    Desc,
    Engine,
    GroupBy,
    InputError,
    Match,
    QueryError,
    QueryWarning,
    TimeWindow,
    TopK,
    TopKDominating,
)
from thsub_engine.distributed import Cluster


def push(cluster, rows):
    cluster.push(rows)


def feed(cluster, rows):
    """Node 0 reads the first row, and the last node the rest."""
    list(cluster.feed(lambda node, start: [rows[:1] if node == 0 else rows[1:] if node == 2 else []]))


either_way = pytest.mark.parametrize("give", [push, feed])


@either_way
@pytest.mark.parametrize("subscribes_first", [True, False])
@pytest.mark.parametrize(("query", "ids"), ANSWERS, ids=repr)
def test_conditions_on_missing_values_float32_and_decimals(query, ids, subscribes_first, give):
    engine, cluster = Engine(key="id"), Cluster(3, key="id")
    engine.push(ROWS)
    engine.subscribe("q", query)
    if subscribes_first:
        cluster.subscribe("q", query)
    give(cluster, ROWS)
    cluster.subscribe_many({} if subscribes_first else {"q": query})
    found, expected = (target.result("q").select(ROWS.column_names) for target in (cluster, engine))
    assert sorted(found.tolist("id")) == ids
    assert list(found) == list(expected)


@either_way
@pytest.mark.parametrize(("query", "words"), FAULTS, ids=repr)
def test_a_query_on_lists_or_text_is_at_fault_alone(query, words, give):
    cluster = Cluster(3, key="id")
    cluster.subscribe_many({"bad": query, "all": Match()})
    with pytest.warns(QueryWarning, match=words):
        give(cluster, ROWS)
    assert len(cluster.result("all")) == len(ROWS)
    for call in lambda: cluster.result("bad"), lambda: cluster.subscribe("late", query):
        with pytest.raises(QueryError, match=words):
            call()


@either_way
@pytest.mark.parametrize("query", [query for query, words in FAULTS if "lists" in words], ids=repr)
def test_a_query_recovers_when_the_lists_have_gone(query, give):
    engine, cluster = Engine(key="id"), Cluster(3, key="id")
    plain = [{"id": 10 + i, "tags": tag} for i, tag in enumerate(["pool", "pool", "smoking"])]
    for target, method in (engine, push), (cluster, give):
        target.subscribe("q", query)
        with pytest.warns(QueryWarning):
            method(target, ROWS)
        target.push(plain, delete=range(6))
    assert sorted(cluster.result("q").tolist("id")) == sorted(engine.result("q").tolist("id")) != []


@either_way
@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_a_column_that_began_with_text_on_one_node_is_ranked_on_none(protocol, give):
    cluster = Cluster(3, key="id", protocol=protocol)
    cluster.subscribe_many({"bad": TopK(1, max="title"), "good": TopK(1, max="id")})
    with pytest.warns(QueryWarning, match="began with text"):
        cluster.push([{"id": 0, "title": "Emma"}], node=1)
    give(cluster, [{"id": 1, "title": 1984}, {"id": 2, "title": 2001}, {"id": 3, "title": "Dune"}])
    assert cluster.result("good").tolist("id") == [3]


@either_way
def test_text_in_a_column_that_began_with_numbers_is_refused_on_every_node(give):
    cluster = Cluster(3, key="id")
    cluster.subscribe("best", TopK(1, max="v"))
    cluster.push([{"id": 0, "v": 1}], node=1)
    with pytest.raises(InputError, match=r"'n/a'.*query 'best'"):
        give(cluster, [{"id": 1, "v": "n/a"}])
    assert cluster.result("best").tolist("id") == [0]


@either_way
@pytest.mark.parametrize(
    ("window", "good", "wild"),
    [
        (TimeWindow("t", "1h", "1h"), datetime(2026, 1, 1), datetime(2206, 1, 1)),
        (TimeWindow("t", "1h", "1h", unit="s"), 1_700_000_000, 1_700_000_000_000),
        (TimeWindow("t", 60, 60), 1_700_000_000, 1_700_000_000_000),
    ],
)
def test_an_implausible_time_is_refused_and_moves_no_watermark(window, good, wild, give):
    cluster = Cluster(3, window, key="id")
    cluster.subscribe("all", Match())
    cluster.push([{"id": 0, "t": good}], node=1)
    with pytest.raises(InputError, match="max_jump"):
        give(cluster, [{"id": 1, "t": wild}])
    cluster.push([{"id": 2, "t": good}])
    cluster.finish()
    assert cluster.result("all").tolist("id") == [0, 2]


@pytest.mark.parametrize(
    ("window", "bad", "words"),
    [(None, {"v": "n/a"}, "not a number"), (TimeWindow("t", 60, 60), {"t": 1.7e12}, "max_jump")],
)
def test_a_feeds_first_round_is_checked_against_the_first_nodes_rows(window, bad, words):
    cluster, good = Cluster(3, window, key="id"), {"id": 0, "t": 1.7e9, "v": 1}
    cluster.subscribe("best", TopK(5, max="v"))
    with pytest.raises(InputError, match=words):
        feed(cluster, [good, good | {"id": 1} | bad])
    cluster.finish()
    assert cluster.result("best").tolist("id") == [0]


@either_way
@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
@pytest.mark.parametrize("kind", CLOSE_VALUES)
def test_a_score_of_one_column_orders_by_its_exact_value(kind, protocol, give):
    ids = np.random.default_rng(0).permutation(40)
    rows = pa.table({"id": ids, "v": CLOSE_VALUES[kind], "w": np.zeros(40), "g": ["a"] * 40})
    queries = {"sum": TopK(3, {"v": 1, "w": 1}), "max": TopK(3, max="v"), "min": TopK(3, {"v": -0.3}, per="g")}
    with tiny_protocols():
        cluster = Cluster(3, key="id", protocol=protocol)
        cluster.subscribe_many(queries)
        give(cluster, rows)
        assert [cluster.result(name).tolist("id") for name in queries] == [[0, 1, 2], list(ids[:-4:-1]), list(ids[:3])]
        (delta,) = [delta for delta in cluster.delete(ids[-2:].tolist()) if delta.query == "max"]
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == (list(ids[:-3:-1]), list(ids[-4:-6:-1]))


@pytest.mark.parametrize(
    "query", [TopK(7, max="v"), TopK(7, max="v", per="v"), TopKDominating(7, max="v")], ids=["pool", "merge", "counts"]
)
@pytest.mark.parametrize("key", ["id", ["shop", "id"]])
def test_ties_go_by_keys_of_any_kind_column_by_column(query, key):
    ids = [-0.5, 2**62, 2**62 + 1, "B", "a", (1, "x"), (1, "y"), ("a",)]
    rows = [{"shop": shop, "id": id, "v": 1} for shop, id in zip([2] * 3 + [10] * 3 + ["1"] * 2, ids, strict=True)]
    cluster = Cluster(3, key=key)
    cluster.subscribe("q", query)
    cluster.push(rows[::-1])
    assert cluster.result("q").tolist("id") == ids[:7]
    assert cluster.result("q").tolist("_rank") == list(range(1, 8))


@either_way
@pytest.mark.parametrize(("first", "other", "words"), [("a", 1, "is not text"), (1, "a", "is not a number")])
def test_an_ordered_column_is_text_on_every_node_or_on_none(first, other, words, give):
    rows, query = [{"id": 0, "v": first}, {"id": 1, "v": other}], TopK(5, order_by="v")
    early, late = Cluster(3, key="id"), Cluster(3, key="id")
    early.subscribe("q", query)
    with pytest.raises(InputError, match=f"{words}.*query 'q'"):
        give(early, rows)
    give(late, rows)
    with pytest.raises(InputError, match=f"_seq [12].*{words}.*query 'q'"):
        late.subscribe("q", query)


@pytest.mark.filterwarnings("ignore::thsub_engine.QueryWarning")
def test_nodes_read_in_turn_until_a_ranked_column_has_begun():
    cluster = Cluster(3, key="id")
    cluster.subscribe("best", TopK(5, max="v"))
    batches = [{"id": 0}, {"id": 1, "v": 1}, {"id": 2, "v": "n/a"}]
    with pytest.raises(InputError, match=r"(?s)not a number.*node 2"):
        list(cluster.feed(lambda node, start: [batches[node]]))


@pytest.mark.parametrize("nodes", [1, 4])
def test_answers_have_the_columns_that_the_held_rows_have(nodes):
    engine, cluster, random = Engine(key="id"), Cluster(nodes, key="id"), Random(nodes)
    queries = {"all": Match(), "best": TopK(2, max="x")}
    for step in range(60):
        rows = [{"id": random.randrange(5), "x": random.random(), random.choice("abcd"): 1} for _ in range(step % 4)]
        delete = random.sample(range(5), step % 3 * 2)
        found, expected = (
            target.push(rows, delete=delete) if step != 3 else target.subscribe_many(queries)
            for target in (cluster, engine)
        )
        for own, wanted in zip(found, expected, strict=True):
            assert [*map(present, [*own.removed, *own.added])] == [*map(present, [*wanted.removed, *wanted.added])]
        if len(engine.rows()):
            assert all(list(cluster.result(name)) == list(engine.result(name)) for name in engine.queries)


def present(row):
    return {name: value for name, value in row.items() if value is not None}


def test_the_key_follows_as_many_ordered_columns_as_an_engine_takes():
    names = [f"c{i}" for i in range(64)]
    cluster = Cluster(2, key="id")
    cluster.subscribe("q", TopK(2, order_by=names))
    cluster.push([dict.fromkeys(names, 0) | {"id": id} for id in (5, 3, 4)])
    assert cluster.result("q").tolist("id") == [3, 4]


@pytest.mark.parametrize(("query", "words"), ENGINE_ONLY, ids=repr)
def test_a_query_that_needs_every_row_in_one_place_is_refused(query, words):
    cluster = Cluster(3, key="id")
    with pytest.raises(QueryError, match=words):
        cluster.subscribe_many({"fine": Match(), "q": query})
    assert not cluster.queries


@either_way
@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_a_path_is_followed_whenever_its_query_comes(protocol, give):
    rows = [{"id": i, "offer": {"n": 2**53 + i % 2, "name": "a"}} for i in range(5)] + [{"id": 5, "offer": None}]
    with Cluster(3, key="id", protocol=protocol) as cluster:
        cluster.subscribe("before", TopK(3, max="offer.n"))
        give(cluster, rows)
        cluster.subscribe("after", TopK(3, order_by=["offer.name", Desc("offer.n")]))
        assert cluster.result("before").tolist("id") == cluster.result("after").tolist("id") == [1, 3, 0]
        assert cluster.result("after").columns == ("id", "offer", "_seq", "_rank")
        for query, words in (Match({"offer.m": 1}), "does not have"), (TopK(1, max="offer.name"), "began with text"):
            with pytest.raises(QueryError, match=words):
                cluster.subscribe("bad", query)
        with pytest.raises(InputError, match=r"offer\.n"):
            cluster.push([{"id": 9, "offer": {"n": "many"}}], node=2)


@either_way
def test_lists_that_came_to_a_path_while_no_query_read_it_can_be_grouped(give):
    query = Match(over=GroupBy("offer.tags", n=Count()))
    with Cluster(3) as cluster:
        cluster.subscribe("q", query)
        cluster.push([{"offer": {"tags": "a"}}])
        cluster.unsubscribe("q")
        give(cluster, [{"offer": {"tags": ["a", "b"]}}] * 3)
        cluster.subscribe("q", query)
        assert list(cluster.result("q")) == [{"offer.tags": "a", "n": 4}, {"offer.tags": "b", "n": 3}]
