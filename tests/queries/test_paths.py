"""A name such as "offer.price" is a path into nested mappings and structs, where a row has no such column."""

from types import MappingProxyType

import numpy as np
import pytest

from thsub_engine import (
    All,
    Count,
    CountWindow,
    Engine,
    GeoDistance,
    GroupBy,
    InputError,
    Match,
    Not,
    QueryError,
    QueryWarning,
    Range,
    Sum,
    TopK,
    evaluate,
)
from thsub_engine._core.output.netting import net_deltas

FLATS = [
    {"id": 0, "tags": ["pool", "wifi"], "offer": {"price": 90, "beds": [1, 3], "seller": {"name": "ann"}}},
    {"id": 1, "tags": ["wifi"], "offer": {"price": 70, "beds": [2], "seller": {"name": "bo"}}},
    {"id": 2, "tags": [], "offer": {"price": None, "beds": [], "seller": None}},
    {"id": 3, "tags": None, "offer": None},
]
ANSWERS = [
    (Match({"tags": All("pool", "wifi")}), [0]),
    (Match({"tags": Not("pool")}), [1, 2]),
    (Match({"tags": None}), [3]),
    (Match({"offer.price": None}), [2, 3]),
    (Match({"offer.beds": Range(low=3)}), [0]),
    (Match({"offer.seller.name": ["bo", None], "offer": Not(None)}), [1, 2]),
    (TopK(3, min="offer.price"), [1, 0]),
    (TopK(1, max="id", per="offer.seller.name"), [3, 1, 0]),
]


def in_form(form):
    if form == "dicts":
        return FLATS
    if form == "polars":
        return pytest.importorskip("polars").DataFrame(FLATS)
    table = pytest.importorskip("pyarrow").Table.from_pylist(FLATS)
    if form == "arrow":
        return table
    return table.to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype if form == "pandas of arrow" else None)


def ids(engine, name="q"):
    return engine.result(name).tolist("id")


@pytest.mark.parametrize("form", ["dicts", "polars", "arrow", "pandas", "pandas of arrow"])
def test_lists_and_paths_in_every_form(form):
    rows, early, late = in_form(form), Engine(), Engine()
    queries = {str(number): query for number, (query, _) in enumerate(ANSWERS)}
    early.subscribe_many(queries)
    early.push(rows)
    late.push(rows)
    late.subscribe_many(queries)
    for number, (query, expected) in enumerate(ANSWERS):
        assert ids(early, str(number)) == ids(late, str(number)) == evaluate(query, rows).tolist("id") == expected
    assert early.result("0").columns == evaluate(queries["4"], rows).columns == ("id", "tags", "offer", "_seq")


def test_other_kinds_of_mapping():
    record = np.array([(2,)], [("b", int)])[0]
    rows = [{"a": MappingProxyType({"b": 1})}, {"a": record}, {"a": {"b": 3}}, {"a": "b"}, {"a": ["b"]}]
    assert evaluate(Match({"a.b": Not(None)}), rows).tolist("_seq") == [0, 1, 2]
    arrow = pytest.importorskip("pyarrow")
    sizes = arrow.array([[("w", 3)], [("h", 1), ("w", 5)]], arrow.map_(arrow.string(), arrow.int32()))
    assert evaluate(TopK(1, max="size.w"), arrow.table({"size": sizes})).tolist("_score") == [5]


@pytest.mark.parametrize("subscribes_at", range(5))
def test_a_column_of_that_name_comes_first(subscribes_at):
    rows = [{"a.b": 1.0, "a": {"b": 9.0}}, {"a": {"b": 2.0}}, {"a.b": None, "a": {"b": 8.0}}, {"a.b": 3.0}]
    engine, query = Engine(), TopK(9, max="a.b")
    engine.push(rows[:subscribes_at])
    engine.subscribe("q", query)
    for row in rows[subscribes_at:]:
        engine.push_one(row)
    assert engine.result("q").tolist("_score") == evaluate(query, rows).tolist("_score") == [3, 2, 1]


def test_keys_may_have_dots():
    rows = [{"a": {"b.c": 1}}, {"a.b": {"c": 2}}, {"a": {"b": {"c": 3}}}]
    assert evaluate(TopK(3, max="a.b.c"), rows).tolist("_score") == [3, 2, 1]


def test_a_path_follows_an_update():
    engine = Engine(key="id")
    engine.push(FLATS)
    engine.subscribe("q", TopK(1, min="offer.price"))
    engine.update_one({"id": 1, "tags": []})
    assert ids(engine) == [1]
    engine.update_one({"id": 1, "offer": {"price": 95}})
    assert ids(engine) == [0]
    engine.update([{"id": 0, "offer": {}}])
    assert ids(engine) == [1]


