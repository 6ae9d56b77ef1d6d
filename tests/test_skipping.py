"""`on_error="skip"`."""

import pickle
from datetime import UTC, datetime
from random import Random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from thsub_engine import Engine, InputError, LateRowError, LimitError, TimeWindow, TopK
from thsub_engine._core.rejection import find_bad_rows
from thsub_engine._core.table.table import Table


def positions(changes):
    assert all(error.row == position and f"row {position}" in str(error) for position, error in changes.rejected)
    return [position for position, _ in changes.rejected]


def engines(*arguments, **settings):
    pair = Engine(*arguments, **settings, on_error="skip"), Engine(*arguments, **settings)
    for engine in pair:
        engine.subscribe("top", TopK(2, {"x": 1, "y": 1}))
    return pair


def refused_one_by_one(call, rows):
    refused, deltas = [], []
    for position, row in enumerate(rows):
        try:
            deltas += call(row)
        except InputError as error:
            refused.append((position, type(error), error.column))
    return refused, deltas


def kinds(changes):
    return [(position, type(error), error.column) for position, error in changes.rejected]


@pytest.mark.parametrize("seed", range(20))
def test_a_window_takes_the_rows_that_it_would_one_by_one(seed):
    random = Random(seed)
    skipping, strict = engines(TimeWindow("t", 6, 2, lateness=1, max_jump=20), key="id")
    good = {"id": range(9), "t": [-3, -1, 0, 0, 1, 4], "x": range(5), "y": [0.5, None]}
    rows = [{name: random.choice(values) for name, values in good.items()} for _ in range(80)]
    for time, row in enumerate(rows):
        row["t"] += time
        if random.random() < seed / 40:
            row |= random.choice(
                [{"id": None}, {"id": []}, {"t": None}, {"t": time + 10**6}, {"x": "?", "t": time + 15}]
            )
    rows[0] = {"id": 0, "t": 0, "x": 0, "y": 0}
    changes = skipping.push(rows)
    assert (kinds(changes), list(changes)) == refused_one_by_one(strict.push_one, rows)
    assert skipping.stats().rejected == len(positions(changes)) == len(rows) - skipping.stats().pushed
    skipping._check()


@pytest.mark.parametrize("seed", range(20))
def test_an_update_takes_the_rows_that_it_would_one_by_one(seed):
    random = Random(seed)
    skipping, strict = engines(key="id")
    values = {"x": [1, -1, 2**52 + 1, -(2**52), "?"], "y": [1, 2, "?"], "n": [1, 2.5, "?"]}
    for engine in skipping, strict:
        engine.push([{"id": 0, "x": 2**53, "y": 0, "n": 0}, {"id": 1, "x": 0, "y": 0, "n": "text"}])
    rows = [
        {"id": random.randrange(4)}
        | {name: random.choice(own) for name, own in values.items() if random.random() < 0.5}
        for _ in range(60)
    ]
    changes = skipping.update(rows, add=["x", "n"])
    assert positions(changes) == [
        own[0] for own in refused_one_by_one(lambda row: strict.update_one(row, ["x", "n"]), rows)[0]
    ]
    assert list(skipping.rows()) == list(strict.rows())


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_lose_their_bad_rows(form):
    engine = Engine(TimeWindow("t", 4, 2), key="id", on_error="skip")
    changes = engine.push(form({"id": ["a", None, "b", "c", "d"], "t": [1, 9, 5, 3, None]}))
    assert positions(changes) == [1, 3, 4]
    assert isinstance(changes.rejected[1][1], LateRowError)
    assert engine.stats().pushed == 2


@pytest.mark.parametrize("form", [list, tuple, iter, lambda rows: np.fromiter(rows, object)])
def test_items_that_are_no_rows_are_rejected(form):
    engine = Engine(key="id", on_error="skip")
    rows = [None, {"id": 1}, "text", {"id": None}, (1, 2), {"id": 2, "_seq": 0}, {"id": 3, 4: 5}, {"id": 4}]
    assert [(position, error.row) for position, error in engine.push(form(rows)).rejected] == [
        (position, position) for position in (0, 2, 3, 4, 5, 6)
    ]
    assert list(engine.rows()) == [{"id": 1, "_seq": 0}, {"id": 4, "_seq": 1}]


def test_a_rejected_row_leaves_no_trace():
    engine, _ = engines(TimeWindow("t", "1h", "1h"), key="y")
    rows = [{"t": datetime(2020, 1, 1, tzinfo=UTC), "x": "?", "z": 1}, {"t": datetime(2020, 1, 1), "x": 1, "y": 1}]
    assert positions(engine.push(rows)) == [0]
    engine.finish()
    assert engine.rows().columns == ("t", "x", "y", "_seq")
    assert engine.rows()["x"].dtype == np.int64


def test_single_rows_are_rejected_and_make_the_changes_true():
    engine = Engine(key="id", on_error="skip")
    for changes in engine.push_one({"x": 1}), engine.push_one(3), engine.update_one({"id": 1, "x": "?"}, "x"):
        assert changes
        assert (len(changes), positions(changes)) == (0, [0])
        assert pickle.loads(pickle.dumps(changes)) == changes != engine.push([])
    engine.check([{"x": 1}])
    assert not engine.push([]).rejected
    assert (engine.stats().pushed, engine.stats().rejected) == (0, 3)


def test_what_is_wrong_with_the_call_still_raises():
    def failing():
        yield {"id": 1}
        raise InputError("from the source")

    engine = Engine(key="id", on_error="skip", max_rows=1)
    for batch in 5, "text", {"id": [1, 2], "x": [1]}, failing():
        with pytest.raises(InputError):
            engine.push(batch)
    with pytest.raises(LimitError):
        engine.push([{"id": 1}, {"id": None}, {"id": 2}])
    with pytest.raises(InputError, match="in the key"):
        engine.update_one({"id": 1}, add="id")
    engine.finish()
    with pytest.raises(InputError, match="finish"):
        engine.push_one({"id": None})
    assert (engine.stats().pushed, engine.stats().rejected) == (0, 0)


@pytest.mark.parametrize("every", [1, 2, 37, 1000])
def test_the_search_reads_each_row_a_few_times(every):
    sizes = []

    def rehearse(rows):
        sizes.append(len(rows))
        for row in np.flatnonzero(rows["x"] % every == 0)[:1]:
            raise InputError("bad", row)

    assert list(find_bad_rows(Table.from_columns({"x": np.arange(3000)}), rehearse)) == list(range(0, 3000, every))
    assert sum(sizes) <= 4 * 3000
