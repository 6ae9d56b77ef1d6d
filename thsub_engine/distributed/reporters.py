"""A node's end of one space: which of its rows go to the coordinator's pool.

A row is sent once, and is withdrawn only when it leaves the node. It is sent if it reaches a threshold, is in the
sample, or is in the local skyband and passes the filter. A row that thresholds cannot speak for, because some of its
values are missing, infinite or huge, is always sent.
"""

from math import inf

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.delta import Delta
from thsub_engine._core.halfspaces import beyond, outside, scores
from thsub_engine._core.pareto.arrays import count_dominators
from thsub_engine._core.rank_values import points_of
from thsub_engine._core.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import LARGEST, Floats, Ints, bin_edges, whole_rows
from thsub_engine.distributed.holdings import Holdings
from thsub_engine.distributed.standings import key_of
from thsub_engine.queries import Skyband, Skyline

# A step may send this many rows for reaching a level, and twice as many again as have been sent. Past that it is
# cheaper to set the levels afresh. A level of -inf was set for want of rows, and is given up sooner.
FLOOD = 4096
FLOOD_WITHOUT_LEVEL = 64
BOX_PADDING = 1 / 8  # of its width, so that a box seldom grows
GOLDEN = 0x9E3779B97F4A7C15  # 2^64 over the golden ratio: its multiples spread evenly


