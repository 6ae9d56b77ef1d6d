"""The stages of the Spark job, joined by hand so that many partitionings can be tried without Spark."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.distributed.awkward import CLOSE_VALUES
from tests.support import model
from thsub_engine import Desc, InputError, Match, Range, Skyband, TimeWindow, TopK, TopKDominating, skyband
from thsub_engine.distributed.spark import tasks
from thsub_engine.distributed.spark.tasks import PartitionTask, checked_times

SCHEMA = pa.schema(
    {"x": pa.float64(), "y": pa.int64(), "g": pa.string(), "id": pa.int64(), "tags": pa.list_(pa.int8())}
)
rows = st.fixed_dictionaries(
    {
        "x": st.sampled_from([0.0, 1.0, 1.0, 2.5, math.inf, -math.inf, math.nan, None]),
        "y": st.sampled_from([0, 1, 2, None]),
        "g": st.sampled_from(["p", "q", None]),
        "tags": st.sampled_from([None, [], [1]]),
    }
)
where = st.sampled_from([{}, {"y": Range(low=1)}, {"g": "p"}])
scope = {"k": st.integers(1, 4), "where": where, "per": st.sampled_from([(), "g", ("g", "x")])}
queries = st.one_of(
    st.builds(Skyband, min=st.just("x"), max=st.just("y"), **scope),
    st.builds(TopKDominating, min=st.just("x"), max=st.just("y"), **scope),
    st.builds(TopK, weights=st.sampled_from([{"y": 1}, {"x": -1, "y": 2}]), **scope),
    st.builds(TopK, weights=st.sampled_from([None, {"y": 1}]), order_by=st.sampled_from(["x", Desc("g")]), **scope),
    st.builds(Match, where),
)


def filtered_band(task, partitions):
    pruned = [list(task.prune(partition)) for partition in partitions]
    if sharing := task.for_filter():
        shared = [strong for own in pruned for strong in sharing.prune(batch.select(sharing.names) for batch in own)]
        strong = task.filter_of(pa.Table.from_batches(shared, SCHEMA.empty_table().select(sharing.names).schema))
        pruned = [task.apply_filter(strong, own) for own in pruned]
    return list(task.finish(batch for own in pruned for batch in own))


def run(task, partitions):
    if isinstance(task.query, TopKDominating):
        if not (band := filtered_band(task.for_candidates(), partitions)):
            return []
        candidates, counts = pa.Table.from_batches(band), np.zeros(sum(map(len, band)), np.int64)
        for partition in partitions:
            for found in task.count(candidates, partition):
                counts[found["candidate"].to_numpy()] += found["dominated"].to_numpy()
        return task.rank(candidates, counts).to_batches()
    pruned = [batch for partition in partitions for batch in task.prune(partition)]
    return pruned if isinstance(task.query, Match) else list(task.finish(pruned))


@settings(max_examples=250)
@given(queries, st.lists(rows, max_size=30), st.randoms(), st.integers(1, 4), st.sampled_from([1, 200, 10**6]))
def test_any_partitioning_gives_the_models_answer(query, table, random, parts, chunk_bytes):
    table = [row | {"id": number, "_seq": number} for number, row in enumerate(table)]
    expected = [(row["id"], score) for row, score in model.answer(query, table)]
    random.shuffle(table)
    partitions = [pa.Table.from_pylist(table[part::parts], SCHEMA).to_batches(3) for part in range(parts)]
    task = PartitionTask(query, tuple(SCHEMA.names), ("id",))
    in_order = list if query.is_ranked and not query.per else sorted
    with mock.patch.object(tasks, "CHUNK_BYTES", chunk_bytes):
        routes = [run(task, partitions), task.finish(batch for partition in partitions for batch in partition)]
        for batches in routes:
            found = [(row["id"], row.get("_score")) for batch in batches for row in batch.to_pylist()]
            assert in_order(found) == in_order(expected)


@pytest.mark.parametrize("kind", CLOSE_VALUES)
def test_a_score_of_one_column_orders_by_its_exact_value(kind):
    ids = np.random.default_rng(0).permutation(40)
    partitions = [[batch] for batch in pa.table({"id": ids, "v": CLOSE_VALUES[kind]}).to_batches(15)]
    found = pa.Table.from_batches(run(PartitionTask(TopK(3, max="v"), ("id", "v")), partitions))
    assert found["id"].to_pylist() == list(ids[:-4:-1])


@pytest.mark.parametrize("query", [TopK(3, max="x"), TopKDominating(3, max="x")], ids=repr)
@pytest.mark.parametrize(
    "rising",
    [
        [False, True],
        [-math.inf, math.inf],
        [2**62, 2**62 + 1],
        [Decimal("9.5"), Decimal("10")],
        ["Z", "a"],
        [b"\x7f", b"\x80"],
        [date(1, 1, 1), date(9999, 12, 31)],
        [datetime(9999, 12, 31), datetime(9999, 12, 31, microsecond=1)],
        [datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)],
        [timedelta(-1), timedelta(10**6)],
        [[1], [2]],
        [{"a": 1}, {"a": 2}],
    ],
    ids=repr,
)
def test_ties_go_by_a_column_of_any_type_with_missing_values_last(query, rising):
    table = pa.table({"x": [1.0] * 4, "tie": [None, *rising[::-1], None], "id": [3, 1, 0, 2]})
    found = run(PartitionTask(query, ("x", "tie", "id")), [table.to_batches()])
    assert pa.Table.from_batches(found)["id"].to_pylist() == [0, 1, 2]


def test_the_filter_leaves_little_more_than_the_skyband():
    points = np.random.default_rng(0).random((16, 2, 2000))
    task = PartitionTask(Skyband(10, min=["x", "y"]), ("x", "y"))
    pruned = [batch for x, y in points for batch in task.prune([pa.record_batch({"x": x, "y": y})])]
    shared = [strong for batch in pruned for strong in task.for_filter().prune([batch])]
    survivors = list(task.apply_filter(task.filter_of(pa.Table.from_batches(shared)), pruned))
    before, after, band = (sum(map(len, rows)) for rows in (pruned, survivors, task.finish(survivors)))
    assert band == skyband(np.hstack(points).T, 10).sum() <= after < 1.2 * band < before / 5


@pytest.mark.parametrize("zone", ["GMT+08:00", "PST", "Z", "+08:00"])
def test_tasks_read_instants_as_utc_whatever_their_label(zone):
    """UTC is also the label that the engine reads without making an object of each value."""

    def rows(zone):
        instant = pa.timestamp("us", zone)
        nested = pa.list_(pa.struct({"at": instant})), pa.map_(pa.string(), instant)
        columns = [1, 1, 0], [[{"at": 2}], [{"at": 1}], []], [[("a", 1)]] * 3
        return pa.table(list(map(pa.array, columns, (instant, *nested))), ["t", "stops", "named"])

    task = PartitionTask(TopK(1, max="t"), ("t", "stops", "named"))
    assert pa.Table.from_batches(task.prune(rows(zone).to_batches())) == rows("UTC")[1:2]


def test_an_implausible_time_fails_the_task_before_it_can_move_the_watermark():
    batches = [pa.record_batch({"t": pa.array(np.array(["2026", "2206"], "M8[us]"), pa.timestamp("us", "UTC"))})]
    with pytest.raises(InputError, match=r"2206-01-01.*max_jump=None"):
        list(checked_times(batches, TimeWindow("t", "1h", "1h")))
    assert list(checked_times(batches, TimeWindow("t", "1h", "1h", max_jump=None))) == batches


def test_a_time_that_the_first_watermark_would_drop_fails_the_task():
    batches = [pa.record_batch({"t": pa.array(np.array(["2026", "1969"], "M8[us]"), pa.timestamp("us", "UTC"))})]
    with pytest.raises(InputError, match=r"1969-01-01.*before 1970"):
        list(checked_times(batches, TimeWindow("t", "1h", "1h")))
