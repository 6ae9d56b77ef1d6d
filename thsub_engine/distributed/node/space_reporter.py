"""A node's end of one space: it decides which rows go to the coordinator's pool.

A row is sent once, and is withdrawn only when it leaves the node. It is sent if the `ThresholdFilter` picks it, or if
it is in the local skyband and passes the point filter.
"""

from collections.abc import Iterator
from math import inf, isnan
from typing import Any

import numpy as np

from thsub_engine._core.cluster.threshold_filter import LARGEST_VALUE, ThresholdFilter
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.pareto.arrays import count_dominators
from thsub_engine._core.store.derived import Precision, RankColumn
from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.paths import with_paths
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.node.shard import Shard
from thsub_engine.distributed.point_array import PointArray
from thsub_engine.distributed.rows import bin_edges, keys_of, unpacked, whole_rows
from thsub_engine.queries.kinds import Skyband

# A step may send this many rows for reaching a threshold, plus twice as many as have been sent. Past that it is cheaper
# to set the levels afresh. A level of -inf was set for want of rows, and is given up sooner.
MOST_ROWS = 4096
MOST_ROWS_WITHOUT_LEVEL = 64
BOX_PADDING = 1 / 8  # of its width, so that a box seldom grows


class ScoreSkyband(Skyband):
    """A skyband over the very floats that scores are summed from."""

    @property
    def precision(self) -> Precision:
        return Precision.NEAREST


