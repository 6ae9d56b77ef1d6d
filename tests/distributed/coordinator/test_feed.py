"""Nodes that read their own sources, and what happens when they die."""

import random
import weakref
from dataclasses import dataclass, field
from itertools import islice
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.distributed.harness import EVERY_PROTOCOL, tiny_protocols, unreliable
from tests.support.model import described
from thsub_engine import Engine, InputError, LateRowError, Match, Skyline, ThsubError, TimeWindow, TopK, TopKDominating
from thsub_engine.distributed import Cluster, NodeLostError

QUERIES = {
    "best": TopK(3, {"a": 1, "b": 2}),
    "other": TopK(2, {"a": 3, "b": 1}),
    "each": TopK(1, {"a": -1}, per="g"),
    "front": Skyline(max=["a", "b"]),
    "strong": TopKDominating(2, min=["a", "b"]),
}
WINDOW = TimeWindow("t", size=3, slide=1)


def batch(node, tick, rows=8, disorder=0):
    rng = random.Random(1000 * node + tick)
    return [
        {
            "id": f"{node}-{rng.randrange(30)}",
            "t": tick - rng.randint(0, disorder),
            "g": rng.randrange(3),
            "a": rng.random(),
            "b": rng.random(),
        }
        for _ in range(rows)
    ]


@dataclass
class Source:
    ticks: int = 10
    disorder: int = 0
    opened: list = field(default_factory=list)

    def __call__(self, node, start):
        self.opened.append((node, start))
        return (batch(node, tick, disorder=self.disorder) for tick in range(start, self.ticks))


def subscribed(nodes=3, window=None, **options):
    cluster = Cluster(nodes, window, key="id", **options)
    driver = unreliable(cluster)
    cluster.subscribe_many(QUERIES)
    return cluster, driver


def by_key(deltas):
    def rows(table):
        return {(row["id"], row["a"], row.get("_score")) for row in table}

    # Counts of dominated rows tie, and an engine breaks ties in its own way.
    return [(d.query, d.end, rows(d.removed), rows(d.added)) for d in deltas if d.query != "strong"]


@pytest.mark.parametrize("window", [None, WINDOW])
@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_a_feed_gives_the_deltas_of_one_engine(protocol, window):
    engine = Engine(window, key="id")
    engine.subscribe_many(QUERIES)
    ticks = [[row for node in range(3) for row in batch(node, tick)] for tick in range(10)]
    expected = [delta for rows in ticks for delta in engine.push(rows)] + list(engine.finish())
    with tiny_protocols():
        cluster, _ = subscribed(window=window, protocol=protocol)
        deltas = [delta for changes in cluster.feed(Source()) for delta in changes] + list(cluster.finish())
    assert by_key(deltas) == by_key(expected)


@settings(max_examples=30)
@given(
    protocol=st.sampled_from(EVERY_PROTOCOL),
    on_late=st.sampled_from([None, "admit", "skip"]),
    deaths=st.dictionaries(st.integers(0, 2), st.integers(0, 45), min_size=1),
)
def test_a_death_at_any_message_changes_no_delta(protocol, on_late, deaths):
    def play(deaths):
        window = on_late and TimeWindow("t", size=3, slide=1, on_late=on_late)
        cluster, driver = subscribed(window=window, protocol=protocol)
        feed = cluster.feed(Source(disorder=3))
        for node, messages in deaths.items():
            driver.kill_after(node, messages)
        rounds = list(feed)
        return rounds, driver

    with tiny_protocols():
        (unbroken, _), (broken, driver) = play({}), play(deaths)
    assert set(driver.started) <= set(deaths)
    assert [described(changes) for changes in broken] == [described(changes) for changes in unbroken]
    assert [changes.late for changes in broken] == [changes.late for changes in unbroken]


def test_a_replay_starts_with_the_first_batch_still_in_the_window():
    cluster, driver = subscribed(window=WINDOW)
    source = Source(ticks=30)
    for _ in cluster.feed(source):
        if cluster.closed_window == (17, 20) and not driver.started:
            driver.kill_after(1)
    assert driver.started == [1]
    assert source.opened[-1] == (1, 17)


def test_a_node_with_pushed_rows_is_named_and_nothing_is_published_without_it():
    cluster, driver = subscribed()
    cluster.push([{"id": "pushed", "g": 0, "a": 9, "b": 9}], node=1)
    driver.kill_after(1, 3)
    with pytest.raises(NodeLostError, match=r"node 1 is lost.*died.*leave\(1\)") as caught:
        list(cluster.feed(Source()))
    assert caught.value.node == 1
    for call in lambda: cluster.result("best"), lambda: cluster.push(batch(0, 0), node=0):
        with pytest.raises(NodeLostError, match="node 1"):
            call()
    assert "pushed" in cluster.leave(1)[0].removed.tolist("id")
    assert {key[0] for key in cluster.result("front").tolist("id")} <= {"0", "2"}
    assert len(cluster.result("best")) == 3


def test_a_source_that_replays_other_rows_is_caught():
    cluster, driver = subscribed()
    shifts = iter(range(100))

    def fickle(node, start):
        shift = next(shifts)
        return (batch(node, tick + shift) for tick in range(start, 10))

    driver.kill_after(2, 6)
    with pytest.raises(NodeLostError, match=r"node 2.*other rows"):
        list(cluster.feed(fickle))