class Reporter:
    def __init__(self, order: m.Open, holdings: Holdings) -> None:
        self._order = order
        self._space = order.space
        self._columns = order.columns
        self._holdings = holdings
        self._sent: dict[int, int] = {}  # the id of each, by the node's own `_seq`
        self._unfetched: dict[int, m.Row] = {}  # rows sent only as tuples, by id
        self._thresholds: dict[int, tuple[m.Point, float]] = {}
        self._weights = self._filter = np.empty((0, len(order.columns)))
        self._levels = np.empty(0)
        self._restack = False  # the two arrays above are behind `_thresholds`
        self._widened = False  # a threshold has been added or lowered since the held rows were tested
        self._wary = False  # and one of those is stale
        self._low = np.full(len(order.columns), inf if order.box else 0.0 if order.skyline else -LARGEST)
        self._high = np.full(len(order.columns), -inf if order.box else LARGEST)
        self._snapshot: tuple[Table, Floats] | None = None

    def open(self) -> None:
        self._holdings.engine.demand_numbers(self._space, self._columns)
        if self._order.skyline:
            self._holdings.watch(self._name("skyline"), Skyline(max=self._columns), self._follow_skyline)
        self._arrive(*self._held(), 0)

    def close(self) -> None:
        self._holdings.engine.drop_demands(self._space)
        self._holdings.unwatch(self._name("skyline"))
        self._holdings.unwatch(self._name("band"))

    def step(self, delta: Delta) -> None:
        """Take the rows that have left and entered the node's window."""
        self._snapshot = None
        sent_before = len(self._sent)
        if self._sent and len(delta.removed):
            seqs = delta.removed["_seq"]
            if len(seqs) > 2 * len(self._sent) + 256:
                seqs = seqs[np.isin(seqs, np.fromiter(self._sent, np.int64))]
            gone = [self._sent.pop(seq) for seq in seqs.tolist() if seq in self._sent]
            for id in gone:
                self._unfetched.pop(id, None)
            if gone:
                self._holdings.reply(m.Gone(self._space, gone))
        if len(delta.added):
            self._arrive(delta.added, points_of(delta.added, self._columns), sent_before)

    def obey(self, order: m.SpaceOrder) -> None:
        match order:
            case m.Bind():
                self._set_level(order.id, order.weights, order.level)
                self._wary |= order.stale
            case m.Relevel():
                self._set_level(order.id, self._thresholds[order.id][0], order.level)
            case m.Unbind():
                for id in order.ids:
                    del self._thresholds[id]
                self._restack = True
            case m.Survey():
                self._holdings.reply(m.Histogram(self._space, self._histogram(order).tolist()))
            case m.Band():
                self._holdings.watch(self._name("band"), Skyband(order.k, max=self._columns), self._follow_band)
            case m.Filter():
                self._filter = -np.array(order.points).reshape(-1, len(self._columns))
                self._offer_band(self._holdings.answer(self._name("band")))
            case m.Fetch():
                self._holdings.reply(m.Fetched(self._space, order.ids, [self._unfetched.pop(id) for id in order.ids]))

    def flush(self) -> None:
        """Act on a run of orders about thresholds, testing the held rows once for all of them."""
        if self._restack:
            self._stack_thresholds()
        if self._widened:
            rows, points = self._held()
            reaching = beyond(points, self._weights, self._levels)
            self._send(rows, points, self._unless_flood(reaching, len(self._sent)) if self._wary else reaching)
        self._restack = self._widened = self._wary = False

    def _name(self, role: str) -> str:
        return f"the {role} of top-k space {self._space}"

    def _held(self) -> tuple[Table, Floats]:
        if self._snapshot is None:
            rows = self._holdings.rows()
            self._snapshot = rows, points_of(rows, self._columns)
        return self._snapshot

    def _set_level(self, id: int, weights: m.Point, level: float) -> None:
        self._widened |= id not in self._thresholds or level < self._thresholds[id][1]
        self._thresholds[id] = weights, level
        self._restack = True

    def _stack_thresholds(self) -> None:
        self._weights = np.array([weights for weights, _ in self._thresholds.values()]).reshape(-1, len(self._columns))
        self._levels = np.array([level for _, level in self._thresholds.values()])

    def _arrive(self, rows: Table, points: Floats, sent_before: int) -> None:
        chosen = self._unless_flood(beyond(points, self._weights, self._levels), sent_before)
        if self._order.sample:
            chosen |= self._in_sample(rows["_seq"])
        if strays := outside(points, self._low, self._high):
            ordinary = (np.abs(points[strays]) <= LARGEST).all(axis=1)
            odd = np.compress(~ordinary, strays)
            chosen[odd] = ~np.isnan(points[odd]).all(axis=1)
            if ordinary.any():
                self._grow_box(points[strays][ordinary])
        self._send(rows, points, chosen)

    def _unless_flood(self, reaching: NDArray[np.bool_], sent: int) -> NDArray[np.bool_]:
        if len(reaching) <= FLOOD_WITHOUT_LEVEL:
            return reaching
        if reaching.sum() - 2 * sent <= (FLOOD_WITHOUT_LEVEL if -inf in self._levels else FLOOD):
            return reaching
        self._holdings.reply(m.Flooded(self._space))
        return np.zeros_like(reaching)

    def _in_sample(self, seqs: Ints) -> NDArray[np.bool_]:
        spread = seqs.view(np.uint64) * np.uint64(GOLDEN) + np.uint64(self._holdings.salt)
        return spread <= np.uint64((2**64 - 1) // self._order.sample)

    def _grow_box(self, strays: Floats) -> None:
        low, high = np.minimum(strays.min(axis=0), self._low), np.maximum(strays.max(axis=0), self._high)
        padding = BOX_PADDING * (high - low) if self._order.box else -low
        self._low = np.where(low < self._low, np.maximum(low - padding, -LARGEST), low)
        self._high = np.where(high > self._high, np.minimum(high + padding, LARGEST), high)
        self._holdings.reply(m.Box(self._space, self._low.tolist(), self._high.tolist()))

    def _send(self, rows: Table, points: Floats, chosen: NDArray[np.bool_]) -> None:
        positions = chosen.nonzero()[0]
        if not len(positions):
            return
        positions = positions[[seq not in self._sent for seq in rows["_seq"][positions].tolist()]]
        if not len(positions):
            return
        seqs = rows["_seq"][positions]
        ids, whole = self._holdings.ids(seqs), whole_rows(rows.take(positions))
        self._sent.update(zip(seqs.tolist(), ids, strict=True))
        keys = [key_of(row, self._holdings.key) for row in whole]
        sampled: list[int] = []
        if not self._order.whole:
            self._unfetched.update(zip(ids, whole, strict=True))
            whole, sampled = [], np.compress(self._in_sample(seqs), ids).tolist()
        self._holdings.reply(m.Tuples(self._space, ids, keys, points[positions].tolist(), sampled, whole))

    def _histogram(self, survey: m.Survey) -> Ints:
        _, points = self._held()
        sums = scores(points[(np.abs(points) <= LARGEST).all(axis=1)], np.array(survey.weights))
        bins = np.searchsorted(bin_edges(survey), sums[sums >= survey.low], side="right") - 1
        return np.bincount(bins, minlength=survey.bins)

    def _follow_skyline(self, delta: Delta) -> None:
        points = np.clip(points_of(delta.added, self._columns), -2 * LARGEST, 2 * LARGEST).tolist()
        self._holdings.reply(m.Frontier(self._space, delta.removed.tolist("_seq"), delta.added.tolist("_seq"), points))

    def _follow_band(self, delta: Delta) -> None:
        self._offer_band(delta.added)

    def _offer_band(self, rows: Table) -> None:
        if len(rows):
            points = points_of(rows, self._columns)
            self._send(rows, points, count_dominators(-points, self._filter, 1) == 0)
