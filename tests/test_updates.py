"""`get`, `update` and `update_one`."""

from datetime import date, datetime

import numpy as np
import pytest

from thsub_engine import CountWindow, Engine, InputError


def test_get_gives_the_row_as_rows_has_it():
    engine = Engine(key="id")
    engine.push([{"id": id, "x": 1} for id in ("a", 1, 2**70, 2.5, (1, "b"), date(2020, 1, 1))] + [{"id": 7, "y": 2}])
    assert [engine.get(row["id"]) for row in engine.rows()] == list(engine.rows())
    assert engine.get(1.0) == engine.get(np.int8(1)) == {"id": 1, "x": 1, "y": None, "_seq": 1}
    assert engine.get(datetime(2020, 1, 1))["_seq"] == 5
    engine.delete(["a"])
    assert [engine.get(key) for key in ("a", "1", 2, 2**71, None)] == [None] * 5


def test_get_reads_the_last_closed_window():
    engine = Engine(CountWindow(2, 2), key=["id", "part"])
    engine.push([{"id": id, "part": "p", "x": x} for x, id in enumerate("abcda")])
    assert engine.get(("c", "p")) == {"id": "c", "part": "p", "x": 2, "_seq": 2}
    assert engine.get(("a", "p")) is engine.get(("b", "p")) is engine.get(("c", "q")) is None


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [(None, 1, "key="), ("id", [1], "cannot be a key"), (["id", "part"], "a", "tuples like")],
)
def test_get_refuses_what_is_no_key(key, given, message):
    with pytest.raises(InputError, match=message):
        Engine(key=key).get(given)
