"""Among many queries, a row reaches exactly those whose conditions it meets, and is tested against few others."""

import math
import random

import pytest

from benchmarks.versus.cliffs import CONDITIONS
from tests.support.model import Model, described, meets
from thsub_engine import All, CountWindow, Engine, Match, Not, Range, TopK

NUMBERS = [0, 1, 2, 2.5, 3, 5, 8, 2**60, 2**60 + 1, 1e300, -math.inf, math.inf]


class Draws:
    """Conditions and rows on columns of numbers (a, b, c), of words (w), of lists of words (t) and of numbers (n)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.words = [f"w{i}" for i in range(self.random.choice([3, 8, 90]))]

    def values(self, column):
        return self.words if column in "wt" else NUMBERS

    def condition(self, column, depth=0):
        pick, values = self.random.choice, self.values(column)
        choices = [pick(values), self.random.sample([*values, None], self.random.randint(0, 4))]
        if values is NUMBERS:
            low, high = sorted(self.random.sample(values, 2))
            bounds = pick([(low, high), (low, None), (None, high)])
            choices += [Range(*bounds, pick(["both", "left", "neither"]))] * 4
        if depth < 2 and self.random.random() < 0.3:
            choices = [All(*(self.condition(column, depth + 1) for _ in range(2)))]
        return Not(pick(choices)) if self.random.random() < 0.3 else pick(choices)

    def where(self):
        return {name: self.condition(name) for name in self.random.sample("abcwtn", self.random.randint(1, 3))}

    def cell(self, column):
        if column in "tn" and self.random.random() < 0.8:
            return self.random.choices(self.values(column), k=self.random.randint(0, 5))
        return self.random.choice([*self.values(column), None])

    def row(self):
        ranked = {name: self.random.choice([0, 1, 2, self.random.random(), math.inf]) for name in "xy"}
        return {name: self.cell(name) for name in "abcwtn"} | ranked | {"g": self.random.randrange(4)}


@pytest.mark.parametrize("seed", range(3))
def test_rows_find_their_matches_as_queries_come_and_go(seed, any_blocks):
    draws, engine, wheres = Draws(seed), Engine(CountWindow(1, 1)), {}
    for turn in range(12):
        new = {f"q{draws.random.randrange(400)}": draws.where() for _ in range(draws.random.choice([1, 10, 150]))}
        engine.subscribe_many({name: Match(where) for name, where in new.items()})
        wheres |= {name: engine.queries[name].where for name in new}
        for name in [name for name, where in wheres.items() if "abcwtn"[turn // 2] in where and turn % 2]:
            engine.unsubscribe(name)  # its column is then freed
            del wheres[name]
        for _ in range(8):
            row = draws.row()
            met = {name for name, where in wheres.items() if all(meets(row[c], where[c]) for c in where)}
            found = [(delta.query, len(delta.added)) for delta in engine.push_one(row) if len(delta.added)]
            assert sorted(found) == [(name, 1) for name in sorted(met)]


@pytest.mark.parametrize(("seed", "per", "key"), [(0, None, None), (1, "g", "id")])
def test_top_k_is_exact_whether_rows_find_a_query_by_score_or_by_conditions(seed, per, key, any_blocks):
    draws, window = Draws(seed), CountWindow(90, 15)
    engine, model = Engine(window, key=key), Model(window, key)
    for turn in range(6):
        weights = [{"x": draws.random.choice([1, -1]), "y": draws.random.random()} for _ in range(2 if turn else 90)]
        wheres = [{name: draws.condition(name) for name in draws.random.sample("wt", 1 + i % 2)} for i in range(90)]
        new = {f"q{i}": TopK(2, own, where=wheres[i], per=per) for i, own in enumerate(weights)}
        assert described(engine.subscribe_many(new)) == model.subscribe_many(new)
        rows = [draws.row() | {"id": draws.random.randrange(150)} for _ in range(30)]
        assert described(engine.push(rows)) == model.push(rows)
        engine._check()


@pytest.mark.parametrize("case", CONDITIONS)
def test_a_row_is_tested_against_few_queries_that_it_does_not_meet(case):
    where, fields = CONDITIONS[case]
    engine = Engine()
    engine.subscribe_many({f"q{i}": Match(where(i, 1000)) for i in range(1000)})
    matches = len(engine.push([fields(1000) for _ in range(50)]).table)
    assert engine._pipeline.router.candidates < matches + 50 * 40


def test_ranges_far_from_zero_are_told_apart():
    engine, start = Engine(), 18 * 10**8
    engine.subscribe_many({str(i): Match({"t": Range(start + i, start + i + 0.5), "v": 1}) for i in range(500)})
    assert [delta.query for delta in engine.push_one({"t": start + 42.25, "v": 1})] == ["42"]
    assert engine._pipeline.router.candidates < 10
