"""What each protocol sends, and what it does not."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.papers.subscription_workload import Setting, run
from thsub_engine import Match, Skyline, TopK, TopKDominating
from thsub_engine.distributed import Cluster


def rows(points, first=0):
    points = np.asarray(points, float)
    return {"id": np.arange(first, first + len(points)), **dict(zip("xyzuvw", points.T, strict=False))}


def uniform(count, width=2, seed=0):
    return np.random.default_rng(seed).random((count, width))


def many_queries(count, width, low=0.0):
    weights = np.random.default_rng(1).uniform(low, 1, (count, width)).tolist()
    return {f"q{i}": TopK(1 + i % 10, dict(zip("xyzuvw", row, strict=False))) for i, row in enumerate(weights)}


def sent_by(cluster, action):
    """The items of each kind that an action sends."""
    before = cluster.traffic().items
    action()
    return {kind: n - before.get(kind, 0) for kind, n in cluster.traffic().items.items() if n != before.get(kind, 0)}


@pytest.fixture
def thsub():
    """Two nodes hold the best rows, and a third only poor ones."""
    cluster = Cluster(3, key="id", protocol="thsub")
    cluster.push(rows([[10, 1], [9, 2], [8, 8], [7, 7], [6, 6], [5, 5]]), node=0)
    cluster.push(rows([[1, 10], [2, 9], [5.5, 5.5]], 10), node=1)
    cluster.push(rows([[1, 1], [2, 2]], 20), node=2)
    cluster.subscribe("wide", TopK(7, {"x": 1, "y": 1}))
    return cluster


def test_thsub_subscribes_only_the_nodes_whose_skylines_cross(thsub):
    assert thsub.traffic().subscribed_nodes == thsub.traffic().items["subscription"] == 2


def test_thsub_answers_a_dominated_query_for_nothing_and_binds_it_when_its_cover_goes(thsub):
    assert sent_by(thsub, lambda: thsub.subscribe("narrow", TopK(1, {"x": 1, "y": 1.1}))) == {}
    assert sent_by(thsub, lambda: thsub.unsubscribe("wide")) == {"subscription": 1, "unsubscription": 2}


def test_thsub_answers_from_several_views_without_histograms():
    cluster = Cluster(1, key="id", protocol="thsub")
    cluster.push(rows([[10, 1], [9, 1], [1, 10], [1, 9], [9.5, 9.5], [9.4, 9.4], [2, 2]]))
    cluster.subscribe_many({"x": TopK(4, {"x": 1, "y": 0.01}), "y": TopK(4, {"x": 0.01, "y": 1})})
    assert sent_by(cluster, lambda: cluster.subscribe("both", TopK(2, {"x": 1, "y": 1}))) == {"subscription": 1}


def test_thsub_binds_a_node_whose_skyline_grows_and_keeps_other_changes_local(thsub):
    assert sent_by(thsub, lambda: thsub.push(rows([[1.5, 1.5]], 22), node=2)) == {}
    assert sent_by(thsub, lambda: thsub.delete([22])) == {}
    assert sent_by(thsub, lambda: thsub.push(rows([[9, 9]], 22), node=2)) == {
        "skyline": 1,
        "subscription": 1,
        "object": 1,
    }
    assert thsub.result("wide").tolist("id")[0] == 22


@pytest.mark.parametrize("shift", [0, -3])
def test_thsub_estimates_a_threshold_near_the_true_one(shift):
    cluster = Cluster(4, key="id", protocol="thsub")
    diagonal = np.repeat(uniform(20_000, 1), 2, axis=1) + shift
    cluster.push(rows(diagonal))
    sent = sent_by(cluster, lambda: cluster.subscribe("q", TopK(100, {"x": 1, "y": 2})))
    assert 100 <= sent["object"] <= 150
    assert 4 <= sent["histogram"] <= 5 * 4


@pytest.mark.parametrize("protocol", ["cuts", "thsub"])
def test_subscribing_before_any_row_does_not_let_every_row_through(protocol):
    for batch in 50, 20_000:
        cluster = Cluster(4, key="id", protocol=protocol, object_bytes=28)
        cluster.subscribe_many(many_queries(30, 2))
        for first in range(0, 40_000, batch):
            cluster.push(rows(uniform(batch, seed=first), first))
        assert cluster.traffic().bytes < 0.2 * 40_000 * 28


def test_cuts_takes_signed_weights_and_fetches_only_answers():
    cluster = Cluster(8, key="id")
    points = uniform(60_000, 3) - 0.5
    cluster.push(rows(points))
    queries = many_queries(200, 3, low=-1)
    winners = {id for delta in cluster.subscribe_many(queries) for id in delta.added.tolist("id")}
    for name, query in queries.items():
        best = np.argsort(-points @ list(query.weights.values()))[: query.k]
        assert cluster.result(name).tolist("id") == best.tolist()
    assert cluster.traffic().items["object"] == len(winners)
    assert cluster.traffic().items["tuple"] < 10_000


def test_cuts_sends_every_tuple_when_cuts_would_cost_more():
    cluster = Cluster(200, key="id")
    cluster.push(rows(uniform(1500, 6)))
    cluster.subscribe_many(many_queries(100, 6))
    traffic = cluster.traffic()
    assert traffic.items["tuple"] == 1500
    assert traffic.by_kind["subscription"] <= 0.7 * traffic.by_kind["tuple"]


def test_cuts_leaves_out_nodes_whose_boxes_are_far_from_the_cuts():
    cluster = Cluster(5, key="id")
    for node in range(5):
        cluster.push(rows(uniform(5000, seed=node) + 2 * node, 5000 * node), node=node)
    cluster.subscribe_many(many_queries(20, 2))
    assert cluster.traffic().subscribed_nodes == 1


def test_the_protocols_keep_their_order_of_cost_on_the_papers_workload():
    setting = Setting("uniform", nodes=60, queries=100, events=600)
    sent = {protocol: run(setting, protocol)["bytes"] for protocol in ("cuts", "thsub", "skyband", "central")}
    assert sorted(sent, key=sent.get) == list(sent)
    few = replace(setting, k=1, columns=2, nodes=30)
    assert run(few, "filter")["bytes"] < run(few, "central")["bytes"] / 4


def test_traffic_counts_by_the_papers_sizes():
    cluster = Cluster(2, key="id", protocol="central", object_bytes=300)
    cluster.subscribe("q", TopK(1, {"x": 1, "y": 1, "z": 1}))
    cluster.push(rows(uniform(10, 3)), node=0)
    cluster.delete([3, 4])
    traffic = cluster.traffic()
    assert (traffic.by_kind["object"], traffic.by_kind["delete"]) == (3000, 8)
    assert traffic.bytes == sum(traffic.by_kind.values())
    assert traffic.messages == 2 + 2 + 1 + 1  # to each node twice, and then the rows and the deletes
    assert traffic.serialised_bytes > 10 * 3 * 8

    cluster = Cluster(1, key="id")
    cluster.push(rows(uniform(5000, 3)))
    cluster.subscribe("q", TopK(1, {"x": 1, "y": 1, "z": 1}))
    traffic = cluster.traffic()
    for kind, size in {"tuple": 28, "subscription": 36, "fetch": 4, "object": 4 + 4 * 8}.items():
        assert traffic.by_kind[kind] == size * traffic.items[kind]


def test_merged_queries_send_a_shared_row_once_and_only_new_candidates():
    cluster = Cluster(2, key="id")
    cluster.subscribe_many({"a": Skyline(max="x"), "b": Match({"x": 9}), "c": TopKDominating(1, max="x")})
    assert sent_by(cluster, lambda: cluster.push(rows([[9], [1]]), node=0))["object"] == 1
    assert sent_by(cluster, lambda: cluster.push(rows([[2], [3]], 2), node=0)) == {"count": 1}
    assert cluster.result("c").tolist("_score") == [3]
