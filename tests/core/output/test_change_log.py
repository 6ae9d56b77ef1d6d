"""The order of a call's changes, and the columns that its table adds."""

import gc
import sys

import numpy as np
import pytest

from thsub_engine import BoundedSum, Engine, Match, Range, TopK


@pytest.mark.parametrize("rows", [5, 40, 3000, 70_000])
@pytest.mark.parametrize("levels", [3, 10**9])
@pytest.mark.parametrize("groups", [1, 7, 10**6])
def test_groups_go_by_their_best_rows_and_ties_by_place(rows, levels, groups):
    rng, engine = np.random.default_rng(rows), Engine()
    x, group = rng.integers(-levels, levels, rows) * 0.5, rng.integers(0, groups, rows)
    engine.subscribe("q", TopK(rows, max="x", per="group"))
    ranked = np.argsort(-x, kind="stable")
    _, first, which = np.unique(group[ranked], return_index=True, return_inverse=True)
    expected = ranked[np.argsort(first[which], kind="stable")].tolist()
    assert engine.push({"x": x, "group": group}).table["_seq"].tolist() == expected
    assert engine.result("q")["_seq"].tolist() == expected


def test_matches_go_by_seq_whatever_the_order_of_deletion(any_blocks):
    engine, ids = Engine(key="id"), np.arange(2000)
    engine.subscribe_many({str(i): Match({"id": Range(i * i, 2 * i * i)}) for i in range(30)})
    engine.push({"id": ids})
    table = engine.delete(np.random.default_rng(1).permutation(ids).tolist()).table
    assert list(zip(table["_query"], table["_seq"], strict=True)) == [
        (str(i), seq) for i in range(30) for seq in range(i * i, 2 * i * i + 1)
    ]


def test_a_column_of_names_outlives_its_queries_and_its_engine():
    engine = Engine()
    engine.subscribe_many({f"query {i}": Match({}) for i in range(200)})
    names = engine.push([{"x": 1}]).table["_query"]
    for i in range(200):
        engine.unsubscribe(f"query {i}")
    engine.subscribe_many({f"other {i}": Match({}) for i in range(200)})
    del engine
    gc.collect()
    assert names.tolist() == [f"query {i}" for i in range(200)]


def test_tables_leave_the_references_to_a_name_as_they_were():
    engine, name = Engine(), f"query {1}"
    engine.subscribe(name, Match({}))
    before = sys.getrefcount(name)
    table = engine.push({"x": np.arange(50)}).table
    copies = table.take([0, 1]), table["_query"].copy(), list(table), table.to_pandas()
    del table, copies
    gc.collect()
    assert sys.getrefcount(name) == before


def test_tables_of_sums_of_any_length_have_no_seq_and_no_score():
    engine, tables = Engine(key="id"), []
    for count in [1, 40, 3]:
        engine.subscribe_many({str(i): BoundedSum(None, of="x", within=0) for i in range(count)})
        tables.append(engine.push([{"id": 0, "x": float(count)}]).table)
    assert [table["_seq"].tolist() for table in tables] == [[-1] * size for size in (2, 80, 80)]
    assert all(np.isnan(table["_score"]).all() for table in tables)
