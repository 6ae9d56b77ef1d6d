import io
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from matplotlib.text import Text

from thsub_engine import (
    Count,
    CountWindow,
    Desc,
    Distance,
    Engine,
    GroupBy,
    Match,
    QueryError,
    Range,
    Skyband,
    Skyline,
    Table,
    TimeWindow,
    TopK,
    TopKDominating,
    evaluate,
    plot,
)

HOSTILE = r"_$\nosuch{$"


def front_of(rows, query):
    engine = Engine()
    engine.subscribe("q", query)
    engine.push(rows)
    return plot.front(engine.rows(), engine.result("q"), query)


def texts(figure):
    """Draws the figure, which raises if any text is taken for a formula."""
    figure.savefig(io.BytesIO(), format="svg")
    return [text.get_text() for text in figure.findobj(Text)]


def lines(figure):
    return [line.get_xydata().tolist() for line in figure.axes[0].lines]


def test_a_front_shows_the_rows_that_meet_where_and_joins_the_answer():
    rows = [{"x": x, "y": y} for x, y in [(3, 9), (1, 2), (4, 4), (0, 99), (2, None), (np.inf, 1)]]
    figure = front_of(rows, Skyline(min="x", max="y", where={"x": Range(low=1)}))
    assert lines(figure) == [[[3, 9], [1, 2], [4, 4]], [[1, 2], [3, 9]], [[3, 9], [1, 2]]]
    assert {"Skyline: 2 of 5 rows (2 not drawn: missing or infinite)", "y (higher is better)"} <= set(texts(figure))


def test_each_layer_is_a_staircase():
    figure = plot.layers({"x": [3, 1, 4, 2, 5, None], HOSTILE: [9, 2, 4, 1, 0, 7]}, [HOSTILE], count=2)
    assert lines(figure)[1:3] == [[[1, 2], [3, 9]], [[2, 1], [4, 4]]]
    title = "Layers: 2 of 3, in 6 rows (1 not drawn: missing or infinite)"
    assert {title, "layer", f"{HOSTILE} (higher is better)"} <= set(texts(figure))


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("rows", [0, 3])
def test_layers_of_an_array(rows, width):
    figure = plot.layers(np.arange(rows * width).reshape(rows, width))
    assert f"Layers: {rows} of {rows}, in {rows} rows" in texts(figure)


def test_layers_write_a_duration_as_one():
    took = [timedelta(seconds=1), timedelta(seconds=2)]
    assert {"1 s", "2 s"} <= set(texts(plot.layers({"took": took, "x": [0, 1], "y": [0, 1]})))


def test_layers_need_a_count_of_one_or_more():
    with pytest.raises(QueryError, match="layers: count"):
        plot.layers([[1, 2]], count=0)


def test_parallel_coordinates_put_the_better_end_on_top():
    rows = [{"a": 1, "b": 10, "c": 5}, {"a": 3, "b": 0, "c": 5}]
    every, chosen = front_of(rows, TopK(1, {"a": -1, "b": 1, "c": 1})).axes[0].collections
    assert [line[:, 1].tolist() for line in every.get_segments()] == [[1, 1, 0.5], [0, 0, 0.5]]
    assert len(chosen.get_segments()) == 1


@pytest.mark.parametrize("others", [[], ["y"], ["y", "z"]])
def test_names_and_groups_stay_text(others):
    rows = [{HOSTILE: i, "y": -i, "z": 1e308 * (i == 3), "$g^$": [HOSTILE, None][i % 2]} for i in range(4)]
    shown = texts(front_of(rows, Skyband(2, min=[HOSTILE, *others], per="$g^$")))
    assert {HOSTILE, "None", "$g^$"} <= set(shown)


@pytest.mark.parametrize("columns", ["x", "xy", "xyz"])
def test_no_rows_make_an_empty_picture(columns):
    assert "Skyline: 0 of 0 rows" in texts(front_of([], Skyline(min=list(columns), per="g", where={"g": 1})))


def test_a_ranked_time_is_written_as_a_time():
    rows = [{"at": datetime(2026, 3, day, tzinfo=UTC), "took": timedelta(seconds=day), "x": 0} for day in (1, 2)]
    assert {"2026-03-02\n00:00:00 UTC", "1 s"} <= set(texts(front_of(rows, Skyline(min=["took", "x"], max="at"))))
    assert any(text.startswith("2026-03-01") for text in texts(front_of(rows, Skyline(min="took", max="at"))))


