"""Queries over Spark data frames, and over each window of a Structured Streaming query.

Every partition is pruned by the compiled kernels, and only what survives is shuffled. Top-k dominating follows Chen
and Wang's FDTop-k. The executors need this package installed.

The public calls are here. `schemas` checks a query against a frame, `frames` lays out the stages, and `tasks` and
`groups` are what runs on each partition. `windows` keeps a stream's rows in Spark's state store, and `restarts` ties
that state to its query.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from thsub_engine._core.errors import QueryError
from thsub_engine._core.util.extras import require
from thsub_engine.queries.kinds import Match, Names, Query, TopKDominating
from thsub_engine.windows import TimeWindow

require("pyspark", "spark")
require("pyarrow", "spark")

from thsub_engine.distributed.spark.frames import QueryFrame  # noqa: E402
from thsub_engine.distributed.spark.windows import SparkWindows  # noqa: E402

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.streaming import DataStreamWriter

__all__ = ["evaluate", "evaluate_windows", "for_each_window"]


def evaluate(query: Query, frame: "DataFrame", *, ties_by: Names = None) -> "DataFrame":
    """The rows of the query's answer, with `_score` and `_rank` if it has scores.

    Of equal scores, the row that is less in the columns `ties_by` ranks first, and then the one that is less in the
    other columns, from left to right. So the answer does not depend on how the frame is partitioned. With `over=`
    the rows are the groups', whose first columns are `by`.

    A `TopKDominating` query runs at once, and caches the frame meanwhile. The others are as lazy as any data frame.
    """
    rows = QueryFrame.checked(query, frame, ties_by)
    if frame.isStreaming and (query.over or not isinstance(query, Match)):
        raise QueryError("a stream has no last row, so it needs a window; use evaluate_windows or for_each_window")
    rows = rows.over_groups()
    with _read_once(rows.frame if query.over else frame) if isinstance(query, TopKDominating) else nullcontext():
        return rows.labelled(rows.answer())


def evaluate_windows(query: Query, frame: "DataFrame", window: TimeWindow, *, ties_by: Names = None) -> "DataFrame":
    """Each window's answer, after the columns `_start` and `_end`. Each group of a window is finished by one task.

    For a stream this is a stream, in append mode, that gives a window's answer when the watermark closes it.
    """
    windows = SparkWindows(window, QueryFrame.checked(query, frame, ties_by))
    closed = windows.closed()
    return windows.labelled(closed, closed.frame if isinstance(query, Match) else closed.merged())


def for_each_window(
    query: Query,
    stream: "DataFrame",
    window: TimeWindow,
    handle: "Callable[[DataFrame, int], object]",
    *,
    ties_by: Names = None,
) -> "DataStreamWriter":
    """A writer, yet to be started, that calls `handle(answers, batch_id)` after each micro-batch that closes windows.

    `answers` is what `evaluate_windows` would give, but is found as `evaluate` finds it: FDTop-k spreads even a
    single window over all executors.
    """
    windows = SparkWindows(window, QueryFrame.checked(query, stream, ties_by))
    if not stream.isStreaming:
        raise QueryError("for_each_window needs a streaming frame; for any other, use evaluate_windows")
    closed = windows.closed()

    def answer(frame: "DataFrame", batch_id: int) -> None:
        with _read_once(frame):
            if frame.count():  # unlike isEmpty, this runs every partition, which each must do to commit its state
                handle(windows.labelled(closed, replace(closed, frame=frame).answer()), batch_id)

    return closed.frame.writeStream.foreachBatch(answer)


@contextmanager
def _read_once(frame: "DataFrame") -> Iterator[None]:
    """Cache a frame that is read twice, since its rows might differ the second time. A cache that it has is kept."""
    if frame.storageLevel.useMemory or frame.storageLevel.useDisk:
        yield
        return
    frame.persist()
    try:
        yield
    finally:
        frame.unpersist()
