import itertools
import re
from collections import Counter, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thsub_engine import Engine, InputError, LimitError, Match, QueryError
from thsub_engine.filters import Predicate, PredicateError, SharedFilters


class Lab:
    """Predicates on row numbers, with set costs and pass rates, and a clock that only they move."""

    def __init__(self):
        self.now, self.calls, self.rng = 0.0, Counter(), np.random.default_rng(1)

    def clock(self):
        return self.now

    def predicate(self, name, cost, rate):
        truth = (self.rng.random(30_000) < rate).tolist()

        def test(row):
            self.now += cost(row) if callable(cost) else cost
            self.calls[name, row] += 1
            return truth[row]

        return Predicate(test, name=name)

    def learnt_order(self, queries, rows=2000):
        filters = SharedFilters(queries, clock=self.clock)
        filters.evaluate(range(rows))
        return "".join(entry.name for entry in filters.stats())


@pytest.fixture
def lab():
    return Lab()


def alone(queries, rows):
    return {
        name: [all(p.function(row) != p.negated for p in predicates) for row in rows]
        for name, predicates in queries.items()
    }


def as_lists(verdicts):
    assert all(column.dtype == bool for column in verdicts.values())
    return {name: column.tolist() for name, column in verdicts.items()}


@pytest.mark.parametrize("batch", [1, 37, 5000])
def test_verdicts_are_exact_and_no_predicate_sees_a_row_twice(lab, batch):
    pool = [lab.predicate(str(i), lab.rng.uniform(1, 50), lab.rng.random()) for i in range(8)]
    pool += [~predicate for predicate in pool]
    queries, filters = {}, SharedFilters(clock=lab.clock)
    for start in range(0, min(20 * batch, 10_000), batch):
        for name in map(str, lab.rng.integers(0, 12, 5)):
            queries[name] = [pool[i] for i in lab.rng.integers(0, 16, lab.rng.integers(0, 5))]
            filters.add(name, queries[name])
        filters.remove(name)
        del queries[name]
        lab.calls.clear()
        verdicts = filters.evaluate(range(start, start + batch))
        assert max(lab.calls.values()) == 1
        assert as_lists(verdicts) == alone(queries, range(start, start + batch))
        assert list(filters.queries) == list(queries)
        assert {entry.name for entry in filters.stats()} == {p.name for query in queries.values() for p in query}


def test_the_cheap_go_first(lab):
    assert lab.learnt_order({"q": [lab.predicate(n, cost, 0.5) for n, cost in [("c", 9), ("a", 1), ("b", 3)]]}) == "abc"


def test_the_selective_go_first(lab):
    assert lab.learnt_order({"q": [lab.predicate("b", 1, 0.6), ~lab.predicate("a", 1, 0.9)]}) == "ab"


def test_the_widely_shared_go_first(lab):
    common = lab.predicate("a", 2, 0.5)
    assert lab.learnt_order({name: [lab.predicate(name, 1, 0.5), common] for name in "bcde"})[0] == "a"


def test_the_order_follows_a_change_in_cost(lab):
    queries = {"q": [lab.predicate("a", lambda row: 1 if row < 8000 else 9, 0.5), lab.predicate("b", 3, 0.5)]}
    assert [lab.learnt_order(queries, rows) for rows in (8000, 20_000)] == ["ab", "ba"]


def test_a_slow_first_call_is_forgiven(lab):
    loads = lab.predicate("a", lambda row: 1 if row else 1e9, 0.5)
    assert lab.learnt_order({"q": [loads, lab.predicate("b", 3, 0.5)]}) == "ab"


def test_overlapping_queries_take_under_half_the_time(lab):
    pool = [lab.predicate(str(i), 10 ** lab.rng.uniform(0, 2), lab.rng.uniform(0.1, 0.9)) for i in range(12)]
    queries = {str(q): [pool[i] for i in lab.rng.choice(12, 4, replace=False)] for q in range(10)}
    filters = SharedFilters(queries, clock=lab.clock)
    filters.evaluate(range(2000))
    shared = lab.now
    assert sum(entry.seconds for entry in filters.stats()) == pytest.approx(shared)
    assert sum(entry.rows for entry in filters.stats()) == len(lab.calls)
    alone(queries, range(2000))
    assert shared < (lab.now - shared) / 2


def test_equal_functions_are_shared_however_they_are_given():
    @dataclass
    class Model:
        limit: int

        def __call__(self, row):
            return len(row["text"]) > self.limit

    pattern, model = re.compile("a"), Model(1)
    filters = SharedFilters(
        {"x": [Predicate(pattern.search, "text"), model], "y": ~Predicate(pattern.search, "text"), "z": model}
    )
    assert as_lists(filters.evaluate([{"text": "ab"}, {"text": "b"}])) == {"x": [1, 0], "y": [0, 1], "z": [1, 0]}
    assert {entry.name: entry.queries for entry in filters.stats()} == {"/a/.search(text)": 2, "Model(row)": 2}


def test_a_batch_predicate_gets_only_the_rows_that_matter():
    batches = []

    def model(values):
        batches.append(values)
        return np.array(values) > 1

    filters = SharedFilters({"q": [lambda row: row["x"] != 2, Predicate(model, "x", batch=True)]})
    assert as_lists(filters.evaluate({"x": [1, 2, None, 3]})) == {"q": [False, False, False, True]}
    assert batches == [[1, 3]]


