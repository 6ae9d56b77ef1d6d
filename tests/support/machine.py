"""Drives the model and two engines with the same random calls.

One engine gets each batch whole, in a random form, and is saved and loaded. The other gets it row by row, and in
some streams it is durable, and is closed and reopened.
"""

import math
from collections import Counter
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pytest

from tests.support.groups import GroupedInputs
from tests.support.inputs import TIME_STEPS, Inputs
from tests.support.model import Late, described, group_rows, grouped, identity_of, listed, ranking
from tests.support.nested import NestedInputs
from tests.support.places import PlacedInputs
from tests.support.reasons import ModelWithReasons
from thsub_engine import Engine, InputError, LateRowError, Leaderboard, TimeWindow
from thsub_engine._core.util import threads, tuning

CALLS_AFTER_FINISH = 4
DURABLE_SHARE = 0.15


def play(random, scale, inputs=None):
    """Play one random stream. Returns how many calls it made, of each kind too, and its rows and deltas."""
    shrunk = random.random() < scale.shrunk
    tuning.shrink(shrunk)
    threads.set_thread_count(random.choice([1, 2]))
    try:
        kind = inputs or random.choice([Inputs] * 4 + [PlacedInputs, GroupedInputs, NestedInputs])
        machine = Machine(kind(random, scale), shrunk)
        return machine.run_durably() if random.random() > 1 - DURABLE_SHARE else machine.run()
    finally:
        tuning.shrink(False)
        threads.set_thread_count(None)


def same(got, wanted):
    assert got == wanted, f"got {got!r:.2000}\nnot {wanted!r:.2000}"


def with_ranks(table):
    return [(identity_of(row), row.get("_score"), row["_rank"]) for row in table]


def as_columns(names, rows):
    return {name: [row.get(name) for row in rows] for name in names}


def as_arrays(names, rows):
    columns = as_columns(names, rows)
    for name in columns.keys() - {"id", "part", "city", "tags", "offer"}:
        columns[name] = np.array([math.nan if value is None else value for value in columns[name]], float)
    return columns


def as_tuples(names, rows):
    return [tuple(map(row.get, names)) for row in rows]


def comparable(names, rows):
    return [[None if value != value else value for value in map(row.get, names)] for row in rows]


