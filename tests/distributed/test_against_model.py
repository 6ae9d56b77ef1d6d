"""Hypothesis drives each protocol beside the brute-force model. Every delta and every answer must agree."""

import copy
import random
from contextlib import ExitStack
from math import inf, nan

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.distributed.harness import (
    EVERY_PROTOCOL,
    EXAMPLES,
    ClusterModel,
    assert_same,
    assert_same_answers,
    tiny_protocols,
    unreliable,
)
from tests.support.inputs import Inputs
from tests.support.model import Late
from thsub_engine import (
    Desc,
    LateRowError,
    Match,
    QueryError,
    Range,
    Skyband,
    Skyline,
    TimeWindow,
    TopK,
    TopKDominating,
)
from thsub_engine.distributed import Cluster
from thsub_engine.distributed.rows import changed

PHASES = [Phase.generate]  # rows come from a seed, so shrinking takes minutes and gains little
COLUMNS = ("a", "b", "c")
ODD = (None, nan, inf, -inf, 1e300, -1e300, 1e18, 5e-324, 0.0)
# Each draws one value. Hypothesis chooses the kind and the seed, which is far quicker than choosing every value.
VALUES = {
    "spread": lambda rng: rng.random(),
    "tied": lambda rng: rng.randrange(3),
    "signed": lambda rng: rng.gauss(0, 100),
    "tenths": lambda rng: rng.randrange(-3, 8) / 10,
    "far": lambda rng: 1e16 + 2 * rng.randrange(4),
    "odd": lambda rng: rng.choice(ODD) if rng.random() < 0.2 else rng.random(),
}

ks = st.sampled_from([1, 1, 2, 3, 5, 200])
names = st.sampled_from([f"q{i}" for i in range(9)])
wheres = st.sampled_from([None, {"g": "x"}, {"a": Range(low=0.2)}])
pers = st.sampled_from([None, "g"])
orders = st.sampled_from(["g", [Desc("g"), "a"], [Desc("b"), Desc("_seq")], "_seq", ["c", Desc("id")]])
directions = st.sampled_from([{"min": "a", "max": "b"}, {"max": COLUMNS}, {"min": "c"}])


def weights(*values):
    return st.fixed_dictionaries(dict.fromkeys(COLUMNS, st.sampled_from(values))).filter(lambda w: any(w.values()))


positive, signed = weights(1, 0, 0.1, 0.3, 2, 1e-9), weights(1, -1, 0, 0.3, -0.7, 1e200)
merged_queries = st.one_of(
    st.builds(TopK, ks, signed, where=wheres, per=pers),
    st.builds(TopK, ks, st.none() | signed, order_by=orders, where=wheres, per=pers),
    st.builds(lambda way, where, per: Skyline(**way, where=where, per=per), directions, wheres, pers),
    st.builds(
        lambda kind, k, way, where, per: kind(k, **way, where=where, per=per),
        st.sampled_from([Skyband, TopKDominating]),
        ks,
        directions,
        wheres,
        pers,
    ),
    st.builds(Match, wheres),
)
plain_queries = st.builds(TopK, ks, positive)
queries = st.one_of(plain_queries, plain_queries.map(copy.copy), st.builds(TopK, ks, signed), merged_queries)
windows = st.builds(
    lambda shape, lateness, on_late: TimeWindow("t", *shape, lateness=lateness, on_late=on_late),
    st.sampled_from([(4, 1), (5, 2), (3, 3), (2.5, 0.5)]),
    st.sampled_from([0, 2]),
    st.sampled_from(["raise", "admit", "skip"]),
)


def is_plain_and_signed(query):
    is_plain = isinstance(query, TopK) and not (query.where or query.per or query.order_by or query.span)
    return is_plain and 1e200 not in query.weights.values() and min(query.weights.values()) < 0


