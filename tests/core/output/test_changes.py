"""`Delta` and `Changes`."""

import math
import pickle
import sys
import weakref
from collections.abc import Sequence

import numpy as np
import pytest

from thsub_engine import BoundedSum, Changes, CountWindow, Engine, Match, Range, TopK, evaluate


@pytest.fixture
def changes():
    engine = Engine(CountWindow(4, 2), key="id", columns=["id", "v"])
    engine.subscribe_many({"best": TopK(2, max="v"), "all": Match({}), "sum": BoundedSum(None, of="v", within=0)})
    return engine.push([("a", 1), ("b", 2), ("a", 3), ("c", 4)])


def test_changes_go_by_window_and_then_by_subscription(changes):
    assert isinstance(changes, Sequence)
    assert [(delta.end, delta.query) for delta in changes] == [
        (end, q) for end in (2, 4) for q in ("best", "all", "sum")
    ]
    assert (len(changes), changes[-1].start, len(changes[1:])) == (6, 0, 5)
    assert [delta.added.columns for delta in changes[:3]] == [
        ("id", "v", "_seq", "_score"),
        ("id", "v", "_seq"),
        ("value",),
    ]
    assert pickle.loads(pickle.dumps(changes)) == changes


def test_entered_and_left_leave_out_edits(changes):
    delta = changes[3]
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == (["b", "a"], ["c", "a"])
    assert (delta.left.tolist("id"), delta.entered.tolist("id")) == (["b"], ["c"])


def test_the_one_table_holds_every_delta(changes):
    table = changes.table
    last = [row for row in table if row["_end"] == 4]
    assert [(row["_query"], row["_op"], row["id"], row["value"]) for row in last] == [
        *(("best", -1, "b", None), ("best", -1, "a", None), ("best", 1, "c", None), ("best", 1, "a", None)),
        *(("all", -1, "a", None), ("all", 1, "a", None), ("all", 1, "c", None)),
        *(("sum", -1, None, 3.0), ("sum", 1, None, 9.0)),
    ]
    assert [math.isnan(row["_score"]) for row in last] == [False] * 4 + [True] * 5
    assert Changes.of(changes).table == table


def test_no_change_is_false_and_has_the_same_columns():
    engine = Engine(CountWindow(4, 4))
    changes = engine.push({"v": [1.0]})
    assert (bool(changes), list(changes), len(changes.late)) == (False, [], 0)
    assert changes.table.columns == ("v", "_seq", "_score", "_query", "_end", "_op")
    assert changes.table["_end"].dtype == changes.late["_seq"].dtype == np.int64


def test_result_ranks_from_one_in_each_group():
    rows = {"g": ["a", "b", "a", None, "b", math.nan], "v": [1, 2, 3, 4, 5, 0]}
    table = evaluate(TopK(2, max="v", per="g"), rows)
    assert (table.tolist("v"), table.tolist("_rank")) == ([5, 2, 4, 0, 3, 1], [1, 2] * 3)


class Payload:
    pass


@pytest.mark.parametrize(
    "part",
    [
        lambda c: c[500],
        lambda c: c[500].added,
        lambda c: c[500].added["payload"],
        lambda c: c[0].removed,
        lambda c: c.late,
    ],
    ids=["delta", "table", "array", "empty table", "no late rows"],
)
def test_a_part_that_is_kept_does_not_keep_the_whole_call(part):
    engine = Engine(CountWindow(1, 1))
    engine.subscribe("all", Match())
    payloads = [Payload() for _ in range(1000)]
    alive = weakref.WeakSet(payloads)
    kept = part(engine.push({"payload": payloads}))
    del payloads, engine
    assert kept is not None
    assert len(alive) <= 64


def test_the_query_column_holds_one_reference_for_each_line():
    names = [f"query {i}" for i in range(3)]
    engine = Engine(CountWindow(4, 4))
    engine.subscribe_many({name: Match({"x": Range(0, i)}) for i, name in enumerate(names)})
    before = [sys.getrefcount(name) for name in names]
    column = engine.push({"x": [0, 1, 2, 3] * 2}).table["_query"]
    assert [sys.getrefcount(name) for name in names] == [count + 3 * (i + 1) for i, count in enumerate(before)]
    del column
    assert [sys.getrefcount(name) for name in names] == before
