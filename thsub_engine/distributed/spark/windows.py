"""Time windows over a Structured Streaming query, kept in Spark's own state store and closed by its watermark."""

import math
from dataclasses import replace
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql

from thsub_engine._core.errors import LimitError, QueryError, did_you_mean, short_repr
from thsub_engine.distributed.rows import changed
from thsub_engine.distributed.spark.frames import GroupStages, QueryFrame, alias
from thsub_engine.distributed.spark.groups import GroupTask
from thsub_engine.distributed.spark.restarts import guarded
from thsub_engine.distributed.spark.tasks import Batches, PartitionTask, checked_times, output_columns
from thsub_engine.queries.kinds import Match, Query, TopKDominating
from thsub_engine.windows import TimeWindow

# Spark keeps a copy of a row for each window that covers it.
MOST_OVERLAP = 1000

# A window's rows are stored in this many slices of time, so a micro-batch rewrites only those that it adds to.
SLICES = 64

# What the engine calls a pane's or a window's end, when it groups by that.
END = "end of the thsub window"


class SparkWindows:
    """Divides a frame's rows among windows. Durations are in microseconds, which is what Spark's times count."""

    def __init__(self, window: TimeWindow, rows: QueryFrame) -> None:
        _check(window, rows)
        self.rows = rows
        self.on = window.on
        self.window = window if rows.frame.isStreaming else replace(window, max_jump=None)  # which has no watermark
        self.kind = rows.frame.schema[rows.alias_of(window.on)].dataType
        self.size, self.slide, self.lateness, self.offset = _microseconds(window)

    def closed(self) -> QueryFrame:
        """The rows that bear on each closed window's answer, with its end as one more column to group by."""
        query = self.rows.task.query
        if query.over is None:
            return QueryFrame(self._by_window(self._pruned()), self._grouped(query), self.rows.paths)
        stages = GroupStages(query.over, {**self.rows.kinds(), END: types.LongType()}, self._grouped(query), (END,))
        return stages.merged(self._by_window(self._aggregated(stages)))

    def labelled(self, closed: QueryFrame, answers: DataFrame) -> DataFrame:
        """The answers to the query of `closed`, under the user's names and after their windows' bounds."""
        names = [name for name in closed.task.names if name != END and name not in closed.paths]
        end, own = sql.col(closed.alias_of(END)), output_columns(closed.task.query)
        bounds = self._time(end - self.size), self._time(end)
        return answers.select(*bounds, *map(closed.alias_of, names), *own).toDF("_start", "_end", *names, *own)

    def _by_window(self, paned: DataFrame) -> DataFrame:
        """Give each row once for each closed window that covers it, with that window's end in place of its pane."""
        columns, instant = paned.columns[:-2], sql.col("instant")
        start = (self.offset - self.size) % self.slide
        window = sql.window(instant, *(f"{length} microseconds" for length in (self.size, self.slide, start)))
        time_slice = _floor(sql.unix_micros(instant), max(1, self.size // SLICES), 0)
        paned = guarded(paned, self._facts()) if self.rows.frame.isStreaming else paned
        held = paned.groupBy(window.alias("window"), time_slice.alias("slice"))  # checkpoints depend on this key
        stored = held.agg(sql.collect_list(sql.struct(*columns)).alias("rows"))
        return stored.select(sql.inline("rows"), sql.unix_micros("window.end").alias(alias(len(columns))))

    def _paned(self) -> DataFrame:
        """Add to each row its pane, a stretch of time that no window's edge divides, and then its instant."""
        timed = self.rows.frame.select("*", self._instant().alias("instant"))
        timed = timed.withWatermark("instant", f"{self.lateness} microseconds")
        pane = _floor(sql.unix_micros("instant"), math.gcd(self.size, self.slide), self.offset)
        return timed.select(*self.rows.frame.columns, pane.alias("pane"), "instant")

    def _pruned(self) -> DataFrame:
        """Drop the rows that lose within their pane."""
        query, paned = self.rows.task.query, self._paned()
        # Any row may count towards a dominating score.
        task = self._grouped(Match(query.where) if isinstance(query, TopKDominating) else query)
        return paned.mapInArrow(partial(_prune_timed, task, self.window), paned.schema)

    def _aggregated(self, stages: GroupStages) -> DataFrame:
        """Replace the rows by each pane's partial rows, whose instant is the pane's start."""
        paned = self._paned()
        schema = types.StructType([*stages.partials.fields, paned.schema["instant"]])  # which carries the watermark
        return paned.mapInArrow(partial(_aggregate_timed, stages.task, self.window), schema)

    def _facts(self) -> object:
        """All that the stored rows depend on."""
        task, kinds = self.rows.task, [field.dataType.simpleString() for field in self.rows.frame.schema.fields]
        return task.query.to_dict(), task.ties_by, task.names, kinds, self.on, self.size, self.slide, self.offset

    def _grouped(self, query: Query) -> PartitionTask:
        grouped = query if isinstance(query, Match) else changed(query, per=(END, *query.per))
        return replace(self.rows.task, query=grouped, names=(*self.rows.task.names, END))

    def _instant(self) -> Column:
        """Each row's time, with naive ones taken as UTC. A cast would use the session's zone, which skips hours."""
        time = sql.col(self.rows.alias_of(self.on))
        if isinstance(self.kind, types.TimestampType):
            return time
        return sql.timestamp_seconds((time.cast("timestamp_ntz") - _naive_epoch()).cast("decimal(20, 6)"))

    def _time(self, microseconds: Column) -> Column:
        if isinstance(self.kind, types.TimestampType):
            return sql.timestamp_micros(microseconds)
        return _naive_epoch() + (microseconds.cast("decimal(20, 0)") / 10**6).cast("interval day to second")


def _prune_timed(task: PartitionTask, window: TimeWindow, batches: Batches) -> Batches:
    return task.prune(checked_times(batches, window))


def _aggregate_timed(task: GroupTask, window: TimeWindow, batches: Batches) -> Batches:
    without_instants = (batch.select(range(batch.num_columns - 1)) for batch in checked_times(batches, window))
    for batch in task.aggregate(without_instants):
        yield batch.append_column("instant", batch.column(END).cast(pa.timestamp("us", "UTC")))


def _naive_epoch() -> Column:
    return sql.lit("1970-01-01").cast("timestamp_ntz")


def _floor(microseconds: Column, step: int, offset: int) -> Column:
    return microseconds - sql.pmod(microseconds - offset % step, sql.lit(step))


def _microseconds(window: TimeWindow) -> list[int]:
    ticks = window.ticks()
    for name, nanoseconds in ticks.items():
        if nanoseconds % 10**6:
            raise QueryError(f"{name}={short_repr(getattr(window, name))}; Spark's watermark needs whole milliseconds")
    if ticks["size"] > MOST_OVERLAP * ticks["slide"]:
        raise LimitError(f"on Spark, a window's size may be at most {MOST_OVERLAP:,} slides; use a longer slide")
    return [ticks[name] // 1000 for name in ("size", "slide", "lateness", "offset")]


def _check(window: TimeWindow, rows: QueryFrame) -> None:
    names = rows.task.names
    if not isinstance(window, TimeWindow) or not window.dated:
        raise QueryError(
            f"on Spark, the window must be a TimeWindow with durations like '10m', not {short_repr(window)}"
        )
    if window.on not in names:
        raise QueryError(f"the frame has no time column {short_repr(window.on)}{did_you_mean(window.on, names)}")
    kind = rows.frame.schema[rows.alias_of(window.on)].dataType
    if not isinstance(kind, types.TimestampType | types.TimestampNTZType | types.DateType):
        raise QueryError(f"column {short_repr(window.on)} is of type {kind.typeName()}; convert it to a timestamp")
    if clash := {"_start", END}.intersection([*names, *(over.columns if (over := rows.task.query.over) else ())]):
        raise QueryError(f"column {min(clash)!r} has a name that the output uses; rename it")
    if rows.frame.isStreaming and window.on_late != "admit":
        raise QueryError("Spark lets a late row join the windows still open, and no others; give on_late='admit'")
    if any("spark.watermarkDelayMs" in field.metadata for field in rows.frame.schema.fields):
        raise QueryError("the stream already has a watermark; leave that out, and give the window lateness= instead")
    if window.given_max_jump:
        raise QueryError("on Spark, max_jump cannot be a duration; leave it out, and filter out impossible times")
