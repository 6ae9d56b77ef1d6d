"""`version=`, `deleted=`, `expires=` and `forget`."""

import asyncio
import gc
import math
import weakref
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.support.failures import interrupt_push
from tests.support.feeds import play
from thsub_engine import CountWindow, Engine, InputError, Match, QueryError, TopK
from thsub_engine.aio import AsyncEngine

NOON = datetime(2026, 3, 4, 12)


def feed(**options):
    return Engine(key="id", version="v", deleted="gone", **options)


def reloaded(engine, folder):
    engine.save(folder / "state")
    return Engine.load(folder / "state")


@pytest.mark.parametrize("seed", range(40))
def test_random_calls_agree_with_the_model(seed):
    play(seed)


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pl.DataFrame])
def test_a_shuffled_feed_with_repeats_ends_in_the_same_rows(form, any_blocks):
    rng, size = np.random.default_rng(1), 3000
    events = {"id": rng.integers(0, 400, size), "v": np.arange(size), "gone": rng.random(size) < 0.2}
    events |= {"x": rng.random(size), "ends": rng.integers(0, 100, size)}
    ordered, shuffled = feed(expires="ends"), feed(expires="ends")
    ordered.push(events)
    ordered.advance(30)
    order = rng.permutation(np.r_[np.arange(size), rng.integers(0, size, size)])
    for number, part in enumerate(np.split(order, 30), 1):
        shuffled.push(form({name: column[part] for name, column in events.items()}))
        shuffled.advance(number)
    last = dict(zip(events["id"].tolist(), range(size), strict=True))
    expected = {key: at for key, at in last.items() if not events["gone"][at] and events["ends"][at] > 30}
    assert [{row["id"]: row["v"] for row in engine.rows()} for engine in (ordered, shuffled)] == [expected] * 2


@pytest.mark.parametrize(
    "rising",
    [
        [
            -math.inf,
            -(2**70) - 1,
            -(2**70),
            -1,
            -0.5,
            0,
            Decimal("0.1"),
            2**53,
            2**53 + 1,
            2**63 - 1,
            2.0**63,
            2**63 + 1,
        ],
        [date(1960, 1, 1), NOON, np.datetime64(NOON, "ns") + np.timedelta64(1, "ns"), "2026-03-04T12:00:01"],
        ["2026-03-04T12:30:00+01:00", NOON.replace(tzinfo=UTC)],
    ],
)
def test_versions_compare_exactly_and_survive_a_checkpoint(rising, tmp_path):
    engine = feed()
    for count, version in enumerate(rising):
        engine.push_one({"id": 1, "v": version, "gone": True})
        assert engine.stats().stale == count * (count + 1) // 2
        engine = reloaded(engine, tmp_path)
        engine.push([{"id": 1, "v": old} for old in rising[: count + 1]])
        assert engine.get(1) is None


def test_deleted_keys_of_every_kind_survive_a_checkpoint(tmp_path):
    keys = ["a", 2**70, 2.5, (1, "b"), b"x", date(1, 1, 1), NOON.replace(tzinfo=UTC), timedelta(1), Decimal("0.1")]
    keys.append(np.datetime64(NOON, "ns") + np.timedelta64(1, "ns"))
    engine = Engine(key=["id", "part"], version="v", deleted="gone")
    engine.push([{"id": key, "part": 1, "v": 5, "gone": True} for key in keys])
    engine = reloaded(engine, tmp_path)
    engine.push([{"id": key, "part": part, "v": 5} for key in keys for part in (1, 2)])
    assert engine.rows().tolist("part") == [2] * len(keys)


def test_forget_frees_the_key():
    class Key(str):
        pass

    engine, key = feed(), Key("a")
    engine.push([{"id": key, "v": 5, "gone": True}])
    alive = weakref.ref(key)
    del key
    engine.forget(5)
    assert alive() is not None
    engine.forget(6)
    gc.collect()
    assert alive() is None


