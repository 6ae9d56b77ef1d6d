"""A cluster treats awkward values and wrong times as an engine does, whether rows are pushed or fed."""

from datetime import datetime

import pytest

from tests.distributed.awkward import ANSWERS, FAULTS, ROWS
from tests.distributed.harness import EVERY_PROTOCOL
from thsub_engine import Engine, InputError, Match, QueryError, QueryWarning, TimeWindow, TopK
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