class Machine:
    def __init__(self, inputs, shrunk):
        self.inputs, self.random, self.scale, self.shrunk = inputs, inputs.random, inputs.scale, shrunk
        window, key = inputs.window(), inputs.key()
        self.model = ModelWithReasons(window, key)
        self.whole, self.single = (Engine(window, key=key, columns=inputs.columns) for _ in range(2))
        self.forms = [list, iter, *(partial(form, inputs.columns) for form in (as_columns, as_arrays, as_tuples))]
        self.spans = inputs.spans(window)
        self.applied = {}  # by query: the sum of its deltas
        self.counts = Counter()
        self.single_folder = None  # if that engine is durable

    def run_durably(self):
        settings = {"key": self.model.key or None, "columns": self.inputs.columns, "keep_changes": True}
        with TemporaryDirectory() as self.single_folder:
            self.single = Engine.open(self.single_folder, self.model.window, sync=False, **settings)
            try:
                return self.run()
            finally:
                self.single.close()

    def run(self):
        try:
            for call in self.calls():
                self.counts.update(["calls", call.__name__])
                call()
                self.check()
        except Exception as error:
            error.add_note(f"in {call.__name__}, of {self.whole}, shrunk={self.shrunk}, after {dict(self.counts)}")
            error.add_note(f"{self.model.queries!r:.4000}")
            raise
        return self.counts

    def calls(self):
        # Loading and subscribing rebuild operators, so some streams do without, and let their state grow old.
        rebuilds = self.random.choice([0.1, 1, 2])
        weights = {
            self.subscribe_many: 2 * rebuilds,
            self.unsubscribe: rebuilds,
            self.save_and_load: 0.7 * rebuilds,
            self.reopen: rebuilds * bool(self.single_folder),
            self.read_a_leaderboard: 1,
            self.delete: 2 * bool(self.model.key),
            self.advance: 2 * isinstance(self.model.window, TimeWindow),
        }
        pushes = {self.push: 6, self.push_in_order: 6, self.push_a_bad_row: bool(self.model.key)}
        pushes[self.update] = 6 * bool(self.model.key and not self.model.window)
        yield self.subscribe_first
        yield from self.chosen(weights | pushes, self.scale.calls - CALLS_AFTER_FINISH - 2)
        yield self.finish
        yield from self.chosen(weights, CALLS_AFTER_FINISH)

    def chosen(self, weights, count):
        for call in self.random.choices(list(weights), list(weights.values()), k=count):
            yield self.subscribe_many if call == self.unsubscribe and not self.model.queries else call

    def push(self):
        keys = self.keys(self.random.choice([0, 0, 1, 2]))
        self.take(self.batch(0, TIME_STEPS), keys)

    def push_in_order(self):
        self.take(self.batch(1, [0, 0.25, 1]), [])

    def push_a_bad_row(self):
        rows = self.inputs.rows(self.random.randint(1, 5), [1])
        at = self.random.randrange(len(rows))
        rows[at]["id"] = None
        with pytest.raises(InputError) as caught:
            self.whole.push(rows, delete=self.keys(1))
        same((caught.value.row, caught.value.column), (at, "id"))

    def update(self):
        kept = [*self.model.key, *self.random.sample(self.inputs.columns, self.random.randint(0, 6))]
        rows = [{name: row[name] for name in kept if name in row} for row in self.batch(0, [1])]
        add = self.random.sample(self.inputs.ranked, self.random.randint(0, 2))
        expected = self.model.push(self.model.merged(rows, add))
        self.expect(self.whole.update(rows, add), expected)
        for row in rows:
            self.single.update_one(row, add)

    def delete(self):
        self.both("delete", self.keys(self.random.randint(0, 4 * self.scale.stretch)))

    def advance(self):
        step = self.random.choice(TIME_STEPS)
        self.both("advance", self.inputs.time + step)
        self.inputs.time += max(step, 0)

    def finish(self):
        self.both("finish")

    def subscribe_first(self):
        self.subscribe(self.random.randint(1, self.scale.queries))

    def subscribe_many(self):
        self.subscribe(self.random.randint(1, 1 + self.scale.queries // 4))

    def unsubscribe(self):
        name = self.random.choice(list(self.model.queries))
        for holder in self.model, self.whole, self.single:
            holder.unsubscribe(name)
        del self.applied[name]

    def save_and_load(self):
        stats = self.whole.stats()
        with TemporaryDirectory() as folder:
            self.whole.save(f"{folder}/state")
            self.whole = Engine.load(f"{folder}/state")
        same(self.whole.stats(), stats)

    def reopen(self):
        if pending := self.single.pending():
            self.single.confirm(self.random.choice(pending).number)
        pending = [(changes.number, described(changes)) for changes in self.single.pending()]
        self.single.close()
        self.single = Engine.open(self.single_folder, sync=False)
        same([(changes.number, described(changes)) for changes in self.single.pending()], pending)

    def read_a_leaderboard(self):
        boards = [item for item in self.model.queries.items() if isinstance(item[1], Leaderboard)]
        for name, query in self.random.sample(boards, min(len(boards), 1)):
            places = {}
            for group, rows in grouped(query, self.model.spanned(query)[0]).items():
                ranked = [(row["_seq"], score, rank) for row, score, rank in ranking(query, rows)]
                places |= {seq: (ranked, position) for position, (seq, _, _) in enumerate(ranked)}
                start, stop = (self.random.randint(-3, len(rows) + 2) for _ in range(2))
                page = self.whole.page(name, start, stop, group if len(group) > 1 else next(iter(group), None))
                same(with_ranks(page), ranked[start:stop])
            names, rows = self.model.key, self.model.current
            if query.over:
                names, rows = query.over.by, list(group_rows(query.over, self.model.spanned(query)[0]))
            for row in self.random.sample(rows, min(len(rows), 5 * bool(names))):
                key, n = tuple(map(row.get, names)), self.random.randint(0, 3)
                key, (ranked, at) = key if len(key) > 1 else key[0], places.get(row["_seq"], ([], 0))
                same(self.whole.rank(name, key), ranked[at][2] if ranked else None)
                same(with_ranks(self.whole.around(name, key, n)), ranked[max(at - n, 0) : at + n + 1])

    def batch(self, least, steps):
        if self.random.random() < 0.02:
            self.inputs.reshape()
        usual = 12 * self.scale.stretch
        most = self.random.choice([3, usual // 4, usual // 4, usual])
        if self.model.window is None and not self.model.key:  # no row ever leaves
            most = min(most, max(1, 2 * usual - len(self.model.current)))
        elif self.model.window and not isinstance(self.model.window, TimeWindow):  # the model is slow for each window
            most = min(most, 12 * self.model.window.slide)
        return self.inputs.rows(self.random.randint(least, most), steps)

    def keys(self, count):
        pairs = [self.inputs.identity() for _ in range(count if self.model.key else 0)]
        return pairs if len(self.model.key) > 1 else [pair[0] for pair in pairs]

    def query(self):
        query = self.query_without_span()
        return type(query)(**query._arguments(), span=self.random.choice(self.spans))

    def query_without_span(self):
        if self.random.random() < 0.9:
            return self.inputs.query()
        # Without a window, when a sum with slack is announced depends on the batches.
        within = self.random.choice([0, 1, 2.5]) if self.model.window else 0
        return self.inputs.bounded_sum(self.keys(self.random.randint(0, 3)), within)

    def take(self, rows, keys):
        batch = self.random.choice(self.forms)(rows)
        try:
            expected = self.model.push(rows, keys)
        except Late:
            with pytest.raises(LateRowError):
                self.whole.push(batch, delete=keys)
            return
        changes = self.whole.push(batch, delete=keys)
        self.expect(changes, expected)
        same(changes.late.tolist("_seq"), self.model.late)
        singly = [self.single.delete(keys), *map(self.single.push_one, rows)]
        if self.model.window:
            same([delta for part in singly for delta in part], list(changes))
        self.counts["rows"] += len(rows)

    def subscribe(self, count):
        queries = {f"q{self.random.randrange(self.scale.queries)}": self.query() for _ in range(count)}
        replaced = queries.keys() & self.model.queries.keys()
        expected = self.model.subscribe_many(queries)
        for name, query in queries.items():
            self.applied.setdefault(name, set())
            self.single.subscribe(name, query)
        changes = self.whole.subscribe_many(queries)
        if replaced:  # the order of an old query's rows is not defined under the new one
            got = described(changes)
            same(*([(*delta[:3], Counter(delta[3]), delta[4]) for delta in side] for side in (got, expected)))
            expected = got
        self.expect(changes, expected)

    def both(self, method, *arguments):
        expected = getattr(self.model, method)(*arguments)
        self.expect(getattr(self.whole, method)(*arguments), expected)
        singly = getattr(self.single, method)(*arguments)
        if self.model.window:
            same(described(singly), expected)

    def expect(self, changes, expected):
        same(described(changes), expected)
        for delta in changes:
            for reason, possible in zip(delta.reasons, self.model.possible_reasons(delta), strict=True):
                assert reason in possible, f"a row left {delta.query} as {reason}, not as one of {possible}"
        lines = [
            (name, end, sign, seq if type(seq) is int else -1)
            for name, _, end, removed, added in expected
            for sign, side in ((-1, removed), (1, added))
            for seq, _ in side
        ]
        same(list(zip(*map(changes.table.tolist, ("_query", "_end", "_op", "_seq")), strict=True)), lines)
        for name, _, _, removed, added in expected:
            applied = self.applied[name]
            assert applied.issuperset(removed)
            assert applied.isdisjoint(added)
            applied.symmetric_difference_update(removed + added)
        self.counts["deltas"] += len(expected)

    def check(self):
        names = ["_seq", *self.inputs.columns]
        rows = comparable(names, self.model.current)
        answers = {name: self.model.result(name) for name in self.model.queries}
        for engine in self.whole, self.single:
            same(comparable(names, engine.rows()), rows)
            same([(name, listed(engine.result(name))) for name in engine.queries], list(answers.items()))
            for row in self.model.current[:2] if self.model.key else ():
                key = self.model.key_of(row)
                same(comparable(names, [engine.get(key if len(key) > 1 else key[0])]), comparable(names, [row]))
            engine._check()
        same(self.applied, {name: set(answer) for name, answer in answers.items()})
