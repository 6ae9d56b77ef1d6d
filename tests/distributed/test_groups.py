"""Queries over groups: a cluster gives an engine's bits, from the partial rows of the groups that change."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

from tests.distributed.harness import unreliable
from tests.support.model import described
from thsub_engine import (
    Calendar,
    Count,
    CountDistinct,
    Engine,
    GeoDistance,
    GroupBy,
    InputError,
    Leaderboard,
    Match,
    Max,
    Mean,
    Min,
    QueryError,
    QueryWarning,
    Sum,
    TimeWindow,
    TopK,
)
from thsub_engine.distributed import Cluster

EVERYTHING = GroupBy("g", n=Count(), total=Sum("x"), mean=Mean("x"), low=Min("x"), kinds=CountDistinct("x"))
TOTALS = Match(over=GroupBy("g", n=Count(), total=Sum("x")))


def spelled(table):
    """The text tells 1 from 1.0, and any two floats apart."""
    return repr(list(table))


@pytest.mark.parametrize(
    "values",
    [
        [1e100, 1.0, -1e100, 1e-100, 0.1, 5e-324, 1.7e308, -1.7e308],
        [2**62, 2**62 + 1, -3, 10**40, 2**53 + 1],
        [2**53 + 1, 0.5, Decimal("0.1"), np.float32(0.1), None],
        [np.inf, -np.inf, 1.5, np.nan],
    ],
    ids=["floats", "integers", "mixed", "infinities"],
)
def test_sums_have_an_engines_bits_however_the_rows_are_divided(values):
    rng, engine, cluster = np.random.default_rng(0), Engine(key="id"), Cluster(4, key="id")
    for target in engine, cluster:
        target.subscribe("q", Match(over=EVERYTHING))
    for _ in range(30):
        rows = [
            {"id": id, "g": id % 3, "x": values[rng.integers(len(values))]} for id in rng.integers(0, 15, 4).tolist()
        ]
        delete = rng.integers(0, 15, 2).tolist()
        found, expected = (target.push(rows, delete=delete) for target in (cluster, engine))
        assert [spelled([*d.removed, *d.added]) for d in found] == [spelled([*d.removed, *d.added]) for d in expected]
        assert spelled(cluster.result("q")) == spelled(engine.result("q"))


def test_only_changed_groups_travel_and_equal_group_bys_travel_once():
    cluster = Cluster(4, key="id")
    over = GroupBy("g", total=Sum("x"), mean=Mean("x"))
    cluster.subscribe_many({"most": TopK(3, max="total", over=over), "least": TopK(3, min="mean", over=over)})
    cluster.push({"id": np.arange(20_000), "g": np.arange(20_000) % 100, "x": np.ones(20_000)})
    assert cluster.traffic().items["group"] == 400
    (delta,) = cluster.update_one({"id": 77, "x": 5}, add="x")
    assert (delta.entered.tolist("g"), delta.left.tolist("g")) == ([77], [2])
    cluster.subscribe("most", TopK(5, max="total", over=over))
    assert cluster.traffic().items["group"] == 401
    cluster.unsubscribe("most")
    cluster.unsubscribe("least")
    cluster.update_one({"id": 77, "x": 5}, add="x")
    assert cluster.traffic().items["group"] == 401
    assert "object" not in cluster.traffic().items


def test_groups_follow_nodes_that_join_and_leave():
    cluster = Cluster(2)
    cluster.subscribe("q", TOTALS)
    for node, group in (0, "a"), (1, "a"), (1, None), (cluster.join(), "a"):
        cluster.push([{"g": group, "x": 10**node}], node=node)
    assert list(cluster.result("q")) == [{"g": "a", "n": 3, "total": 111}, {"g": None, "n": 1, "total": 10}]
    (delta,) = cluster.leave(1)
    assert (list(delta.added), delta.left.tolist("g")) == ([{"g": "a", "n": 2, "total": 101}], [None])


@pytest.mark.parametrize("window", [None, TimeWindow("t", 3, 1)])
def test_a_key_that_two_nodes_are_fed_counts_once_even_if_a_node_dies(window):
    def batch(node, tick):
        return [{"id": (node + tick + i) % 5, "t": tick + node / 4, "g": i, "x": 0.1 * tick + node} for i in range(3)]

    engine = Engine(window, key="id")
    engine.subscribe("q", TOTALS)
    expected = [described(engine.push(batch(0, tick) + batch(1, tick))) for tick in range(6)]
    for lives in 1000, 2, 7, 12:
        cluster = Cluster(2, window, key="id")
        driver = unreliable(cluster)
        cluster.subscribe("q", TOTALS)
        driver.kill_after(1, lives)
        rounds = cluster.feed(lambda node, start: (batch(node, tick) for tick in range(start, 6)))
        assert list(map(described, rounds)) == [*expected, []]
        assert driver.started == [1] * (lives < 1000)


def test_a_leaderboard_of_groups_gives_ranks_and_pages():
    rows = {"team": [i % 7 for i in range(40)], "points": [i % 4 for i in range(40)]}
    engine, cluster = Engine(), Cluster(3)
    for target in engine, cluster:
        target.subscribe("board", Leaderboard(2, max="total", over=GroupBy("team", total=Sum("points")), ties="share"))
        target.subscribe("rows", Match())
        target.push(rows)
    assert [cluster.rank("board", team) for team in range(8)] == [engine.rank("board", team) for team in range(8)]
    assert cluster.page("board", 1, 6) == engine.page("board", 1, 6)
    assert cluster.around("board", 3, 1) == engine.around("board", 3, 1)
    with pytest.raises(QueryError, match="needs a Leaderboard with over="):
        cluster.rank("rows", 1)


def test_a_distinct_count_takes_a_set_whole_and_columns_may_have_any_name():
    names = ["partial 0", "partial row", "is gone"]
    rows = [dict(zip(names, [1, frozenset([i % 3, 9]), i], strict=True)) for i in range(9)]
    cluster = Cluster(3)
    cluster.subscribe("q", Match(over=GroupBy(names[0], sets=CountDistinct(names[1]), most=Max(names[2]))))
    assert list(cluster.push(rows)[0].added) == [{"partial 0": 1, "sets": 3, "most": 8}]


@pytest.mark.parametrize(
    ("over", "bad", "words"),
    [
        (GroupBy("g", total=Sum("x")), {"x": "n/a"}, "not a number"),
        (GroupBy("g", least=Min("x")), {"x": "n/a"}, "not a number or a time"),
        (GroupBy("g"), {"g": {}}, "cannot name a group"),
        (GroupBy("g", where={GeoDistance(0, 0, "x", "g"): None}), {"x": 91}, "latitude"),
    ],
)
def test_a_row_that_a_group_by_cannot_take_is_refused_before_or_after_subscribing(over, bad, words):
    rows = [{"g": 1, "x": 1}, {"g": 1, "x": 1} | bad]
    early, late = Cluster(2), Cluster(2)
    early.subscribe("q", Match(over=over))
    with pytest.raises(InputError, match=f"row 1.*{words}"):
        early.push(rows)
    late.push(rows)
    with pytest.raises(InputError, match=f"at node 1.*{words}"):
        late.subscribe("q", Match(over=over))
    assert (len(late.queries), len(early.result("q"))) == (0, 0)


def test_a_sum_of_text_is_at_fault_alone():
    cluster = Cluster(2)
    cluster.subscribe_many({"bad": TOTALS, "good": Match(over=GroupBy("g", n=Count("x")))})
    with pytest.warns(QueryWarning, match="'bad'.*began with text"):
        cluster.push([{"g": 1, "x": "a"}, {"g": 1, "x": 2}])
    assert cluster.result("good").tolist("n") == [2]
    with pytest.raises(QueryError, match="began with text"):
        cluster.result("bad")


@pytest.mark.parametrize("zone", [UTC, None])
def test_a_day_so_far_ends_at_midnight_on_nodes_that_get_no_row(zone):
    window, day = TimeWindow("t", "26h", "1h", max_jump=None), Calendar("day", tz="America/New_York")
    start = datetime(2026, 3, 7, tzinfo=zone)
    engine, cluster = Engine(window), Cluster(3, window)
    for hours in 1, 2, 3, 9, 27, 28, 40, 100:
        row = {"t": start + timedelta(hours=hours), "g": hours % 2, "x": hours}
        queries = {f"groups {hours}": Match(over=EVERYTHING, span=day), "rows": TopK(2, min="x", span=day)}
        found, expected = ([*target.push([row]), *target.subscribe_many(queries)] for target in (cluster, engine))
        assert found == expected


def test_a_span_that_does_not_suit_the_window_or_a_row_is_refused():
    cluster = Cluster(2, TimeWindow("t", "26h", "1h", max_jump=None))
    for target, span, words in (cluster, "27h", "cannot cover"), (Cluster(2), "1h", "needs a Cluster with a Time"):
        with pytest.raises(QueryError, match=f"query 'q'.*{words}"):
            target.subscribe("q", Match(span=span))
    cluster.subscribe("q", Match(span=Calendar("day", tz="Asia/Singapore")))
    with pytest.raises(InputError, match=r"row 1.*starts at a window's end"):  # the zone's offset was 7:30 then
        cluster.push([{"t": datetime(1982, 1, 2, tzinfo=UTC)}, {"t": datetime(1981, 12, 30, tzinfo=UTC)}])
    assert not cluster.finish()
