"""What a Spark task does with its partition's Arrow batches. Nothing here knows Spark.

Columns go by position. Only those that the query names reach the engine, and the answer's rows are taken from the
batches themselves, so every other value passes through untouched.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thsub_engine import ingest
from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.pareto.arrays import count_dominated, count_dominators
from thsub_engine._core.store.order_column import sorted_positions
from thsub_engine._core.table.table import Table
from thsub_engine.distributed.rows import Floats, Group, Ints, complete_points_by_group, oriented_points
from thsub_engine.oneshot import evaluate, skyband
from thsub_engine.queries.distances import columns_of
from thsub_engine.queries.kinds import Leaderboard, Match, Query, Skyband, TopK, TopKDominating, query_from_dict
from thsub_engine.windows import TimeWindow

Batches = Iterable[pa.RecordBatch]

# Spark's batches are gathered up to this size, so a task's memory does not grow with its partition.
CHUNK_BYTES = 32 << 20
# FDTop-k's alpha. A deeper filter costs much more to share, and drops few more rows.
FILTER_DEPTH = 0.1
OUTPUT_TYPES = {"_score": pa.float64(), "_rank": pa.int64()}


def with_arguments(query: Query, **arguments: Any) -> Query:
    return query_from_dict(query.to_dict() | arguments)


def output_columns(query: Query) -> tuple[str, ...]:
    """The columns that an answer has beside its rows' own."""
    return ("_score",) * query.is_scored + ("_rank",) * query.is_ranked