Pair = namedtuple("Pair", "n text")


@dataclass
class Record:
    n: int
    text: str


COLUMNS = {"n": [1, 2, 3], "text": ["yes", None, "no"]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: [{"n": 1, "text": "yes"}, {"n": 2}, {"n": 3, "text": "no"}],
        lambda: iter([Pair(1, "yes"), Pair(2, np.nan), Pair(3, "no")]),
        lambda: [Record(1, "yes"), Record(2, pd.NA), Record(3, "no")],
        lambda: COLUMNS,
        lambda: {"n": np.array([1, 2, 3]), "text": pa.array(COLUMNS["text"])},
        lambda: {"n": pl.Series(COLUMNS["n"]), "text": pd.Series(COLUMNS["text"], dtype="string")},
        lambda: np.array(list(zip(*COLUMNS.values(), strict=True)), [("n", int), ("text", object)]),
        lambda: pd.DataFrame(COLUMNS, index=[9, 9, 0]),
        lambda: pl.DataFrame(COLUMNS),
        lambda: pa.table(COLUMNS),
    ],
)
def test_verdicts_become_columns_and_missing_values_satisfy_nothing(make):
    def odd(row):
        return (row["n"] if isinstance(row, dict) else row.n) % 2

    yes, rows = Predicate(re.compile("y").match, "text"), make()
    annotated = SharedFilters({"yes": yes, "other": ~yes, "odd": odd}).annotate(rows)
    engine = Engine()
    engine.subscribe_many({name: Match({name: True}) for name in ("yes", "other", "odd")})
    assert {delta.query: delta.added["n"].tolist() for delta in engine.push(annotated)} == {
        "yes": [1],
        "other": [3],
        "odd": [1, 3],
    }
    assert "other" not in repr(rows)


def test_no_rows_and_no_queries():
    assert as_lists(SharedFilters({"q": bool}).evaluate([])) == {"q": []}
    assert list(SharedFilters().annotate([{"x": 1}])) == [{"x": 1}]


def inverse(row):
    return 1 / row > 0


def test_a_failure_names_the_predicate_the_query_and_the_row():
    filters = SharedFilters({"fine": bool, "positive": inverse})
    with pytest.raises(
        PredicateError, match=r"'inverse\(row\)' of query 'positive' failed on row 70, 0, with Zero"
    ) as e:
        filters.evaluate(range(-70, 5))
    assert e.value.row == 70
    assert isinstance(e.value.__cause__, ZeroDivisionError)
    assert as_lists(filters.evaluate([-1, 1]))["positive"] == [False, True]


@pytest.mark.parametrize("query", [[bool, inverse], [inverse, bool]])
def test_a_guard_works_in_any_order(query):
    assert as_lists(SharedFilters({"q": query}).evaluate([0, 1, -1])) == {"q": [False, True, False]}
    with pytest.raises(PredicateError, match="unguarded"):
        SharedFilters({"q": query, "unguarded": inverse}).evaluate([0])


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda rows: [True], "1 verdicts for 2 rows"), (lambda rows: True, "TypeError"), (inverse, "a batch of 2 rows")],
)
def test_a_faulty_batch_predicate(function, message):
    with pytest.raises(PredicateError, match=message):
        SharedFilters({"q": Predicate(function, batch=True)}).evaluate([1, 2])


async def later(row):
    return False


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.add("q", [bool, "spam"]), QueryError, "query 'q': a predicate must be a function"),
        (lambda f: f.add("q", later), QueryError, "async"),
        (lambda f: f.add(3, bool), QueryError, "must be text"),
        (lambda f: f.remove("other"), QueryError, "no filter query named 'other'"),
        (lambda f: Predicate(bool, ["a", "b"]), QueryError, "one name"),
        (lambda f: SharedFilters([bool]), QueryError, "must map names"),
        (lambda f: f.evaluate("text"), InputError, "not a batch of rows"),
        (lambda f: f.evaluate({"price": 3}), InputError, "put it in a list"),
        (lambda f: f.evaluate({"price": [3], "n": []}), InputError, "one value for each row"),
        (lambda f: f.evaluate({"prices": [3]}), InputError, "did you mean 'prices'"),
        (lambda f: f.evaluate([(3,)]), InputError, "no column names"),
        (lambda f: f.annotate([{"q": 3}]), InputError, "already have a column 'q'"),
    ],
)
def test_mistakes_are_named_and_change_nothing(call, error, message):
    filters = SharedFilters({"q": Predicate(bool, "price")})
    with pytest.raises(error, match=message):
        call(filters)
    assert as_lists(filters.evaluate({"price": [0, 1]})) == {"q": [False, True]}


def test_an_endless_iterator_is_refused():
    with pytest.raises(LimitError, match="iterator"):
        SharedFilters({"q": bool}).evaluate(itertools.repeat(1))


def test_threads_share_the_filters():
    filters = SharedFilters({"odd": lambda row: row % 2})

    def work(name):
        for _ in range(30):
            filters.add(name, lambda row: row < 5)
            verdicts = filters.evaluate(range(40))
            assert (verdicts["odd"].sum(), verdicts[name].sum()) == (20, 5)
            filters.remove(name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, "abcd"))
    assert [entry.rows for entry in filters.stats()] == [4 * 30 * 40]
