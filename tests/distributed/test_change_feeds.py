"""A cluster takes updates, versions, deleting rows and expiry times as the model of a change feed does."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from tests.distributed.harness import EVERY_PROTOCOL, EXAMPLES, assert_same, tiny_protocols, unreliable
from tests.support.feeds import COLUMNS, QUERIES, FeedMachine, FeedModel
from tests.support.model import described
from thsub_engine import Engine, GeoDistance, InputError, Match, QueryError, Skyline, TimeWindow, TopK
from thsub_engine.distributed import Cluster, NodeLostError
from thsub_engine.distributed.coordinator import partitioner

CLUSTER_QUERIES = {name: query for name, query in QUERIES.items() if name != "board"}
FEED = {"key": "id", "version": "v", "deleted": "gone", "expires": "ends"}


class KeyOrderedModel(FeedModel):
    def _publish(self):
        for row in self.current if self.key else ():
            row["_place"] = [(isinstance(part, str), part) for part in self.key_of(row)]
        return super()._publish()


class ClusterFeedMachine(FeedMachine):
    """Gives the same random calls to a cluster and to the model."""

    def __init__(self, random):
        self.random, self.time = random, 0
        key = random.choice(["id", "id", ["id", "part"], None])
        options = {"version": "v", "deleted": "gone", "expires": "ends"} if key else {"expires": "ends"}
        options = {name: column for name, column in options.items() if not key or random.random() < 0.7}
        self.model = KeyOrderedModel(key, **options)
        self.cluster = Cluster(3, key=key, protocol="cuts", columns=random.choice([None, COLUMNS]), **options)
        unreliable(self.cluster, random.random())
        first = [dict.fromkeys(COLUMNS, 0) | {"id": -1, "part": "a", "ends": 1}]
        for holder in self.model, self.cluster:
            holder.subscribe_many(CLUSTER_QUERIES)
            holder.push(first)

    def node(self):
        return self.random.choice([None, *self.cluster.nodes])

    def push(self):
        keys = [self.model.key_of(self.row()) for _ in range(self.random.choice([0, 0, 2]) * bool(self.model.key))]
        keys = [key if len(key) > 1 else key[0] for key in keys]
        node = self.node() if self.model.version else None  # any other key would move, as a new row
        self.take(None, keys, lambda batch: self.cluster.push(batch, delete=keys, node=node))

    def update(self):
        add = self.random.sample(["x", "y", "ends"], self.random.randint(0, 2))
        self.take(add, [], lambda batch: self.cluster.update(batch, add, node=self.node()))

    def take(self, add, keys, call):
        rows = [self.row() for _ in range(self.random.choice([1, 1, 3, 12]))]
        for row in rows if add and "ends" in add else ():
            row["ends"] = self.random.choice([1, 3, -4, self.time + 3])
        batch, positions = self.with_bad_rows(rows)
        if positions:
            with pytest.raises(InputError) as caught:
                call(batch)
            assert caught.value.row in positions
        assert_same(call(rows), self.model.push(rows, keys, add))

    def advance(self):
        time = self.time + self.random.choice([-3, 0, 1])
        assert_same(self.cluster.advance(time), self.model.advance(time))

    def forget(self):
        before = self.time + self.random.choice([-2, 0, 0.5, 5])
        for holder in self.model, self.cluster:
            holder.forget(before)

    def save_and_load(self):
        """A cluster has no checkpoint; a node joins instead."""
        self.cluster.join()

    def check(self):
        for name in CLUSTER_QUERIES:
            assert self.cluster.result(name).tolist("_seq") == [seq for seq, _ in self.model.result(name)]


@pytest.mark.parametrize("seed", range(EXAMPLES // 2))
def test_a_cluster_agrees_with_the_model_of_a_change_feed(seed, monkeypatch):
    monkeypatch.setattr(partitioner, "SPARE_KEYS", 1)
    with tiny_protocols():
        ClusterFeedMachine(Random(seed)).run(25)


def held(cluster, *columns):
    return sorted(tuple(row[name] for name in ("id", *columns)) for row in cluster.result("all"))


def matching_all(nodes=3, **settings):
    cluster = Cluster(nodes, **settings)
    cluster.subscribe("all", Match())
    return cluster


@pytest.mark.parametrize("ids", [[7], range(8)], ids=["one node", "several"])
@pytest.mark.parametrize(
    ("query", "step", "words"),
    [
        (Skyline(max="x"), 2**53 - 1, "query 'q'"),
        (Match({GeoDistance(0, 0, lat="x", lon="id"): None}), 20, "query 'q'"),
        (TopK(1, max="x"), timedelta(1), "cannot be added"),
    ],
)
def test_a_bad_sum_at_one_node_stops_an_update_at_all(query, step, words, ids):
    cluster = matching_all(key="id", deleted="gone")
    cluster.subscribe("q", query)
    cluster.push({"id": range(8), "x": [0] * 7 + [80]})
    rows = [{"id": 7, "gone": False, "x": step}]
    with pytest.raises(InputError, match=words) as caught:
        cluster.update([{"id": id, "gone": True} for id in ids[:-1]] + rows, add="x")
    assert caught.value.row == len(ids) - 1
    assert str(caught.value).startswith(f"row {len(ids) - 1},")
    assert cluster.update_one({"id": 7, "x": -100}, add="x")[0].added.tolist("_seq") == [8]
    assert held(cluster, "x") == [(id, 0) for id in range(7)] + [(7, -20)]


@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
def test_an_update_finds_the_latest_row_of_a_key_that_several_nodes_were_fed(protocol):
    cluster = Cluster(3, key="id", protocol=protocol)
    cluster.subscribe("best", TopK(1, max="x"))
    batches = {0: [[{"id": "top", "x": 9}], [{"id": "a", "x": 2, "from": 0}]], 1: [[{"id": "a", "x": 1, "from": 1}]]}
    list(cluster.feed(lambda node, start: batches.get(node, [])))
    (delta,) = cluster.update_one({"id": "a", "x": 8}, add="x")
    assert [(row["x"], row["from"]) for row in delta.added] == [(10, 0)]
    assert cluster.subscribe("all", Match())[0].added.tolist("id") == ["top", "a"]


def test_a_pushed_row_meets_the_version_that_a_fed_key_has_left():
    cluster = matching_all(**FEED)
    with pytest.raises(QueryError, match=r"version=.*shared_keys=False"):
        cluster.feed(lambda node, start: [])
    rows = [[{"id": 10 * node + i, "v": 5, "gone": i % 2} for i in range(4)] for node in range(3)]
    list(cluster.feed(lambda node, start: [rows[node]], shared_keys=False))
    assert not cluster.push([row | {"v": 4, "gone": 0} for own in rows for row in own])
    cluster.push([{"id": 11, "v": 6}, {"id": 20, "v": 6, "gone": True}], node=0)
    assert held(cluster, "v") == [(0, 5), (2, 5), (10, 5), (11, 6), (12, 5), (22, 5)]


@pytest.mark.parametrize("column", ["v", "ends"])
def test_versions_and_expiry_times_are_of_one_kind_on_all_nodes(column):
    first, other = {"id": 0, "v": 1, "ends": 1}, {"id": 1, "v": 1, column: datetime(2026, 1, 1, tzinfo=UTC)}
    pushed, fed = matching_all(**FEED), matching_all(**FEED)
    pushed.push([first], node=0)
    for call in (
        lambda: pushed.push([other], node=1),
        lambda: (pushed.forget if column == "v" else pushed.advance)(other[column]),
        lambda: list(fed.feed(lambda node, start: [[first], [other], []][node : node + 1], shared_keys=False)),
    ):
        with pytest.raises(InputError, match="each earlier one was a number"):
            call()
    assert held(pushed) == held(fed) == [(0,)]


def test_a_replay_repeats_each_advance_where_it_came():
    """With equal versions, the second row is stale only if the first has expired by then."""

    def play(lives):
        cluster = matching_all(2, **FEED)
        driver, deltas = unreliable(cluster), []
        cluster._coordinator.rebuild()  # the driver's nodes are new
        driver.kill_after(1, lives)
        batches = [[{"id": node, "v": i // 2, "ends": ends} for node in (0, 1)] for i, ends in enumerate([2, 9, 1, 9])]
        feed = cluster.feed(lambda node, start: [[rows[node]] for rows in batches[start:]], shared_keys=False)
        for time in range(4):
            deltas += described(next(feed)) + described(cluster.advance(time))
        return deltas + described(next(feed)), driver.started

    unbroken, _ = play(1000)
    assert [play(lives) for lives in range(1, 9)] == [(unbroken, [1])] * 8


def test_a_node_that_has_forgotten_versions_cannot_be_replayed():
    cluster = Cluster(2, **FEED)
    driver = unreliable(cluster)
    feed = cluster.feed(lambda node, start: [{"id": node, "v": v} for v in range(start, 5)], shared_keys=False)
    next(feed)
    cluster.forget(1)
    driver.kill_after(1)
    with pytest.raises(NodeLostError, match="node 1"):
        next(feed)


def test_the_directory_lets_go_of_the_keys_that_nodes_have_removed():
    cluster, engine = matching_all(**FEED), Engine(**FEED)
    engine.subscribe("all", Match())
    for tick in range(30):
        ids = range(1000 * tick, 1000 * tick + 1000)
        for target in cluster, engine:
            target.push(
                {"id": ids, "v": [tick] * 1000, "gone": [id % 100 > 0 for id in ids], "ends": [tick + 3] * 1000}
            )
            target.advance(tick)
            target.forget(tick - 1)
        if tick % 10 == 9:
            cluster.join()  # new keys now hash to other nodes
            for target in cluster, engine:
                target.push({"id": range(ids.start - 3000, ids.stop, 7), "v": [tick - 1] * 572})
    assert len(cluster._partitioner._directory) < 15_000
    assert held(cluster, "v") == held(engine, "v")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: Cluster(2, on_error="skip"), QueryError, "whole or not at all"),
        (lambda: Cluster(2, version="v"), QueryError, "needs key="),
        (lambda: Cluster(2, TimeWindow("t", 2, 1), expires="t"), QueryError, "without a window"),
        (lambda: Cluster(2, TimeWindow("t", 2, 1), "id").update([]), InputError, "without a window"),
        (lambda: Cluster(2).update([{"x": 1}]), InputError, "key="),
        (lambda: Cluster(2, key="id").update([{"id": 1}], add="id"), InputError, "in the key"),
        (lambda: Cluster(2, key="id").forget(1), InputError, "version="),
    ],
)
def test_misuse_gets_a_clear_error(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_delta_gives_no_reasons():
    cluster = matching_all(key="id")
    cluster.push_one({"id": 1})
    with pytest.raises(QueryError, match="a Cluster does not"):
        _ = cluster.delete([1])[0].reasons