def test_a_node_that_keeps_dying_is_given_up(monkeypatch):
    cluster, driver = subscribed()
    start = driver.start
    monkeypatch.setattr(driver, "start", lambda nodes: (start(nodes), driver.kill_after(*nodes, 1)))
    driver.kill_after(0, 2)
    with pytest.raises(NodeLostError, match=r"node 0.*3 times"):
        list(cluster.feed(Source()))


def test_a_dead_node_that_cannot_be_started_again_is_lost(monkeypatch):
    cluster, driver = subscribed()
    monkeypatch.setattr(driver, "start", mock.Mock(side_effect=ThsubError("no machine has site-0")))
    driver.kill_after(0, 2)
    with pytest.raises(NodeLostError, match=r"node 0.*no machine has site-0"):
        list(cluster.feed(Source()))
    cluster.leave(0)
    assert len(cluster.result("best")) == 3


def test_nodes_let_go_of_a_source_that_has_ended():
    cluster, source = Cluster(2, key="id"), Source(ticks=2)
    alive = weakref.ref(source)
    list(cluster.feed(source))
    del source
    assert alive() is None


def test_a_node_whose_times_cannot_be_compared_with_the_others_is_named():
    cluster = Cluster(2, TimeWindow("t", "1h", "1h"))
    cluster.subscribe("all", Match())
    with pytest.raises(InputError, match=r"(?s)zone.*node 1"):
        list(cluster.feed(lambda node, start: [{"t": "2026-01-01T00:00:00" + "Z" * node}]))
    assert cluster.finish()[0].added.tolist("t") == ["2026-01-01T00:00:00"]


def test_after_a_death_in_the_first_round_nodes_are_still_checked_against_the_first_rows():
    cluster = Cluster(3, TimeWindow("t", "1h", "1h"))
    unreliable(cluster).kill_after(0)
    with pytest.raises(InputError, match=r"(?s)zone.*node 2"):
        list(cluster.feed(lambda node, start: [[{"t": "2026-01-01T00:00:00" + "Z" * (node - 1)}] if node else []]))


def test_a_failing_source_is_named_and_the_other_nodes_rows_are_not_lost():
    def source(node, start):
        yield [{"id": node, "a": node}]
        if node == 1:
            raise OSError("the disk is gone")
        yield [{"id": 10 + node, "a": 10 + node}]

    cluster = Cluster(2, key="id")
    cluster.subscribe("all", Match())
    feed = cluster.feed(source)
    assert next(feed)[0].added.tolist("id") == [0, 1]
    with pytest.raises(OSError, match="node 1, at batch 1"):
        next(feed)
    assert cluster.push([])[0].added.tolist("id") == [10]


def test_bad_and_late_rows_in_a_source_raise_the_engines_errors():
    cluster, _ = subscribed(window=WINDOW)
    cluster.advance(5)
    with pytest.raises(LateRowError, match="node 0"):
        list(cluster.feed(Source()))
    with pytest.raises(InputError, match="'dear' is not a number"):
        list(cluster.feed(lambda node, start: [[{"id": node, "t": 6, "a": 1}, {"id": -1, "t": 6, "a": "dear"}]]))


@pytest.mark.parametrize(("last", "end"), [(False, 2), (True, 9)])
def test_a_source_that_has_ended_holds_windows_back_unless_it_was_the_last(last, end):
    cluster, _ = subscribed(2, WINDOW)
    list(cluster.feed(lambda node, start: [batch(node, tick) for tick in range(10 if node else 3)], last=last))
    assert cluster.closed_window == (end - 3, end)


def test_a_fast_source_waits_for_a_slow_one():
    read = {0: 0, 1: 0}

    def source(node, start):
        for step in range(100):
            read[node] = step * (10 if node else 1)
            yield {"id": f"{node}-{step}", "t": read[node], "a": 1, "b": 1, "g": 0}

    cluster, _ = subscribed(2, WINDOW)
    leads = [read[1] - read[0] for _ in cluster.feed(source) if read[0] < 99]
    assert 10 <= max(leads) <= 20


def test_calls_between_rounds_keep_every_seq_distinct_and_every_key_single():
    cluster = Cluster(2, key="id")
    cluster.subscribe("all", Match())
    for turn, _ in enumerate(cluster.feed(lambda node, start: [{"id": (node, i), "v": 0} for i in range(4)])):
        cluster.push([{"id": (0, min(turn, 3)), "v": 1 + turn}], node=1)
    rows = cluster.result("all")
    assert len(rows) == len(set(rows.tolist("_seq"))) == len(set(rows.tolist("id"))) == 8
    assert len(cluster.delete([(1, 0), (0, 0)])[0].removed) == 2


def test_one_feed_at_a_time_and_an_abandoned_one_closes_its_sources():
    closed = []

    def source(node, start):
        try:
            yield from Source()(node, start)
        finally:
            closed.append(node)

    cluster, _ = subscribed(2)
    feed = cluster.feed(source)
    next(feed)
    with pytest.raises(InputError, match="another feed"):
        next(cluster.feed(source))
    feed.close()
    assert sorted(closed) == [0, 1]


def test_an_idle_source_costs_no_memory_and_is_replayed():
    def source(node, start):
        return [[{"t": 0, "a": node}], *[[]] * 50, [{"t": 5, "a": 9}]][start:]

    cluster = Cluster(2, WINDOW)
    driver = unreliable(cluster, 0)
    cluster.subscribe("q", TopK(1, max="a"))
    feed = cluster.feed(source)
    assert not any(islice(feed, 40))
    assert len(cluster._session.feed.states[1].replay_points) == 1
    driver.kill_after(1, 1)
    assert [delta.added.tolist("a") for changes in feed for delta in changes] == [[1], []]
