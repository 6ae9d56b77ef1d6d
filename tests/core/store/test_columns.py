"""Fields that only some rows have: what they cost, and when they leave the store and the output."""

import random
import sys
import weakref

import numpy as np
import pytest

from tests.test_footprint import output_of
from thsub_engine import CountWindow, Engine, LimitError, Match, QueryError, Table, TimeWindow, TopK
from thsub_engine._core.limits import MAX_KNOWN_COLUMNS

STRAYS = {f"stray{i}": i for i in range(400)}

MEASURE = """
import resource, sys, tempfile
from thsub_engine import Engine, Match

rows = [{"id": i, "v": 1.0} for i in range(100_000)]
rows.insert(int(sys.argv[1]), {"id": -1, **{f"stray{i}": i for i in range(400)}})
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
engine = Engine(key="id")
engine.subscribe("all", Match())
for start in range(0, len(rows), int(sys.argv[2])):
    engine.push(rows[start : start + int(sys.argv[2])])[0]
with tempfile.TemporaryDirectory() as folder:
    engine.save(f"{folder}/saved")
    assert Engine.load(f"{folder}/saved").rows().tolist("stray7")[int(sys.argv[1])] == 7
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts memory in Linux's unit")
@pytest.mark.memory
@pytest.mark.parametrize(("position", "batch"), [(0, 50), (50_000, 10**6), (100_000, 10_000)])
def test_a_rare_field_costs_the_other_rows_no_memory(position, batch):
    assert int(output_of("-c", MEASURE, str(position), str(batch))) < 80  # MB; a cell for each row would be 360


def test_a_field_leaves_the_output_with_its_last_row():
    engine = Engine(key="id")
    engine.subscribe("all", Match())
    engine.push([{"id": i, "v": None} for i in range(1000)])
    engine.push_one({"id": -1, **STRAYS})
    assert engine.rows().tolist("stray7") == [None] * 1000 + [7]
    assert next(iter(engine.push_one({"id": 1000, "v": None})[0].added))["stray7"] is None
    assert engine.delete([-1])[0].removed.tolist("stray7") == [7]
    assert engine.rows().columns == engine.result("all").columns == ("id", "v", "_seq")
    assert engine.push([]).table.columns == ("id", "v", "_seq", "_score", "_query", "_end", "_op")
    assert engine.push_one({"id": 1001, "v": None})[0].added.columns == ("id", "v", "_seq")


def test_an_engine_that_has_emptied_keeps_its_columns_until_other_rows_come():
    engine = Engine(key="id")
    engine.push([{"id": 1, "old": 2.5}])
    engine.delete([1])
    assert engine.rows()["old"].dtype == float
    engine.push([{"id": 1, "new": 1}])
    assert engine.rows().columns == ("id", "new", "_seq")


def test_declared_columns_never_leave():
    engine = Engine(CountWindow(1, 1), columns=["a", "b"])
    engine.push([{"a": 1, "b": 2}, {"a": 3}, {"a": 4}])
    assert list(engine.rows()) == [{"a": 4, "b": None, "_seq": 2}]


def test_a_departed_field_frees_its_place_and_its_name_stays_known(tmp_path):
    engine = Engine(CountWindow(2, 1))
    for i in range(5000):
        engine.push_one({"v": i, f"field{i}": i})
    engine.save(tmp_path / "saved")
    for each in engine, Engine.load(tmp_path / "saved"):
        assert each.rows().columns == ("v", "field4998", "field4999", "_seq")
        assert not each.subscribe("first", TopK(1, max="field0"))
        assert each.push_one({"field0": 3})[0].added.tolist("field0") == [3]
        with pytest.raises(QueryError, match="does not have"):
            each.subscribe("typo", TopK(1, max="feild0"))


def test_the_limit_is_on_the_fields_of_the_held_rows():
    engine = Engine(key="id")
    engine.push([{"id": 0}, {"id": 1, **dict.fromkeys(map(str, range(4095)), 0)}])
    with pytest.raises(LimitError, match="4,096"):
        engine.push_one({"id": 2, "another": 0})
    engine.delete([1])
    engine.push_one({"id": 2, "another": 0})


def test_past_names_take_bounded_memory_and_none_is_then_called_unknown():
    engine = Engine(CountWindow(1, 1))
    for i in range(15):
        engine.push([{f"field{i}.{j}": 1 for j in range(1000)}])
    assert len(engine._pipeline.store.families) == MAX_KNOWN_COLUMNS
    assert not engine.subscribe("first", TopK(1, max="field0.0"))


def test_a_rare_field_is_compared_ranked_and_released():
    class Payload:
        pass

    engine, payload = Engine(key="id"), Payload()
    engine.push({"id": np.arange(1000)})
    engine.push([{"id": 5, "bonus": 2.5, "payload": payload}])
    assert engine.subscribe("best", TopK(1, max="bonus"))[0].added.tolist("id") == [5]
    assert not engine.push([{"id": 5, "bonus": 2.5, "payload": payload, "extra": None}])
    assert engine.push([{"id": 5, "bonus": 3.5}])[0].added.tolist("bonus") == [3.5]
    alive = weakref.ref(payload)
    del payload
    assert alive() is None


def ragged_rows(generator, count):
    """Rows whose fields change their shares now and then, so that columns come, go and change how they are held."""
    rows, time = [], 0
    while len(rows) < count:
        shares = {name: generator.choice([0, 0, 0.02, 0.3, 1]) for name in "abcd"}
        for _ in range(generator.randint(1, 60)):
            time += generator.choice([0, 1, 1, 2, 40 * (generator.random() < 0.1)])
            fields = [name for name, share in shares.items() if generator.random() < share]
            row = {name: generator.choice([None, 1.5, 2.5] + ["x", 7] * (name > "b")) for name in fields}
            rows.append({"t": time - generator.choice([0, 0, 3]), "id": generator.randrange(25), **row})
    return rows


@pytest.mark.filterwarnings("ignore::thsub_engine.QueryWarning")
@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("seed", range(24))
def test_deltas_have_the_same_columns_however_rows_are_batched(seed, tmp_path):
    generator = random.Random(seed)
    window = [CountWindow(7, 1), CountWindow(150, 9), TimeWindow("t", 20, 3, on_late="skip")][seed % 3]
    rows = ragged_rows(generator, 400)
    single, batched = (Engine(window, key="id" if seed % 2 else None) for _ in range(2))
    for engine in single, batched:
        engine.subscribe_many({"all": Match(), "best": TopK(2, max="a")})
    expected = [delta for row in rows for delta in single.push_one(row)]
    deltas, start = [], 0
    while start < len(rows):
        stop = start + generator.choice([1, 5, 90])
        deltas += batched.push(rows[start:stop])
        batched._check()
        if generator.random() < 0.2:
            batched.save(tmp_path / "saved")
            batched = Engine.load(tmp_path / "saved")
        start = stop
    assert deltas == expected
    for row in (row for delta in deltas for side in (delta.removed, delta.added) for row in side):
        pushed = rows[row.pop("_seq")]
        row.pop("_score", None)
        assert row == dict.fromkeys(row) | pushed


def test_a_table_with_rare_columns_is_cut_and_joined_like_any_other():
    rows = [{"a": i} | ({"b": str(i)} if i % 40 == 7 else {}) for i in range(100)]
    table, filled = Table.from_rows(rows), [{"b": None} | row for row in rows]
    assert list(table) == filled
    assert table == Table.from_rows(filled) == Table.from_parts(100, table.parts())
    assert list(Table.concat([table.take([87, 0, 7]), table])) == [filled[87], filled[0], filled[7], *filled]
    assert table["b"].tolist() == table.tolist("b") == [row["b"] for row in filled]