class SpaceReporter:
    def __init__(self, options: m.OpenSpace, shard: Shard) -> None:
        self._options = options
        self._space = options.space
        self._columns = options.columns
        self._shard = shard
        width = len(options.columns)
        self._point_filter = np.empty((0, width))  # with smaller as better
        self._thresholds = PointArray(width)  # the weights, tagged with their levels
        self._thresholds_changed = False  # since `apply_thresholds`, as are the next two
        self._widened: set[int] = set()  # thresholds added or lowered
        self._has_stale = False
        # A row outside this box is reported. Without `box` or `skyline` it holds every regular row.
        self._low = np.full(width, inf if options.box else 0.0 if options.skyline else -LARGEST_VALUE)
        self._high = np.full(width, -inf if options.box else LARGEST_VALUE)
        self._ranked = [shard.pipeline.store.derive(RankColumn(column), False) for column in options.columns]
        self._filter = ThresholdFilter(shard.pipeline, self._ranked, options.every_row, options.sample_stride)
        self._filter.set_box(self._low, self._high)

    def open(self) -> None:
        self._shard.engine.attach(self._filter)
        if self._options.skyline:
            self._shard.subscribe(self._name("skyline"), ScoreSkyband(1, max=self._columns), self._report_skyline)
        self._filter.load()
        self.report()

    def close(self) -> None:
        self._shard.unsubscribe(self._name("skyline"))
        self._shard.unsubscribe(self._name("skyband"))
        self._shard.engine.detach(self._filter)
        for column in self._ranked:
            self._shard.pipeline.store.forget(column)

    def report(self, may_hold_back: bool = True) -> None:
        """Send what the filter has found. If too many rows reach a threshold, and it may, say that instead."""
        if not self._filter.has_news:
            return
        holds_back = may_hold_back and self._has_too_many_rows()
        if departed := self._filter.take_departed():
            self._shard.reply(m.PoolDeletes(self._space, departed))
        if self._options.sample_stride and any(change := self._filter.take_sample()):
            self._shard.reply(m.SampleDelta(self._space, *change))
        if holds_back:
            self._shard.reply(m.TooManyRows(self._space))
        if self._filter.box_has_grown:
            self._report_box()
        self._send(*self._filter.take_picked(with_reaching=not holds_back))

    def handle(self, request: m.SpaceRequest) -> None:
        self._thresholds_changed |= isinstance(request, m.ThresholdRequest)
        match request:
            case m.AddThreshold():
                self._thresholds.add([request.id], np.array(request.weights), request.level)
                self._widened.add(request.id)
                self._has_stale |= request.stale
            case m.SetLevel():
                (position,) = self._thresholds.positions([request.id])
                if request.level < self._thresholds.tags[position]:
                    self._widened.add(request.id)
                self._thresholds.tags[position] = request.level
            case m.DropThresholds():
                self._thresholds.remove(request.ids)
                self._widened.difference_update(request.ids)
            case m.CountScores():
                counts = self._filter.histogram(np.array(request.weights), bin_edges(request))
                self._shard.reply(m.Histogram(self._space, counts))
            case m.Fetch():
                self._shard.reply(m.Fetched(self._space, request.ids, whole_rows(self._filter.fetch(request.ids))))
            case m.SendSkyband():
                skyband = ScoreSkyband(request.k, max=self._columns)
                self._shard.subscribe(self._name("skyband"), skyband, lambda delta: self._send_skyband(delta.added))
            case m.SetPointFilter():
                self._point_filter = -unpacked(request.values, len(self._columns))
                self._send_skyband(self._shard.answer(self._name("skyband")))

    def apply_thresholds(self) -> None:
        """Act on the requests about thresholds since the last call, testing the held rows once for all of them."""
        if not self._thresholds_changed:
            return
        weights, levels = self._thresholds.points, self._thresholds.tags
        self._filter.set_thresholds(weights, levels)
        if widened := self._thresholds.positions(self._widened):
            self._filter.rescan(weights.take(widened, axis=0), levels.take(widened))
            self.report(may_hold_back=self._has_stale)
        self._thresholds_changed, self._widened, self._has_stale = False, set(), False

    def _name(self, role: str) -> str:
        return f"the {role} of top-k space {self._space}"

    def _has_too_many_rows(self) -> bool:
        surplus = self._filter.count_reaching() - 2 * self._filter.count_sent()
        return surplus > MOST_ROWS or (surplus > MOST_ROWS_WITHOUT_LEVEL and -inf in self._thresholds.tags)

    def _report_box(self) -> None:
        """Pad the sides that have moved. With `skyline` only the low sides matter, and they double."""
        low, high = self._filter.box()
        padding = BOX_PADDING * (high - low) if self._options.box else -low
        self._low = np.where(low < self._low, np.maximum(low - padding, -LARGEST_VALUE), low)
        self._high = np.where(high > self._high, np.minimum(high + padding, LARGEST_VALUE), high)
        self._filter.set_box(self._low, self._high)
        self._shard.reply(m.BoundingBox(self._space, self._low.tolist(), self._high.tolist()))

    def _send(self, rows: Table, values: bytes) -> None:
        if len(rows):
            keys, whole = keys_of(rows, self._shard.key), whole_rows(rows) if self._options.whole_rows else []
            exact = list(self._exact_values(with_paths(rows, self._columns), values))
            self._shard.reply(m.PoolRows(self._space, rows.tolist("_seq"), keys, values, exact, whole))

    def _exact_values(self, rows: Table, values: bytes) -> Iterator[tuple[int, int, Any]]:
        """Find the large integers, times and `Decimal`s, by whose exact values a score of one column orders."""
        for j, floats in enumerate(unpacked(values, len(self._columns)).T.tolist()):
            for i, value in enumerate(rows.tolist(self._columns[j]) if self._columns[j] in rows.columns else ()):
                if not (isinstance(value, float) or isnan(floats[i]) or (type(value) is int and value == floats[i])):
                    yield i, j, value

    def _report_skyline(self, delta: Delta) -> None:
        # Infinities are clipped to a value that is still irregular, so that scores stay finite.
        values = points_of(delta.added, self._columns).clip(-2 * LARGEST_VALUE, 2 * LARGEST_VALUE).tobytes()
        self._shard.reply(m.SkylineDelta(self._space, delta.removed.tolist("_seq"), delta.added.tolist("_seq"), values))

    def _send_skyband(self, rows: Table) -> None:
        """Send those of these rows of the local skyband that pass the point filter, and have not been sent."""
        if len(rows) and len(self._point_filter):
            rows = rows.take(count_dominators(-points_of(rows, self._columns), self._point_filter, 1) == 0)
        if unsent := len(rows) and self._filter.mark_sent(rows.tolist("_seq")):
            rows = rows.take(unsent)
            self._send(rows, points_of(rows, self._columns).tobytes())