class Machine(RuleBasedStateMachine):
    def __init__(self, protocol, windows):
        super().__init__()
        self.protocol, self.windows = protocol, windows
        self.stack = ExitStack()

    def teardown(self):
        self.stack.close()

    @initialize(data=st.data(), nodes=st.integers(1, 4), seed=st.integers(0, 999), kind=st.sampled_from(list(VALUES)))
    def start(self, data, nodes, seed, kind):
        self.stack.enter_context(tiny_protocols(data.draw(st.sampled_from([inf, inf, 1.0]))))
        window = data.draw(self.windows)
        self.rng, self.value, self.now = random.Random(seed), VALUES[kind], 0
        self.cluster = Cluster(nodes, window, key="id", protocol=self.protocol, columns=["id", "t", "g", *COLUMNS])
        self.model = ClusterModel(nodes, window)
        self.spans = Inputs(self.rng).spans(window)
        unreliable(self.cluster, seed)
        self.subscribe(data.draw(st.dictionaries(names, plain_queries, min_size=data.draw(st.sampled_from([0, 1, 7])))))

    def row(self, keys):
        self.now += self.rng.random() < 0.08
        time = self.now - (self.rng.randrange(5) if self.rng.random() < 0.02 else 0)
        values = {column: self.value(self.rng) for column in COLUMNS}
        return {"id": self.rng.randrange(keys), "t": time, "g": self.rng.choice(["x", "y", None]), **values}

    def node_of(self, key):
        return self.cluster._partitioner._directory.node_of(key)

    @precondition(lambda self: self.cluster.nodes)
    @rule(count=st.sampled_from([1, 3, 12, 30]), keys=st.sampled_from([8, 60, 60]), spread=st.booleans())
    def push(self, count, keys, spread):
        node = None if spread else self.rng.choice(self.cluster.nodes)
        rows = [self.row(keys) for _ in range(count)]
        delete = self.rng.sample(range(keys), 2) if spread else []
        moving = [row["id"] for row in rows if not spread and not self.model.window and self.node_of(row["id"]) != node]
        try:
            expected = self.model.push_at(node, rows, delete + moving)
        except Late:
            with pytest.raises(LateRowError):
                self.cluster.push(rows, node=node, delete=delete)
        else:
            changes = self.cluster.push(rows, node=node, delete=delete)
            assert_same(changes, expected)
            assert [row["_seq"] for row in changes.late] == self.model.late

    @rule(count=st.sampled_from([1, 4, 25]))
    def delete_the_best(self, count):
        leaders = [row["id"] for answer in self.model.answers.values() for row, _ in answer]
        keys = [*self.rng.sample(leaders, min(count, len(leaders))), -1]
        assert_same(self.cluster.delete(keys), self.model.delete(keys))

    @rule(queries=st.dictionaries(names, queries, min_size=1, max_size=3))
    def subscribe(self, queries):
        queries = {name: changed(query, span=self.rng.choice(self.spans)) for name, query in queries.items()}
        if self.protocol in ("thsub", "skyband", "filter") and any(map(is_plain_and_signed, queries.values())):
            with pytest.raises(QueryError, match="negative weight"):
                self.cluster.subscribe_many(queries)
        else:
            self.model.queries.update(queries)
            assert_same(self.cluster.subscribe_many(queries), self.model._publish())

    @precondition(lambda self: self.model.queries)
    @rule()
    def unsubscribe(self):
        name = self.rng.choice(list(self.model.queries))
        self.cluster.unsubscribe(name)
        self.model.unsubscribe(name)

    @precondition(lambda self: self.model.window)
    @rule(gap=st.sampled_from([0, 1, 7]))
    def advance(self, gap):
        self.now += gap
        assert_same(self.cluster.advance(self.now), self.model.advance(self.now))

    @precondition(lambda self: len(self.cluster.nodes) < 5)
    @rule()
    def join(self):
        self.model.watermarks[self.cluster.join()] = -inf

    @precondition(lambda self: self.cluster.nodes)
    @rule()
    def leave(self):
        node = self.rng.choice(self.cluster.nodes)
        keys = [key for key in range(60) if self.node_of(key) == node]
        assert_same(self.cluster.leave(node), self.model.leave(node, keys))

    @invariant()
    def answers_agree(self):
        assert list(self.cluster.queries.items()) == list(self.model.queries.items())
        assert_same_answers(self.cluster, self.model)


@pytest.mark.parametrize("protocol", EVERY_PROTOCOL)
@pytest.mark.parametrize("windows", [st.none(), windows], ids=["no window", "time window"])
def test_a_cluster_agrees_with_the_model(protocol, windows):
    limits = settings(max_examples=EXAMPLES, stateful_step_count=25, phases=PHASES)
    run_state_machine_as_test(lambda: Machine(protocol, windows), settings=limits)
