"""Real Ray: two machines on loopback, with one node on each."""

import gc
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.support.loopback_ray import loopback_ray
from benchmarks.versus.cluster_scaling import WINDOW, Source, standing_queries
from tests.support.model import described
from thsub_engine import (
    All,
    Count,
    Desc,
    Distance,
    Engine,
    GroupBy,
    InputError,
    Match,
    Mean,
    Min,
    Not,
    Range,
    Skyline,
    Sum,
    ThsubError,
    TopK,
    TopKDominating,
)
from thsub_engine.distributed import Cluster, NodeLostError

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("ray")]

QUERIES = {
    **standing_queries(8),
    "front": Skyline(max=["a", "b"]),
    "strong": TopKDominating(3, min=["a", "c"]),
    "each": TopK(1, max="a", per="t"),
    "near": TopK(3, order_by=[Desc("t"), Distance({"a": 0.5, "b": 0.5})], where={"c": All(Range(0.1), Not(None))}),
    "ticks": TopK(2, max="mean", over=GroupBy("t", mean=Mean("a"), least=Min("b"), n=Count())),
}
SOURCE = Source(nodes=2, shards=2, rows=500, ticks=24)


@pytest.fixture(scope="module")
def ray():
    with loopback_ray() as ray:
        yield ray


def play(backend, source=SOURCE, window=WINDOW, between_rounds=lambda cluster: None, protocol="cuts"):
    deltas = []
    with Cluster(2, window, key="id", backend=backend, protocol=protocol) as cluster:
        cluster.subscribe_many(QUERIES | ({"recent": TopK(3, max="b", span=3)} if window else {}))
        for changes in cluster.feed(source):
            deltas += described(changes)
            between_rounds(cluster)
        return deltas + described(cluster.finish()), cluster.traffic()


def actor(cluster, node):
    return cluster._session.driver.actors[node]


@pytest.mark.parametrize("protocol", ["cuts", "thsub"])
def test_ray_and_one_process_give_the_same_deltas_and_traffic(ray, protocol):
    source = Source(nodes=2, shards=2, rows=300, ticks=13)
    (deltas, traffic), (expected, local) = (play(backend, source, protocol=protocol) for backend in ("ray", "local"))
    assert len(deltas) > 30
    assert deltas == expected
    assert traffic.by_kind == local.by_kind


def test_an_actor_killed_in_mid_stream_is_rebuilt(ray):
    victims = []

    def kill(cluster):
        if cluster.closed_window == (4, 14) and not victims:
            victims.append(actor(cluster, 1))
            ray.kill(victims[0])
        elif victims and cluster.closed_window == (12, 22):
            assert actor(cluster, 1) != victims[0]

    assert play("ray", between_rounds=kill)[0] == play("local")[0]
    assert victims


@dataclass
class CrashingOnce:
    """Ends its own process in the middle of a read."""

    marker: Path

    def __call__(self, node, start):
        for tick, batch in enumerate(SOURCE(node, start), start):
            if (node, tick) == (0, 7) and not self.marker.exists():
                self.marker.touch()
                os._exit(1)
            yield batch


def test_a_node_that_crashes_while_reading_replays_its_source(ray, tmp_path):
    source = CrashingOnce(tmp_path / "crashed")
    assert play("ray", source, None)[0] == play("local", SOURCE, None)[0]
    assert source.marker.exists()


def test_pushed_rows_reach_two_machines_and_a_dead_node_is_named(ray):
    machines = [machine["NodeID"] for machine in ray.nodes()]
    pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    options = {node: {"scheduling_strategy": pinned(machine, soft=False)} for node, machine in enumerate(machines)}
    with Cluster(2, key="id", backend="ray", ray_options=options) as cluster:
        cluster.subscribe_many({"best": TopK(2, max="v"), "all": Match()})
        cluster.push([{"id": "a", "v": 1}, {"id": "b", "v": 3}], node=0)
        cluster.push([{"id": "c", "v": 2}], node=1)
        where = [
            actor(cluster, node).__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
            for node in (0, 1)
        ]
        assert ray.get(where) == machines
        with pytest.raises(InputError, match="picklable"):
            cluster.push([{"id": key, "v": 9, "lock": threading.Lock() if key else None} for key in range(9)])
        assert cluster.result("best").tolist("id") == ["b", "c"]

        ray.kill(actor(cluster, 0))
        pushes = (cluster.push([{"id": "d", "v": -value}], node=0) for value in range(10_000))
        with pytest.raises(NodeLostError, match="node 0"):
            list(pushes)  # the kill takes effect a moment later
        with pytest.raises(NodeLostError, match="node 0"):
            cluster.result("best")
        cluster.leave(0)
        assert cluster.result("all").tolist("id") == ["c"]


