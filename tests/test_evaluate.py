"""`evaluate` on small inputs that are easy to get wrong."""

import math

import numpy as np
import pytest

from thsub_engine import Match, Range, Skyband, Skyline, TopK, evaluate


def named(points, names="xy"):
    return [dict(zip(names, point, strict=True)) for point in points]


def seqs(query, rows):
    return evaluate(query, rows)["_seq"].tolist()


def test_copies_count_as_dominators():
    rows = named([(1, 2, 3, 4, 5), (5, 4, 3, 2, 1), (6, 6, 6, 6, 6)] * 40, "abcde")
    sizes = [len(evaluate(Skyband(k, min=list("abcde")), rows)) for k in (1, 80, 81)]
    assert sizes == [80, 80, 120]


def test_each_column_has_its_own_direction():
    rows = named([(9, 5, 9, 5), (3, 2, 3, 2), (3, 5, 3, 5)], "abcd")
    assert seqs(Skyline(max=["a", "c"], min=["b", "d"]), rows) == [0, 1]


def test_infinities_are_ordinary_values():
    rows = named([(-math.inf, 9), (3, 3), (3, math.inf), (math.inf, -math.inf)])
    assert seqs(Skyline(min=["x", "y"]), rows) == [0, 1, 3]
    assert seqs(TopK(4, {"x": 1, "y": 1}), rows) == [2, 1, 0]
    assert evaluate(TopK(4, {"x": 1, "y": 0}), rows).tolist("_score") == [math.inf, 3, 3, -math.inf]


def test_where_applies_before_ranking():
    rows = named([(1, 1, 0), (2, 5, 1), (4, 3, 1)], ["x", "y", "ok"])
    assert seqs(Skyline(min=["x", "y"], where={"ok": 1}), rows) == [1, 2]


def test_missing_values_take_no_part():
    rows = [{"v": value} for value in (math.nan, 6, None, -2)]
    assert evaluate(TopK(2, max="v"), rows).tolist("v") == [6, -2]
    assert evaluate(TopK(2, min="v"), rows).tolist("v") == [-2, 6]


def test_fewer_rows_than_k_give_a_short_answer():
    assert seqs(TopK(4, max="v"), [{"v": 1}, {"v": 2}]) == [1, 0]
    assert seqs(TopK(4, max="v"), []) == []


@pytest.mark.parametrize("kind", ["string", "large_string"])
@pytest.mark.parametrize("chunks", [1, 3])
def test_arrow_text_comes_back_from_any_slice_and_chunks(kind, chunks, any_blocks):
    arrow = pytest.importorskip("pyarrow")
    words = ["", None, "a", "né", "head-1-tail", "head-2-tail", "日本語のテキスト"]
    texts = [words[i % 7] if i < 3000 else f"own-{i}" for i in range(15_003)]
    whole = arrow.array(texts, kind)[3:]
    column = arrow.chunked_array([whole[at : at + 15_000 // chunks] for at in range(0, 15_000, 15_000 // chunks)])
    table = arrow.table({"text": column, "n": np.arange(15_000) % 5})
    assert evaluate(Match({}), table).tolist("text") == texts[3:]
    assert evaluate(Match({"n": Range(2, 2)}), table).tolist("text") == texts[5::5]
    assert evaluate(Match({"n": 9}), table).tolist("text") == []
    assert evaluate(Match({"text": "né"}), table).tolist("_seq") == list(range(0, 2997, 7))
