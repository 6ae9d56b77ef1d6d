"""`stats` and `explain`."""

import asyncio
import ctypes
import gc
import sys

import numpy as np
import pytest

from thsub_engine import (
    All,
    BoundedSum,
    Count,
    CountDistinct,
    CountWindow,
    Distance,
    Engine,
    GroupBy,
    Leaderboard,
    Match,
    Max,
    Not,
    QueryError,
    Range,
    Skyline,
    Sum,
    TopK,
    TopKDominating,
)
from thsub_engine._core.operators.base import Operator
from thsub_engine.aio import AsyncEngine
from thsub_engine.planning.inspection import OPERATOR_NAMES

NEAR = Distance({"x": 0.5, "y": 0.5})
KINDS = {
    "top-k": TopK(500, {"x": 1, "y": 1}, per="city"),
    "leaderboard": Leaderboard(3, max="x"),
    "skyband": Skyline(min=["x", "y"], per="city"),
    "top-k dominating": TopKDominating(3, min=["x", "y"]),
    "sum": BoundedSum(dict.fromkeys(range(5000), 1), of="x", within=0),
    "group by": TopK(1, max="s", over=GroupBy("id", s=Sum("x"), m=Max("y"), d=CountDistinct("city"))),
    "nearby rows": TopK(3, {"x": 1, NEAR: -1}),
}


def rows(size):
    rng = np.random.default_rng(1)
    return {"id": np.arange(size), "city": np.arange(size) % 10, "x": rng.random(size), "y": rng.random(size)}


def explained(engine, name):
    return dict(line.split(": ", 1) for line in engine.explain(name).splitlines())


def test_stats_count_queries_and_the_operators_that_they_share():
    engine = Engine()
    engine.subscribe_many({str(i): TopK(2, {"x": 1, "y": i + 1}) for i in range(5)})
    engine.subscribe_many({"front": Skyline(min=["x", "y"]), "all": Match({})})
    assert (engine.stats().queries, engine.stats().operators) == (7, 2)
    assert explained(engine, "0")["operator"] == "top-k, shared by 5 queries"
    engine.unsubscribe("front")
    assert (engine.stats().queries, engine.stats().operators) == (6, 1)


def test_explain_tells_indexed_conditions_from_tested_ones():
    engine = Engine()
    engine.push(rows(1000))
    engine.subscribe_many({str(i): Match({"city": i}) for i in range(10)})
    assert [explained(engine, "0")[label] for label in ("indexed", "tested")] == ["nothing", "'city' is 0"]
    assert [explained(engine, "9")[label] for label in ("indexed", "tested", "rows")] == [
        "'city' is 9",
        "nothing",
        "100",
    ]
    where = {"city": 3, "x": Range(high=0.9), "id": Not(7)}
    engine.subscribe_many({f"top {i}": TopK(2, {"x": 1, "y": i + 1}, where=where) for i in range(200)})
    engine.push(rows(1000))
    plan = explained(engine, "top 0")
    assert "'city'" in plan["indexed"]
    assert "'x' is Range(" in plan["indexed"]
    assert (plan["tested"], plan["rows"]) == ("'id' is Not(condition=7)", "200")


def test_explain_covers_lists_paths_and_distances_and_changes_nothing():
    engine = Engine()
    engine.push([{"x": 0.5, "y": 0.5, "tags": ["a", "b"], "offer": {"price": 3}, "id": 1}])
    where = {"tags": All("a", "b"), "offer.price": Range(high=5), NEAR: Range(high=1), "id": Not(2)}
    engine.subscribe_many({f"match {i}": Match(where) for i in range(10)} | {"near": TopK(1, min=NEAR, where=where)})
    before = engine.stats().bytes
    for name in "match 9", "near":
        plan = explained(engine, name)
        assert all(part in plan["indexed"] for part in ("'tags'", "'offer.price'", "Distance("))
        assert (plan["tested"], plan["rows"]) == ("'id' is Not(condition=2)", "1")
    assert engine.stats().bytes == pytest.approx(before, rel=0.05)
    engine._check()


def test_explain_covers_spans_and_groups():
    engine = Engine(CountWindow(100, 10))
    engine.subscribe("busy", Skyline(max="n", over=GroupBy("city", where={"id": Range(low=90)}, n=Count()), span=50))
    engine.push(rows(120))
    plan = explained(engine, "busy")
    assert (plan["span"], plan["  operator"], plan["  rows"], plan["rows"]) == (
        "50",
        "group by, used by 1 query",
        "30",
        "10",
    )


def test_explain_keeps_a_users_text_on_its_line():
    async def ask(name):
        async with AsyncEngine(engine) as live:
            return await live.explain(name)

    engine = Engine()
    engine.subscribe("a\nb\x1b", Match({"c\nd": "e\n"}))
    assert len(asyncio.run(ask("a\nb\x1b")).splitlines()) == 6
    with pytest.raises(QueryError, match="no query"):
        engine.explain("b")


def test_every_operator_has_a_name_and_a_size():
    engine = Engine(key="id")
    engine.subscribe_many(KINDS | {"local": Skyline(min=["x", NEAR, Distance({"y": 0})])})
    engine.push(rows(300))
    assert all(f"operator: {kind}," in engine.explain(kind) for kind in KINDS)
    assert {explained(engine, kind)["rows"] for kind in KINDS if kind != "group by"} == {"300"}
    kinds = [Operator]
    for kind in kinds:
        kinds += [own for own in kind.__subclasses__() if ".cluster." not in own.__module__]  # no `explain` there
        assert kind.__subclasses__() or (kind.__name__ in OPERATOR_NAMES and kind.__sizeof__ is not Operator.__sizeof__)


class HeapFacts(ctypes.Structure):
    _fields_ = [(name, ctypes.c_size_t) for name in ["arena", "a", "b", "c", "mapped", "d", "e", "used", "f", "g"]]


def heap_bytes():
    """What glibc has handed out."""
    gc.collect()
    if (read := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None or hasattr(ctypes.CDLL(None), "__asan_init"):
        pytest.skip("this needs glibc's own allocator")
    read.restype = HeapFacts
    facts = read()
    return facts.used + facts.mapped


@pytest.mark.parametrize("kind", KINDS)
def test_bytes_agree_with_the_allocator(kind):
    def filled():
        engine = Engine(key="id")
        engine.push(batch)
        engine.subscribe("q", KINDS[kind])
        engine.delete([0])
        return engine

    batch = rows(7000)  # longer arrays would bypass the allocator
    filled()  # for imports, and the threads' scratch
    engine = filled()
    counted, with_engine = engine.stats().bytes, heap_bytes()
    assert int(explained(engine, "q")["bytes"].replace(",", "")) < counted
    del engine
    assert counted == pytest.approx(with_engine - heap_bytes(), rel=0.25)


def test_bytes_include_text_and_kept_versions():
    texts = [f"{i:1000}" for i in range(10_000)]
    engine = Engine(key="id", version="v", deleted="gone")
    engine.push({"id": np.arange(10_000), "v": np.zeros(10_000), "text": texts})
    assert engine.stats().bytes == pytest.approx(sum(map(sys.getsizeof, texts)), rel=0.25)
    before = engine.stats().bytes
    engine.push({"id": -1 - np.arange(50_000), "v": np.zeros(50_000), "gone": np.ones(50_000, bool)})
    assert engine.stats().bytes > before + 50_000 * 64