def test_a_deleting_row_leaves_no_trace_in_the_columns():
    engine = feed(expires="ends")
    engine.push_one({"id": 0, "v": 1, "gone": True, "price": "n/a", "ends": NOON})
    engine.subscribe("cheap", TopK(1, min="price"))
    engine.push({"id": [1, 2], "v": [1, 1], "gone": [False, True], "price": [3, None], "ends": [5, "n/a"]})
    assert engine.rows()["price"].dtype == np.int64


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ({"v": None}, "needs its version"),
        ({"v": "0/16B3748"}, "not a number or a date-time"),
        ({"v": NOON}, "each earlier one was a number"),
        ({"v": Decimal("1532377312562986715.0000000001")}, "too many digits"),
        ({"gone": "true"}, "give True or False"),
        ({"gone": 2}, "give True or False"),
        ({"ends": timedelta(1)}, "not a number or a date-time"),
        ({"price": "free"}, "ranks by"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(flaw, message):
    engine = feed(expires="ends")
    engine.subscribe("cheap", TopK(1, min="price"))
    rows = [{"id": 1, "v": 9, "gone": True}, {"id": 2, "v": 1, "price": 1}, {"id": 3, "v": 1} | flaw]
    with pytest.raises(InputError, match=f"row 2, column '{next(iter(flaw))}'.*{message}") as caught:
        engine.push(rows)
    assert caught.value.row == 2
    assert engine.push_one({"id": 1, "v": NOON, "price": 2})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"version": "v"}, "needs key="),
        ({"deleted": "gone"}, "needs key="),
        ({"window": CountWindow(2, 1), "expires": "ends"}, "without a window"),
        ({"key": "id", "version": ["a", "b"]}, "one column"),
        ({"key": "id", "version": "id"}, "in the key"),
        ({"key": "id", "version": "_seq"}, "the output uses"),
        ({"key": "id", "version": "v", "deleted": "v"}, "give another"),
        ({"columns": ["id", "ends"], "expires": "end"}, "did you mean 'ends'"),
        ({"on_error": "ignore"}, "'raise' or 'skip'"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(QueryError, match=message):
        Engine(**settings)


def test_calls_that_cannot_work_are_refused():
    engine = feed(expires="ends")
    engine.push_one({"id": 1, "v": 1, "ends": NOON})
    for call, message in [
        (lambda: Engine(key="id").forget(1), "version="),
        (lambda: feed().advance(1), "expires="),
        (lambda: engine.forget(NOON), "each earlier one was a number"),
        (lambda: engine.advance(None), "not a number or a date-time"),
        (lambda: engine.advance(NOON.replace(tzinfo=UTC)), "with a zone"),
        (lambda: engine.update_one({"id": 1, "v": 1}, add="v"), "version="),
        (lambda: engine.update_one({"id": 1, "x": 1}), "needs its version"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert engine.stats().held == 1


def test_an_update_can_put_an_expiry_off():
    engine = Engine(key="id", expires="ends")
    engine.push_one({"id": 1, "ends": NOON})
    engine.update_one({"id": 1, "ends": timedelta(hours=1)}, add="ends")
    engine.advance(NOON + timedelta(minutes=59))
    assert engine.get(1)
    engine.advance("2026-03-04T13:00:00")
    assert engine.get(1) is None


def test_an_interrupted_push_can_be_sent_again():
    size = 200_000
    rows = {"id": np.arange(size) % 500, "v": np.arange(size), "gone": np.arange(size) % 7 == 0}
    broken, unbroken = feed(), feed()
    interrupt_push(broken, rows)
    for engine in broken, unbroken:
        engine.push(rows)
    broken._check()
    assert sorted(broken.rows().tolist("v")) == sorted(unbroken.rows().tolist("v"))


async def first_reasons(ends, **ticker):
    engine = Engine(expires="ends")
    engine.subscribe("all", Match({}))
    async with AsyncEngine(engine) as live, asyncio.timeout(20), asyncio.TaskGroup() as tasks:
        ticking = tasks.create_task(live.run_ticker(0.005, **ticker))
        await asyncio.sleep(0.02)
        watch = live.watch("all")
        await live.push_one({"ends": ends()})
        async for delta in watch:
            if delta.reasons:
                ticking.cancel()
                return delta.reasons
    raise AssertionError("the watch ended before a row left")


def test_the_ticker_expires_rows():
    assert asyncio.run(first_reasons(lambda: datetime.now(UTC) + timedelta(seconds=0.3))) == ["expired"]
    times = iter(range(10**6))
    assert asyncio.run(first_reasons(lambda: next(times) + 20, clock=times.__next__)) == ["expired"]


@pytest.mark.parametrize("ends", [5, NOON])
def test_the_ticker_does_not_guess_a_unit_or_a_zone(ends):
    with pytest.raises(ExceptionGroup) as caught:
        asyncio.run(first_reasons(lambda: ends))
    assert caught.group_contains(QueryError, match="clock=")


@pytest.mark.parametrize("stray", [{"_seq": 70}, {}])
def test_a_pushed_field_named_seq_does_not_hide_the_bad_row(stray):
    rows = [{"id": 1, "v": 1} | stray, {"id": None, "v": 1, "_seq": 90}]
    with pytest.raises(InputError, match=r"^row 1, column 'id'") as caught:
        Engine(key="id", version="v").push(rows)
    assert caught.value.row == 1
    engine = Engine(key="id", version="v", on_error="skip")
    assert len(engine.push([*rows, {"id": 3, "v": 1}]).rejected) == 1 + len(stray)
    assert engine.get(3)


@pytest.mark.parametrize("setting", ["deleted", "expires"])
def test_a_setting_that_is_a_path_is_refused_and_a_column_with_a_dot_is_not(setting):
    engine = Engine(key="id", **{setting: "meta.end"})
    engine.push([{"id": 1, "meta.end": None}])
    with pytest.raises(InputError, match="is a path"):
        engine.push([{"id": 1, "meta": {"end": 1}}])
    assert engine.rows().columns == ("id", "meta.end", "_seq")
