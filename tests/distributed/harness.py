"""The brute-force model as a cluster must match it, and a driver that misbehaves."""

import os
import random
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from math import inf
from unittest import mock

from tests.support.model import Model, described, exact, listed
from thsub_engine.distributed import reporters
from thsub_engine.distributed.coordinator import PROTOCOLS
from thsub_engine.distributed.drivers import LocalDriver
from thsub_engine.distributed.protocols.base import Protocol
from thsub_engine.distributed.protocols.cuts import Cuts

EVERY_PROTOCOL = list(PROTOCOLS)
EXAMPLES = int(os.environ.get("CLUSTER_EXAMPLES", "50"))


class ClusterModel(Model):
    """Equal scores go by key, and windows close on the slowest node's clock."""

    def __init__(self, nodes, window=None):
        super().__init__(window, "id")
        self.clocks = dict.fromkeys(range(nodes), -inf)
        self.granted = -inf
        self.speaker = None  # the node whose rows are being pushed; None for all

    def push_at(self, node, rows, delete=()):
        self.speaker = node
        return self.push(rows, delete)

    def advance(self, time):
        self.granted = max(self.granted, exact(time))
        return self._close_through(None)

    def leave(self, node, keys):
        del self.clocks[node]
        return self.delete(keys) + (self._close_through(None) if self.window else [])

    def _take(self, row):
        for node in self.clocks if self.speaker is None else [self.speaker]:
            self.clocks[node] = max(self.clocks[node], self.time_of(row) - exact(self.window.lateness))
        return super()._take(row)

    def _close_through(self, _):
        self.granted = max(self.granted, min(self.clocks.values(), default=-inf))
        if self.granted == -inf:
            return []
        if self.closed_end is None:
            first = min([self.granted, *map(self.time_of, self.accepted)])
            self.closed_end = self._end_at(first) - exact(self.window.slide)
        return super()._close_through(self.granted)

    def _publish(self):
        for row in self.current:
            row["_place"] = row["id"]
        return super()._publish()


class UnreliableDriver(LocalDriver):
    """Replies come in any order. `doom(node, letters)` kills a node once it has had so many more letters."""

    def __init__(self, settings, seed=0):
        super().__init__(settings)
        self.started = []
        self._random = random.Random(seed)
        self._lives = {}

    def doom(self, node, letters=0):
        self._lives[node] = letters

    def start(self, nodes):
        super().start(nodes)
        self.started += nodes
        self._lives.update(dict.fromkeys(nodes, inf))

    def deliver(self, mail):
        for node in self._random.sample(list(mail), len(mail)):
            self._lives[node] = self._lives.get(node, inf) - 1
            yield node, self.nodes[node].handle(mail[node]) if self._lives[node] >= 0 else None


def unreliable(cluster, seed=0):
    """Give a new cluster an `UnreliableDriver`, and return it."""
    driver = cluster._session.driver = UnreliableDriver(cluster._settings, seed)
    driver.start(cluster.nodes)
    driver.started.clear()
    return driver


@contextmanager
def tiny_protocols(allowance=inf):
    """Shrink the protocols' numbers, so that a few dozen rows reach cuts, reviews and floods."""
    numbers = [
        (Cuts, {"depths": (4,), "depth_per_k": 1, "allowance": allowance, "most_cuts": 12}),
        (Protocol, {"review_after": 6}),
        (reporters, {"FLOOD": 8, "FLOOD_WITHOUT_LEVEL": 4}),
    ]
    with ExitStack() as stack:
        for owner, values in numbers:
            stack.enter_context(mock.patch.multiple(owner, **values))
        yield


def assert_same(changes, expected):
    for delta, wanted in zip_longest(described(changes), expected):
        assert delta == wanted, f"{delta} is not {wanted}"


def assert_same_answers(cluster, model):
    for name in model.queries:
        assert listed(cluster.result(name)) == model.result(name), name
