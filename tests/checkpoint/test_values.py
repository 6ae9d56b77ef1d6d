"""Payloads, meta, windows and queries come back as they were, or are refused by name."""

import enum
from collections import defaultdict, namedtuple
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoint.payloads import PAYLOADS, spelled
from thsub_engine import CheckpointError, CountWindow, Engine, Match, Not, Range, TimeWindow


@pytest.fixture(scope="module")
def reload(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "state"

    def reload(engine, meta=None):
        engine.save(path, meta)
        return Engine.load(path)

    return reload


def holding(values):
    engine = Engine()
    engine.push([{"payload": value} for value in values])
    return engine


def assert_kept(reload, values):
    engine = holding(values)
    assert spelled(list(reload(engine).rows())) == spelled(list(engine.rows()))


def test_each_payload_comes_back_alone_nested_and_in_a_mixed_column(reload):
    for payload in PAYLOADS:
        assert_kept(reload, [payload])
    assert_kept(reload, PAYLOADS)
    assert spelled(reload(holding([PAYLOADS])).rows().tolist("payload")) == spelled([PAYLOADS])


hashables = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(st.characters(), max_size=3),
    st.binary(max_size=3),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.decimals(allow_nan=False),
)
nested = st.recursive(
    hashables,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(hashables, inner) | st.sets(hashables),
    max_leaves=8,
)


@given(st.lists(nested, max_size=6))
def test_any_nesting_comes_back(reload, values):
    assert_kept(reload, values + values[::2])


def test_typed_columns_keep_their_types(reload):
    engine = Engine()
    frame = pd.DataFrame(
        {
            "small": np.array([1, 2], np.uint8),
            "half": np.array([0.1, np.nan], np.float32),
            "nullable": pd.array([2**53 + 1, None], "Int64"),
            "zoned": pd.to_datetime([1, 2], utc=True).tz_convert("Asia/Kathmandu"),
            "span": pd.to_timedelta([1, None], unit="s"),
            "empty": [None, None],
        }
    )
    engine.push(frame)
    before, after = engine.rows(), reload(engine).rows()
    assert spelled({name: after[name] for name in after.columns}) == spelled({n: before[n] for n in before.columns})


def test_a_zone_from_another_library_becomes_its_offset(reload):
    class Foreign(tzinfo):
        def utcoffset(self, moment):
            return timedelta(hours=-3)

    (back,) = reload(holding([datetime(2026, 3, 4, 5, tzinfo=Foreign())])).rows().tolist("payload")
    assert back.isoformat() == "2026-03-04T05:00:00-03:00"


def test_shared_payloads_are_stored_once(tmp_path):
    doubling = []
    for _ in range(60):
        doubling = [doubling, doubling]
    text = "x" * 100_000
    holding([doubling] + [{"note": text} for _ in range(1000)]).save(tmp_path / "state")
    assert (tmp_path / "state").stat().st_size < 2 * len(text)
    first, *rest = Engine.load(tmp_path / "state").rows().tolist("payload")
    assert first[0] is first[1]
    assert rest == [{"note": text}] * 1000


def test_nothing_of_a_deleted_row_is_in_the_file(tmp_path):
    engine = Engine(key="id")
    secret = np.frombuffer(b"SECRET!!", np.int64).item()
    engine.push([{"id": 1, "a": secret, "b": "SECRET"}, {"id": 2, "a": 5, "b": "open"}])
    engine.delete([1])
    engine.push([{"id": 3}])
    engine.save(tmp_path / "state")
    assert b"SECRET" not in (tmp_path / "state").read_bytes()


def looped():
    loop = []
    loop.append(loop)
    return loop


def doubled_tuple():
    doubling = ()
    for _ in range(60):
        doubling = (doubling, doubling)
    return [doubling]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (object, "type object"),
        (lambda: {"deep": [1, (print,)]}, "type builtin_function_or_method"),
        (lambda: enum.StrEnum("Colour", "red").red, "type Colour"),
        (lambda: namedtuple("Point", "x")(1), "type Point"),
        (lambda: np.ma.array([1]), "type MaskedArray"),
        (lambda: np.array([(1,)], [("a", "O")]), "field of type"),
        (looped, "contains itself"),
        (doubled_tuple, "tuple of over"),
    ],
)
def test_an_unstorable_payload_is_named_and_the_old_file_stays(tmp_path, make, reason):
    engine = holding(["a", [1], "a"])
    engine.save(tmp_path / "state")
    engine.push([{"payload": make()}, {"payload": "b"}])
    with pytest.raises(CheckpointError, match=f"(?s)column 'payload' of the row with _seq 3 .*{reason}"):
        engine.save(tmp_path / "state")
    assert len(Engine.load(tmp_path / "state").rows()) == 3
    assert [path.name for path in tmp_path.iterdir()] == ["state"]


@pytest.mark.parametrize("meta", [None, 0, "\ud83d\ude00", {"offset": 2**80, "at": [1.5, None]}, {3: (7, 8)}])
def test_meta_comes_back_as_given(reload, meta):
    assert spelled(reload(Engine(), meta).meta) == spelled(meta)


def test_subclasses_and_numpy_numbers_in_meta_become_plain(reload):
    meta = defaultdict(int, {0: np.int64(7), enum.StrEnum("Colour", "red").red: enum.IntEnum("Size", "one").one})
    assert spelled(reload(Engine(), meta).meta) == spelled({0: 7, "red": 1})


@pytest.mark.parametrize("meta", [object(), {"at": datetime(2026, 1, 1)}, {1, 2}, {(1, 2): 3}, looped()], ids=type)
def test_meta_that_is_not_json_is_refused(reload, meta):
    with pytest.raises(CheckpointError, match="meta is not JSON"):
        reload(Engine(), meta)


@pytest.mark.parametrize(
    "window",
    [
        CountWindow(2**61, 3),
        TimeWindow("t", Decimal("0.3"), 0.1, lateness=np.float32(2), offset=-1, on_late="admit", max_jump=10**20),
        TimeWindow("t", timedelta(hours=1), np.timedelta64(1, "ns"), lateness=pd.Timedelta(5), offset="1m"),
        TimeWindow("t", "1h", "1m", unit="ms"),
    ],
)
def test_settings_come_back(reload, window):
    engine = Engine(window, key=["a", "b"], columns=["t", "b", "a"], max_rows=77)
    engine.subscribe("\ud83d", Match({"a": Not([1, None]), "b": Range(0, float("inf"), "left")}))
    back = reload(engine)
    assert (back.window, back.key, back.columns, back.max_rows) == (window, ("a", "b"), ("t", "b", "a"), 77)
    assert back.queries == engine.queries


def test_an_unstorable_query_is_named(reload):
    engine = Engine()
    engine.subscribe("odd", Match({"a": object()}))
    with pytest.raises(CheckpointError, match="query 'odd'"):
        reload(engine)
