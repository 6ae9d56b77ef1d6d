"""The engine's own random queries, with conditions, distances, spans and groups, played through a cluster."""

from collections import Counter
from random import Random

import pytest

from tests.distributed.harness import EXAMPLES, ClusterModel, assert_same, tiny_protocols, unreliable
from tests.support.groups import GroupedInputs
from tests.support.inputs import SMALL, TIME_STEPS, Inputs
from tests.support.model import Late, described, listed
from tests.support.nested import NestedInputs
from tests.support.places import PlacedInputs
from thsub_engine import CountDistinct, LateRowError, Leaderboard
from thsub_engine.distributed import Cluster
from thsub_engine.distributed.rows import changed

NODES = 3


def counts_its_own_groups(over):
    return over and any(CountDistinct(name) in over.aggregates.values() for name in over.by)


class Stream:
    def __init__(self, inputs):
        self.inputs, self.random = inputs, inputs.random
        window = self.random.choice([None, inputs.time_window()])
        self.spans = inputs.spans(window)
        self.cluster = Cluster(NODES, window, key="id", columns=inputs.columns)
        self.model = ClusterModel(NODES, window)
        unreliable(self.cluster, self.random.random())

    def play(self, calls):
        steps = [self.push] * 5 + [self.subscribe] * 3 + [self.delete, self.rebuild]
        for step in self.random.choices(steps + [self.advance] * bool(self.model.window), k=calls):
            step()
            for name in self.model.queries:
                assert listed(self.cluster.result(name)) == self.model.result(name), self.model.queries[name]

    def push(self):
        rows = self.inputs.rows(self.random.choice([1, 3, 12]), TIME_STEPS)
        try:
            expected = self.model.push(rows)
        except Late:
            with pytest.raises(LateRowError):
                self.cluster.push(rows)
        else:
            assert_same(self.cluster.push(rows), expected)

    def subscribe(self):
        name, query = self.random.choice("abcde"), changed(self.inputs.query(), span=self.random.choice(self.spans))
        if (query.over or not isinstance(query, Leaderboard)) and not counts_its_own_groups(query.over):
            found, expected = described(self.cluster.subscribe(name, query)), self.model.subscribe(name, query)
            # The order of a replaced query's rows is not defined under the new one.
            found, expected = ([(*own[:3], Counter(own[3]), own[4]) for own in side] for side in (found, expected))
            assert found == expected

    def delete(self):
        keys = [self.inputs.identity()[0] for _ in range(2)]
        assert_same(self.cluster.delete(keys), self.model.delete(keys))

    def advance(self):
        self.inputs.time += self.random.choice([0, 1, 4])
        assert_same(self.cluster.advance(self.inputs.time), self.model.advance(self.inputs.time))

    def rebuild(self):
        """As after Ctrl-C. It must change no answer."""
        self.cluster._session._needs_rebuild = True
        assert not self.cluster.push([])


@pytest.mark.parametrize("kind", [Inputs, PlacedInputs, GroupedInputs, NestedInputs])
@pytest.mark.parametrize("seed", range(EXAMPLES // 3))
def test_a_cluster_agrees_with_the_model(kind, seed):
    with tiny_protocols():
        Stream(kind(Random(seed), SMALL)).play(30)
