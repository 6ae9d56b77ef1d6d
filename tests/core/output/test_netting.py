"""Netting successive deltas into one."""

from datetime import date, datetime

import numpy as np

from thsub_engine import Delta, Engine, Match, TopK
from thsub_engine._core.output.netting import in_answer_order, net_deltas


def test_netted_deltas_equal_the_delta_of_one_batch():
    random = np.random.default_rng(0)
    rows = [{"g": int(random.integers(3)), "v": float(v)} for v in random.permutation(60)]
    whole, single = Engine(), Engine()
    for engine in whole, single:
        engine.subscribe("best", TopK(3, max="v", per="g"))
        engine.push(rows[:10])
    (expected,) = whole.push(rows[10:])
    assert net_deltas([delta for row in rows[10:] for delta in single.push_one(row)], ("g",)) == expected


def test_one_delta_nets_to_the_difference_of_two_answers():
    engine = Engine(key="id")
    engine.subscribe("all", Match())
    engine.push({"id": [1, 2]})
    old = engine.result("all")
    engine.push({"id": [3]}, delete=[1])
    delta = net_deltas([Delta("all", None, None, old, engine.result("all"))])
    assert (delta.removed.tolist("id"), delta.added.tolist("id")) == ([1], [3])


def test_rows_are_grouped_as_an_engine_groups_them():
    engine = Engine()
    engine.push({"g": [date(2026, 1, 1), None, datetime(2026, 1, 1), ["a list"], float("nan")]})
    order = in_answer_order(engine.rows(), ("g",)).tolist("_seq")
    assert order[:3] == [0, 2, 1]
