"""The brute-force model as a cluster must match it, and a driver that misbehaves."""

import os
import random
from contextlib import ExitStack, contextmanager
from itertools import zip_longest
from math import inf
from unittest import mock

from tests.support.model import Model, described, exact, listed
from thsub_engine.distributed.coordinator.coordinator import PROTOCOLS
from thsub_engine.distributed.drivers.local import LocalDriver
from thsub_engine.distributed.node import space_reporter
from thsub_engine.distributed.protocols.base import SpaceProtocol
from thsub_engine.distributed.protocols.cuts import Cuts

EVERY_PROTOCOL = list(PROTOCOLS)
EXAMPLES = int(os.environ.get("CLUSTER_EXAMPLES", "50"))


class ClusterModel(Model):
    """Equal scores go by key, and windows close on the slowest node's watermark."""

    def __init__(self, nodes, window=None):
        super().__init__(window, "id")
        self.watermarks = dict.fromkeys(range(nodes), -inf)
        self.granted = -inf
        self.pushed_to = None  # the node whose rows are being pushed; None for all

    def push_at(self, node, rows, delete=()):
        self.pushed_to = node
        return self.push(rows, delete)

    def advance(self, time):
        self.granted = max(self.granted, exact(time))
        return self._close_through(None)

    def leave(self, node, keys):
        del self.watermarks[node]
        return self.delete(keys) + (self._close_through(None) if self.window else [])

    def _take(self, row):
        for node in self.watermarks if self.pushed_to is None else [self.pushed_to]:
            self.watermarks[node] = max(self.watermarks[node], self.time_of(row) - exact(self.window.lateness))
        return super()._take(row)

    def _close_through(self, _):
        self.granted = max(self.granted, min(self.watermarks.values(), default=-inf))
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
    """Replies come in any order. `kill_after(node, messages)` kills a node once it has had so many more messages."""

    def __init__(self, settings, seed=0):
        super().__init__(settings)
        self.started = []
        self._random = random.Random(seed)
        self._lives = {}

    def kill_after(self, node, messages=0):
        self._lives[node] = messages

    def start(self, nodes):
        super().start(nodes)
        self.started += nodes
        self._lives.update(dict.fromkeys(nodes, inf))

    def deliver(self, outbox):
        for node in self._random.sample(list(outbox), len(outbox)):
            self._lives[node] = self._lives.get(node, inf) - 1
            yield node, self.nodes[node].handle(outbox[node]) if self._lives[node] >= 0 else None


def unreliable(cluster, seed=0):
    """Give a new cluster an `UnreliableDriver`, and return it."""
    driver = cluster._session.driver = UnreliableDriver(cluster._settings, seed)
    driver.start(cluster.nodes)
    driver.started.clear()
    return driver


@contextmanager
def tiny_protocols(allowance=inf):
    """Shrink the protocols' numbers, so that a few dozen rows reach cuts, reviews and `TooManyRows`."""
    numbers = [
        (Cuts, {"depths": (4,), "depth_per_k": 1, "allowance": allowance, "most_cuts": 12}),
        (SpaceProtocol, {"review_after": 6}),
        (space_reporter, {"MOST_ROWS": 8, "MOST_ROWS_WITHOUT_LEVEL": 4}),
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