def test_a_change_feed_and_its_updates_cross_to_the_nodes(ray):
    settings = {"key": "id", "version": "v", "deleted": "gone", "expires": "ends"}
    rows = [{"id": id, "v": 1, "tag": id % 2, "x": 0.1 * id, "ends": id} for id in range(9)]
    updates = [{"id": 4, "v": 2, "x": 5}, {"id": 5, "v": 2, "tag": 7}, {"id": 6, "v": 0, "x": 9}]
    with Cluster(2, backend="ray", **settings) as cluster:
        found, expected = (
            [
                target.subscribe_many({"all": Match(), "tags": Match(over=GroupBy("tag", total=Sum("x")))}),
                target.push(rows),
                target.update([*updates, {"id": 7, "v": 2, "gone": True}], add="x"),
                target.advance(2),
                target.push(rows),
            ]
            for target in (cluster, Engine(**settings))
        )
        assert list(map(described, found)) == list(map(described, expected))
        with pytest.raises(InputError, match=r"^row 1, column 'x'"):
            cluster.update([{"id": 3, "v": 3, "x": 1}, {"id": 4, "v": 3, "x": "text"}], add="x")


def test_a_reply_that_is_lost_with_its_machine_is_a_lost_node(ray):
    with Cluster(1, key="id", backend="ray") as cluster:
        cluster.subscribe("all", Match())
        lost = ray.exceptions.ObjectLostError("00", None, "")
        with mock.patch.object(ray, "get", side_effect=lost), pytest.raises(NodeLostError, match="node 0"):
            cluster.push([{"id": 1}])


@pytest.mark.parametrize("options", [{"resources": {"site-9": 1}}, {"num_cpus": 2}, {"num_gpus": 1}])
def test_a_node_that_no_machine_can_run_is_refused_at_once(ray, options):
    with pytest.raises(ThsubError, match=r"node 0 needs.*no machine"):
        Cluster(1, backend="ray", ray_options={0: options})


def test_a_node_that_does_not_start_in_time_is_refused_and_the_others_go_on(ray):
    with Cluster(1, backend="ray", ray_options={1: {"resources": {"site-9": 1}}}, start_timeout=600) as cluster:
        cluster._session.driver._start_timeout = 0.5
        with pytest.raises(ThsubError, match=r"not started node 1.*site-9.*start_timeout"):
            cluster.join()
        cluster.push([{"v": 1}])
        assert (cluster.nodes, len(cluster.subscribe("all", Match())[0].added)) == ((0,), 1)


def test_ray_frees_the_objects_that_a_source_or_a_deleted_row_referred_to(ray):
    def count_held():
        held = ray._private.worker.global_worker.core_worker.get_all_reference_counts()
        return sum(name in repr(held) for name in names)

    def source_of(batch):
        return lambda node, start: [ray.get(batch)]

    batch, attachment = ray.put([{"id": 1}]), ray.put("attachment")
    names = {batch.hex(), attachment.hex()}
    with Cluster(1, key="id", backend="ray") as cluster:
        cluster.subscribe("all", Match())
        list(cluster.feed(source_of(batch)))
        cluster.push([{"id": 2, "attachment": attachment}])
        assert ray.get(cluster.result("all").tolist("attachment")[1]) == "attachment"
        assert count_held() == 2
        cluster.delete([2])
        del batch, attachment
        deadline = time.monotonic() + 20
        while count_held() and time.monotonic() < deadline:
            cluster.push([{"id": 1}])
            gc.collect()
        assert count_held() == 0
