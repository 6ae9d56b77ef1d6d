"""A state machine that drives the model and two engines with the same random calls.

One engine gets each batch whole, in a random form. The other gets it row by row.
"""

import copy
import math
import tempfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests import strategies
from tests.model import Late, Model, described, is_missing, listed
from thsub_engine import Engine, InputError, LateRowError, TimeWindow
from thsub_engine._core import threads, tuning

NAMES = st.sampled_from("abcdefgh")
TIME_STEPS = st.sampled_from([0, 0, 0.25, 0.5, 1, 1, 1, 2, -0.5, -2, -5, 12])


def as_columns(rows):
    return {name: [row.get(name) for row in rows] for name in strategies.COLUMNS}


def as_arrays(rows):
    columns = as_columns(rows)
    for name in strategies.RANKED:
        columns[name] = np.array([math.nan if value is None else value for value in columns[name]], float)
    return columns


def as_tuples(rows):
    return [tuple(row.get(name) for name in strategies.COLUMNS) for row in rows]


def comparable(row):
    return {name: None if is_missing(row.get(name)) else row[name] for name in ["_seq", *strategies.COLUMNS]}


class EngineMachine(RuleBasedStateMachine):
    @initialize(
        window=strategies.windows,
        key=strategies.keys,
        tiny=st.booleans(),
        first=st.dictionaries(NAMES, strategies.queries, min_size=1, max_size=6),
    )
    def start(self, window, key, tiny, first):
        tuning.shrink(tiny)
        threads.set_thread_count(2 if tiny else 1)
        self.model = Model(window, key)
        self.whole, self.single = (Engine(window, key=key, columns=strategies.COLUMNS) for _ in range(2))
        self.applied = {}  # by query: the sum of its deltas
        self.time, self.finished = -6, False
        self.subscribe_many(first)

    def teardown(self):
        tuning.shrink(False)
        threads.set_thread_count(None)

    def expect(self, changes, expected):
        assert described(changes) == expected
        table = changes.table
        lines = [
            (name, end, sign, seq)
            for name, _, end, *sides in expected
            for sign, side in zip((-1, 1), sides, strict=True)
            for seq, _ in side
        ]
        assert list(zip(*(table.tolist(name) for name in ("_query", "_end", "_op", "_seq")), strict=True)) == lines
        for name, _, _, removed, added in expected:
            self.applied[name].subtract(removed)
            self.applied[name].update(added)

    def both(self, method, *arguments):
        expected = getattr(self.model, method)(*arguments)
        self.expect(getattr(self.whole, method)(*arguments), expected)
        assert described(getattr(self.single, method)(*arguments)) == expected or not self.model.window

    def stamped(self, timed_rows):
        rows = []
        for row, step in timed_rows:
            self.time += max(step, 0)
            rows.append({**row, "t": self.time + min(step, 0)})
        return rows

    def keys(self, pairs):
        return [] if not self.model.key else pairs if len(self.model.key) > 1 else [pair[0] for pair in pairs]

    @precondition(lambda self: not self.finished)
    @rule(
        timed_rows=st.lists(st.tuples(strategies.rows, TIME_STEPS), max_size=12),
        form=st.sampled_from([list, iter, as_columns, as_arrays, as_tuples]),
        gone=st.one_of(st.just([]), st.lists(st.tuples(strategies.ids, st.sampled_from("ab")), max_size=2)),
    )
    def push(self, timed_rows, form, gone):
        rows, keys, before = self.stamped(timed_rows), self.keys(gone), copy.deepcopy(self.model)
        try:
            expected = self.model.push(rows, keys)
        except Late:
            self.model = before
            with pytest.raises(LateRowError):
                self.whole.push(form(rows), delete=keys)
            return
        changes = self.whole.push(form(rows), delete=keys)
        self.expect(changes, expected)
        assert changes.late.tolist("_seq") == self.model.late
        singly = [self.single.delete(keys), *map(self.single.push_one, rows)]
        if self.model.window:
            assert [delta for part in singly for delta in part] == list(changes)

    @precondition(lambda self: not self.finished)
    @rule(timed_rows=st.lists(st.tuples(strategies.rows, st.sampled_from([0, 0.25, 1])), min_size=3, max_size=12))
    def push_in_order(self, timed_rows):
        self.push(timed_rows, list, [])

    @precondition(lambda self: self.model.key and not self.finished)
    @rule(timed_rows=st.lists(st.tuples(strategies.rows, st.just(1)), min_size=1, max_size=5), data=st.data())
    def push_a_bad_row(self, timed_rows, data):
        rows = self.stamped(timed_rows)
        at = data.draw(st.integers(0, len(rows) - 1))
        rows[at]["id"] = None
        with pytest.raises(InputError) as caught:
            self.whole.push(rows, delete=self.keys([(1, "a")]))
        assert (caught.value.row, caught.value.column) == (at, "id")

    @precondition(lambda self: self.model.key)
    @rule(gone=st.lists(st.tuples(strategies.ids, st.sampled_from("ab")), max_size=4))
    def delete(self, gone):
        self.both("delete", self.keys(gone))

    @precondition(lambda self: isinstance(self.model.window, TimeWindow))
    @rule(step=TIME_STEPS)
    def advance(self, step):
        self.both("advance", self.time + step)
        self.time += max(step, 0)

    @precondition(lambda self: self.model.pushed > 40)
    @rule()
    def finish(self):
        self.both("finish")
        self.finished = True

    @rule(queries=st.dictionaries(NAMES, strategies.queries, min_size=1, max_size=3))
    def subscribe_many(self, queries):
        regrouped = any(name in self.model.queries for name in queries)
        self.model.queries.update(queries)
        expected = self.model.subscribe(*next(iter(queries.items())))
        for name in queries:
            self.applied.setdefault(name, Counter())
        changes = self.whole.subscribe_many(queries)
        if regrouped:  # the order of an old query's rows is not defined under the new one
            assert [(*d[:3], sorted(d[3]), d[4]) for d in described(changes)] == [
                (*d[:3], sorted(d[3]), d[4]) for d in expected
            ]
        self.expect(changes, described(changes) if regrouped else expected)
        for name, query in queries.items():
            self.single.subscribe(name, query)

    @rule()
    def save_and_load(self):
        stats = self.whole.stats()
        with tempfile.TemporaryDirectory() as folder:
            self.whole.save(f"{folder}/state")
            self.whole = Engine.load(f"{folder}/state")
        assert self.whole.stats() == stats

    @rule(name=NAMES)
    def unsubscribe(self, name):
        if name in self.model.queries:
            for holder in self.model, self.whole, self.single:
                holder.unsubscribe(name)
            del self.applied[name]

    @invariant()
    def answers_are_exact(self):
        rows = [comparable(row) for row in sorted(self.model.current, key=lambda row: row["_seq"])]
        for engine in self.whole, self.single:
            assert list(engine.queries) == list(self.model.queries)
            assert [comparable(row) for row in engine.rows()] == rows
            for name in self.model.queries:
                assert listed(engine.result(name)) == self.model.result(name)
            engine._check()
        for name, applied in self.applied.items():
            assert {item: n for item, n in applied.items() if n} == dict.fromkeys(self.model.result(name), 1)