def test_a_query_that_ranks_nothing_has_no_front():
    with pytest.raises(QueryError, match="no front"):
        front_of([{"x": 1}], Match())


@pytest.mark.parametrize(
    "query",
    [
        TopK(3, max="x"),
        TopK(3, max="tied"),
        TopK(3, order_by=[Desc("tied"), "name"]),
        TopK(3, order_by=Distance({"x": 0.5})),
        TopK(3, max="n", over=GroupBy("id", n=Count()), span=6),
        TopKDominating(3, max="n", over=GroupBy("id", n=Count())),
    ],
)
def test_the_bars_of_a_ranking_are_the_engines_ranks(query):
    engine = Engine(CountWindow(12, 3), key=None if query.over else "id")
    deltas, expected = list(engine.subscribe("best", query)), {}
    dice = np.random.default_rng(3)
    for end in range(3, 90, 3):
        ids, tied, names = dice.integers(6, size=3), 2**62 + dice.integers(2, size=3), dice.choice(list("ab"), 3)
        deltas += engine.push({"id": ids, "x": dice.random(3), "tied": tied, "name": names})
        expected[end] = engine.result("best").tolist("id")
    bars = plot.ranking(deltas).axes[0].collections[0]
    drawn = list(zip(bars.get_segments(), map(tuple, bars.get_colors()), strict=True))
    colour_of = {}
    for end in range(3, deltas[-1].end + 1, 3):
        colours = {bar[0, 1]: colour for bar, colour in drawn if bar[0, 0] <= end < bar[1, 0]}
        assert len(colours) == len(expected[end])
        for rank, key in enumerate(expected[end], 1):
            assert colour_of.setdefault(key, colours[rank]) == colours[rank]
    assert len(set(colour_of.values())) == len(colour_of) == 6


def test_a_ranking_has_a_panel_for_each_group_and_keeps_text():
    engine = Engine(TimeWindow("at", "2h", "1h"))
    engine.subscribe(HOSTILE, TopK(30, max="x", per="city"))
    start = datetime(2026, 3, 4, tzinfo=UTC)
    rows = [{"at": start + timedelta(minutes=i), "x": i, "city": "AB"[i % 2], "name": HOSTILE} for i in range(200)]
    shown = texts(plot.ranking(engine.push(rows), "name", per="city"))
    assert {f"{HOSTILE}: A (first 20 ranks)", f"{HOSTILE}: B (first 20 ranks)", HOSTILE, "02:00"} <= set(shown)


def test_a_ranking_without_a_window_counts_changes():
    engine = Engine()
    engine.subscribe("best", TopK(1, max="x"))
    assert "change" in texts(plot.ranking([delta for x in (1, 2) for delta in engine.push_one({"x": x})]))
    assert "no changes" in texts(plot.ranking([]))


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        (Skyline(min="x"), {}, "does not rank"),
        (TopK(1, max="x"), {"label": "nme"}, "did you mean 'name'"),
        (TopK(1, max="x", per="x"), {"per": "x"}, "12 queries or groups"),
    ],
)
def test_what_cannot_be_ranked_is_explained(query, options, message):
    engine = Engine()
    engine.subscribe("q", query)
    with pytest.raises(QueryError, match=message):
        plot.ranking(engine.push([{"x": x, "name": "n"} for x in range(20)]), **options)


def test_pyplot_is_not_imported():
    script = "import sys; from thsub_engine import plot; plot.ranking([]); print('matplotlib.pyplot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_paths_are_drawn_as_columns_are():
    rows = [
        {"offer": {"price": price, "name": name}, "x": -price} for price, name in zip((3, 1, 2), "abc", strict=True)
    ]
    query, engine = Skyline(min=["offer.price", "x"], where={"offer.price": Range(high=2)}), Engine()
    (axes,) = plot.front(Table.from_rows(rows), evaluate(query, rows), query).axes
    assert axes.get_title("left") == "Skyline: 2 of 2 rows"
    engine.subscribe("q", TopK(2, order_by="offer.price"))
    (axes,) = plot.ranking(engine.push(rows), "offer.name").axes
    assert [text.get_text() for text in axes.texts] == ["b", "c"]