def test_a_path_that_no_row_has_is_at_fault_until_one_does():
    engine, query = Engine(), Match({"offer.cut": 5})
    engine.subscribe("q", query)
    with pytest.warns(QueryWarning, match="'offer.cut', which the stream does not have"):
        engine.push(FLATS)
    for call in lambda: engine.result("q"), lambda: engine.subscribe("r", query), lambda: evaluate(query, FLATS):
        with pytest.raises(QueryError, match=r"'offer\.cut', which the stream does not have"):
            call()
    engine.push_one({"id": 4, "offer": {"cut": 5}})
    assert ids(engine) == [4]


def test_any_path_is_taken_into_a_declared_column_or_one_whose_mappings_have_left():
    declared, emptied = Engine(columns=["id", "offer"]), Engine(key="id")
    emptied.push(FLATS)
    emptied.delete(range(4))
    for engine in declared, emptied:
        engine.subscribe("q", Match({"offer.cut": 5}))
        engine.push([FLATS[0], {"id": 4, "offer": {"cut": 5}}])
        assert ids(engine) == [4]
        with pytest.raises(QueryError, match="does not have"):
            engine.subscribe("r", Match({"ofer.cut": 5}))


def test_a_path_is_read_again_after_a_time_with_no_query():
    engine = Engine()
    engine.subscribe("q", Match({"a.b": 1}))
    engine.push_one({"id": 0, "a": {"b": 1}})
    engine.unsubscribe("q")
    engine.push_one({"id": 1, "a": {"b": [1, 2]}})
    engine.subscribe("q", Match({"a.b": 1}))
    assert ids(engine) == [0, 1]


def test_a_bad_value_is_named_by_its_path():
    strict, skipping = Engine(), Engine(on_error="skip")
    rows = [*FLATS, {"id": 4, "offer": {"price": "ask"}}]
    for engine in strict, skipping:
        engine.subscribe("q", TopK(1, min="offer.price"))
    with pytest.raises(InputError, match=r"row 4, column 'offer\.price': 'ask' is not a number"):
        strict.push(rows)
    assert [position for position, _ in skipping.push(rows).rejected] == [4]
    assert (len(strict.rows()), ids(skipping)) == (0, [1])


def test_groups_and_distances_take_paths():
    beds = GroupBy("offer.beds", n=Count(), total=Sum("offer.price"))
    answer = evaluate(TopK(2, max="total", over=beds, where={"offer.beds": Range(low=2)}), FLATS)
    assert [(row["offer.beds"], row["total"]) for row in answer] == [(3, 90), (2, 70)]
    places = [{"at": {"lat": 60, "lon": lon}} for lon in (12, 10, 11)]
    near = GeoDistance(60, 10, lat="at.lat", lon="at.lon")
    assert evaluate(TopK(2, min=near), places).tolist("_seq") == [1, 2]
    assert evaluate(Match({near: Range(low=50)}), places).tolist("_seq") == [0, 2]


def test_netted_deltas_are_ordered_and_grouped_by_paths():
    engine = Engine(CountWindow(9, 1))
    engine.subscribe("q", TopK(9, order_by="a.v", per="a.g"))
    changes = engine.push([{"a": {"v": v, "g": v % 2}} for v in (4, 3, 2, 1)])
    assert net_deltas(list(changes), ("a.g",)).added.tolist("_seq") == engine.result("q").tolist("_seq") == [3, 1, 2, 0]


def test_a_durable_engine_follows_paths_after_reopening(tmp_path):
    with Engine.open(tmp_path / "engine", key="id") as engine:
        engine.push(FLATS[:2])
        engine.subscribe("q", Match({"offer.beds": 2}))
        engine.push(FLATS[2:])
    with Engine.open(tmp_path / "engine") as engine:
        engine.push_one({"id": 4, "offer": {"beds": 2}})
        assert ids(engine) == [1, 4]


@pytest.mark.parametrize("library", ["pyarrow", "polars", "pandas"])
@pytest.mark.parametrize("path", ["offer.price", "offer.shop.name", "offer.shop.stars", "offer.sold", "dotted.a.b"])
def test_evaluate_reads_a_field_of_structs_as_the_engine_does(library, path):
    arrow, pandas, polars = map(pytest.importorskip, ["pyarrow", "pandas", "polars"])
    offers = [
        {"price": 3.5, "shop": {"name": "b", "stars": 4}, "sold": True},
        None,
        {"price": None, "shop": None, "sold": None},
        {"price": 1.5, "shop": {"name": "a", "stars": 2**60 + 1}, "sold": False},
    ]
    dotted = [{"a": None, "a.b": 2}, {"a": {"b": 3}, "a.b": 9}, None, {"a": {"b": 1}, "a.b": None}]
    table = arrow.table({"offer": offers, "dotted": dotted})
    frame = {
        "pyarrow": table,
        "polars": polars.from_arrow(table),
        "pandas": table.to_pandas(types_mapper=pandas.ArrowDtype),
    }
    for query in TopK(9, order_by=path), Match({path: None}), TopK(9, max="n", over=GroupBy(path, n=Count())):
        engine = Engine()
        engine.push(frame[library])
        engine.subscribe("q", query)
        assert len(engine.result("q")) > 0
        assert list(evaluate(query, frame[library])) == list(engine.result("q"))
