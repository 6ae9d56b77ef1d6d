"""`Delta.reasons`. tests/support/feeds.py checks those of a change feed, and tests/support/machine.py the others."""

import pickle

import pytest

from thsub_engine import BoundedSum, CountWindow, Delta, Engine, Match, QueryError, Range, TopK
from thsub_engine._core.output.netting import net_deltas


def reasons(*deltas):
    return [dict(zip(delta.left.tolist("id"), delta.reasons, strict=True)) for delta in deltas]


def three_best(**settings):
    engine = Engine(key="id", **settings)
    engine.subscribe("top", TopK(3, max="x"))
    engine.push({"id": list("abc"), "x": [3, 2, 1]})
    return engine


def test_the_keys_state_at_the_end_of_the_step_decides():
    engine = three_best(deleted="gone")
    rows = [{"id": "a", "x": 9}, {"id": "a", "gone": True}, {"id": "b", "gone": True}, {"id": "b", "x": 0}]
    (delta,) = engine.push([*rows, *({"id": id, "x": 5} for id in "def")])
    assert reasons(delta, pickle.loads(pickle.dumps(delta))) == [{"a": "deleted", "b": "changed", "c": "outranked"}] * 2
    assert reasons(*engine.subscribe("top", TopK(1, max="x"))) == [{"e": "resubscribed", "f": "resubscribed"}]


def test_a_row_expires_from_a_span_while_the_window_still_has_it():
    engine = Engine(CountWindow(4, 1))
    engine.subscribe_many({"span": TopK(1, max="x", span=2), "window": TopK(1, max="x")})
    changes = engine.push({"x": [5, 1, 2, 9]})
    assert [(d.query, d.end, d.reasons) for d in changes if d.reasons] == [
        ("span", 3, ["expired"]),
        ("span", 4, ["outranked"]),
        ("window", 4, ["outranked"]),
    ]


def test_a_sums_old_value_has_changed():
    engine = Engine(key="id")
    engine.subscribe("sum", BoundedSum(None, of="x", within=0))
    deltas = [engine.push_one({"id": 1, "x": x})[0] for x in (1, 2, 3)]
    assert deltas[0].reasons == net_deltas(deltas).reasons == ["changed"]


def test_netting_gives_the_last_reason_of_each_key():
    engine = three_best()
    deltas = [*engine.push({"id": list("ab"), "x": [4, 2.5]}), *engine.delete(["a"])]
    deltas += engine.push({"id": list("def"), "x": [7, 8, 9]})
    expected = {"a": "deleted", "b": "changed", "c": "outranked"}
    assert reasons(net_deltas(deltas), net_deltas([net_deltas(deltas[:2]), deltas[2]])) == [expected] * 2


def test_undelivered_deltas_keep_their_reasons_in_a_checkpoint(tmp_path):
    engine = three_best(on_error="skip")
    engine.subscribe("small", Match({"x": Range(high=2)}))
    changes = engine._pipeline.overdue = engine.push([{"id": "c", "x": 9}, {"x": 1}], delete=["b"])
    engine.save(tmp_path / "state")
    loaded = Engine.load(tmp_path / "state").push([])
    assert loaded == changes
    assert reasons(*loaded) == [{"b": "deleted"}, {"b": "deleted", "c": "changed"}]


def test_a_delta_made_without_reasons_does_not_guess():
    rows = three_best().rows()
    assert Delta("top", None, None, rows.take([]), rows).reasons == []
    with pytest.raises(QueryError, match="no reasons"):
        _ = Delta("top", None, None, rows, rows.take([])).reasons