@dataclass(frozen=True)
class PartitionTask:
    """A query over rows with these column `names`. Ties go by the columns of `ties_by`, and then by all, in order."""

    query: Query
    names: tuple[str, ...]
    ties_by: tuple[str, ...] = ()

    def prune(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """The rows that can be in the answer, whatever other partitions hold. Not for a top-k dominating query."""
        if isinstance(self.query, Match):
            for chunk in chunks(batches):
                yield from self._survivors(chunk).to_batches()
        elif (kept := self._pruned(batches)) is not None:
            yield from kept.to_batches()

    def finish(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """The answer, given every row that bears on it of each group that is here."""
        rows = joined(batches) if isinstance(self.query, TopKDominating) else self._pruned(batches)
        if rows is not None:
            yield from self._answer(rows, output_columns(self.query)).to_batches()

    def for_candidates(self) -> "PartitionTask":
        """The task that finds a top-k dominating query's candidates: its k-skyband, in which the winners lie."""
        return replace(self, query=with_arguments(self.query, type=Skyband.type_name))

    def for_filter(self) -> "PartitionTask | None":
        """The task that finds a partition's tau-skyband, for all to share as a filter; or None if that cannot pay.

        Groups need no filter, since they are merged by many tasks.
        """
        assert isinstance(self.query, Skyband)
        tau = ceil(FILTER_DEPTH * self.query.k)
        if self.query.per or tau == self.query.k:
            return None
        return PartitionTask(Skyband(tau, min=self.query.min, max=self.query.max), self._ranked_columns())

    def filter_of(self, shared: pa.Table) -> Floats:
        """Reduce the shared points to their own k-skyband, which filters out the same rows."""
        assert isinstance(self.query, Skyband)
        points = self._oriented(shared.rename_columns(self._ranked_columns()))
        return points[skyband(points, self.query.k)]

    def apply_filter(self, filter_points: Floats, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Of the rows that `prune` has kept, yield those that fewer than k points of a filter dominate."""
        assert isinstance(self.query, Skyband)
        for chunk in chunks(batches):
            points = self._oriented(chunk.rename_columns(self.names))
            yield from chunk.filter(count_dominators(points, filter_points, self.query.k) < self.query.k).to_batches()

    def rank(self, candidates: pa.Table, scores: Ints) -> pa.Table:
        """The top-k dominating answer, given the candidates, in the order of ties, and how many rows each dominates."""
        assert isinstance(self.query, TopKDominating)
        score = "score of " + " ".join(self.query.per)  # longer than any name that it could clash with
        columns = {name: candidates.column(self.names.index(name)) for name in self.query.per} | {score: scores}
        best = evaluate(TopK(self.query.k, max=score, per=self.query.per), pa.table(columns))
        return _taken(candidates, best, output_columns(self.query))

    def count(self, candidates: pa.Table, batches: Batches) -> Iterator[pa.RecordBatch]:
        """Yield each candidate's position, with how many of these rows it dominates, unless that is none."""
        by_group = self._points_by_group(candidates)
        counts = np.zeros(len(candidates), np.int64)
        for chunk in chunks(batches):
            for group, (_, points) in self._points_by_group(chunk).items():
                if group in by_group:
                    positions, probes = by_group[group]
                    counts[positions] += count_dominated(probes, points)
        found = np.flatnonzero(counts)
        yield pa.record_batch({"candidate": found, "dominated": counts[found]})

    def _points_by_group(self, rows: pa.Table) -> dict[Group, tuple[Ints, Floats]]:
        """For each group, the positions and points of the rows that take part, among those that meet `where`."""
        assert isinstance(self.query, TopKDominating)
        return complete_points_by_group(self._evaluate(Match(self.query.where), rows), self.query)

    def _ranked_columns(self) -> tuple[str, ...]:
        return columns_of(self.query.ranked)

    def _oriented(self, named: pa.Table) -> Floats:
        assert isinstance(self.query, Skyband)
        return oriented_points(evaluate(Match(), named.select(self._ranked_columns())), self.query)

    def _evaluate(self, query: Query, rows: pa.Table) -> Table:
        """Run a query on the columns that this task's query names. If it names none, one of nulls counts the rows."""
        columns = {name: rows.column(self.names.index(name)) for name in self.query.named}
        return evaluate(query, pa.table(columns or {"row": pa.nulls(len(rows))}))

    def _pruned(self, batches: Batches) -> pa.Table | None:
        """Prune chunks as they come, each time that the rows at hand have doubled, so that the work stays linear."""
        parts, held, kept = [], 0, 0
        for chunk in chunks(batches):
            parts.append(chunk)
            held += len(chunk)
            if held >= 2 * kept:
                parts = [self._survivors(pa.concat_tables(parts))]
                held = kept = len(parts[0])
        if not held:
            return None
        return parts[0] if len(parts) == 1 else self._survivors(pa.concat_tables(parts))

    def _survivors(self, rows: pa.Table) -> pa.Table:
        query = self.query
        if not isinstance(query, TopK):
            return _taken(rows, self._evaluate(query, rows))
        # The other columns are read only if some group's k-th row is tied with the next.
        best = self._evaluate(with_arguments(query, k=min(query.k, len(rows)) + 1), rows)
        winners, leaders = np.flatnonzero(best["_rank"] <= query.k), _taken(rows, best)
        if len(winners) < len(best) and len(self._with_ties(leaders)) > len(winners):
            return self._answer(rows)
        return leaders.take(winners)

    def _with_ties(self, rows: pa.Table) -> Ints:
        """The positions of a top-k's answer, and of the rows that tie with its last."""
        return self._evaluate(with_arguments(self.query, type=Leaderboard.type_name, ties="share"), rows)["_seq"]

    def _answer(self, rows: pa.Table, output: tuple[str, ...] = ()) -> pa.Table:
        """Sort the rows that may win by the core's rule for ties, and run the query, whose own ties go by position."""
        positions = contenders = np.arange(len(rows))
        if isinstance(self.query, TopK):
            positions = contenders = self._with_ties(rows)
        elif isinstance(self.query, TopKDominating):  # the other rows stay, to be counted
            contenders = self._evaluate(self.for_candidates().query, rows)["_seq"]
        names = [str(position) for position in range(len(self.names))]
        order = [(names[self.names.index(name)], False) for name in self.ties_by] + [(name, False) for name in names]
        values = ingest.read(rows.take(contenders).rename_columns(names), None)
        ordered = contenders[sorted_positions(values, order, contenders)]
        rows = rows.take(np.concatenate([ordered, np.setdiff1d(positions, contenders, assume_unique=True)]))
        return _taken(rows, self._evaluate(self.query, rows), output)


def checked_times(batches: Batches, window: TimeWindow) -> Iterator[pa.RecordBatch]:
    """Check the times in the last column, which count microseconds.

    Spark would drop in silence a row with no time, a stream's row from before 1970, and all rows after an implausible
    time. `max_jump=None` allows the last two.
    """
    name, clock = window.on, window.clock()
    for batch in filter(len, batches):
        if batch.columns[-1].null_count:
            raise InputError(f"a row has no time in column {short_repr(name)}; filter such rows out first", None, name)
        least, greatest = pc.min(batch.columns[-1]).value, pc.max(batch.columns[-1]).value
        if least < 0 and window.max_jump is not None:
            raise _time_error(least, name, "before 1970, where Spark's watermark starts; filter such rows out")
        if not clock.is_plausible(1000 * greatest, None):
            advice = "filter such rows out, or if they are real give the window max_jump=None"
            raise _time_error(greatest, name, f"more than a day ahead of this machine's clock; {advice}")
        yield batch


def _time_error(microseconds: int, column: str, problem: str) -> InputError:
    time = np.datetime64(microseconds, "us")
    return InputError(f"the time {time} in column {short_repr(column)} is {problem}", None, column)


def _taken(rows: pa.Table, answer: Table, output: tuple[str, ...] = ()) -> pa.Table:
    taken = rows.take(pa.array(answer["_seq"], pa.int64()))
    for name in output:
        taken = taken.append_column(name, pa.array(answer[name], OUTPUT_TYPES[name]))
    return taken


def joined(batches: Batches) -> pa.Table | None:
    """Join batches into one table, or return None if they have no row."""
    filled = [batch for batch in batches if len(batch)]
    if not filled:
        return None
    rows = pa.Table.from_batches(filled)
    schema = pa.schema(map(_in_utc, rows.schema))
    return rows if schema == rows.schema else rows.cast(schema)


def _in_utc(field: pa.Field) -> pa.Field:
    """Relabel a field's instants as UTC. Spark labels them with the session's zone, by a name only Java may know."""
    kind = field.type
    if pa.types.is_timestamp(kind) and kind.tz:
        return field.with_type(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_in_utc, kind)))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(_in_utc(kind.key_field), _in_utc(kind.item_field)))
    return field.with_type(pa.list_(_in_utc(kind.value_field))) if pa.types.is_list(kind) else field


def chunks(batches: Batches) -> Iterator[pa.Table]:
    """Join batches into tables of about `CHUNK_BYTES`."""
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= CHUNK_BYTES and (chunk := joined(waiting)) is not None:
            yield chunk
            waiting, size = [], 0
    if (rest := joined(waiting)) is not None:
        yield rest
