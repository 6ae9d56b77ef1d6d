"""A node's end of one space: which of its rows go to the coordinator's pool.

A row is sent once, and is withdrawn only when it leaves the node. It is sent if the sifter picks it, or if it is in the
local skyband and passes the filter.
"""

from math import inf

import numpy as np

from thsub_engine._core.cluster.sifter import LARGEST, Sifter
from thsub_engine._core.output.delta import Delta
from thsub_engine._core.pareto.arrays import count_dominators
from thsub_engine._core.store.derived import RankColumn
from thsub_engine._core.store.rank_values import points_of
from thsub_engine._core.table.table import Table
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import bin_edges, keys_of, unpacked, whole_rows
from thsub_engine.distributed.holdings import Holdings
from thsub_engine.queries.kinds import Skyband, Skyline

# A step may send this many rows for reaching a level, and twice as many again as have been sent. Past that it is
# cheaper to set the levels afresh. A level of -inf was set for want of rows, and is given up sooner.
FLOOD = 4096
FLOOD_WITHOUT_LEVEL = 64
BOX_PADDING = 1 / 8  # of its width, so that a box seldom grows


class Reporter:
    def __init__(self, order: m.Open, holdings: Holdings) -> None:
        self._order = order
        self._space = order.space
        self._columns = order.columns
        self._holdings = holdings
        self._filter = np.empty((0, len(order.columns)))
        self._widened: list[int] = []  # thresholds added or lowered since the held rows were tested
        self._wary = False  # and one of those is stale
        self._low = np.full(len(order.columns), inf if order.box else 0.0 if order.skyline else -LARGEST)
        self._high = np.full(len(order.columns), -inf if order.box else LARGEST)
        self._ranked = [holdings.pipeline.store.derive(RankColumn(column), False) for column in order.columns]
        self._sifter = Sifter(holdings.pipeline, self._ranked, order.everything, order.sample, self._low, self._high)

    def open(self) -> None:
        self._holdings.engine.attach(self._sifter)
        if self._order.skyline:
            self._holdings.watch(self._name("skyline"), Skyline(max=self._columns), self._follow_skyline)
        self._sifter.load()
        self.report()

    def close(self) -> None:
        self._holdings.unwatch(self._name("skyline"))
        self._holdings.unwatch(self._name("band"))
        self._holdings.engine.detach(self._sifter)
        for column in self._ranked:
            self._holdings.pipeline.store.forget(column)

    def report(self, wary: bool = True) -> None:
        """Say what the sifter has found. If `wary`, a flood is held back."""
        sifter = self._sifter
        if not sifter.has_news:
            return
        flooded = wary and self._is_flood()
        if gone := sifter.withdraw():
            self._holdings.reply(m.Gone(self._space, gone))
        if self._order.sample and any(change := sifter.sample()):
            self._holdings.reply(m.Sampled(self._space, *change))
        if flooded:
            self._holdings.reply(m.Flooded(self._space))
        if sifter.has_strays:
            self._grow_box()
        self._send(*sifter.send(not flooded))

    def obey(self, order: m.SpaceOrder) -> None:
        match order:
            case m.Bind():
                self._sifter.bind(order.id, order.weights, order.level)
                self._widened.append(order.id)
                self._wary |= order.stale
            case m.Relevel():
                if self._sifter.relevel(order.id, order.level):
                    self._widened.append(order.id)
            case m.Unbind():
                for id in order.ids:
                    self._sifter.unbind(id)
            case m.Survey():
                counts = self._sifter.histogram(np.array(order.weights), bin_edges(order))
                self._holdings.reply(m.Histogram(self._space, counts))
            case m.Fetch():
                self._holdings.reply(m.Fetched(self._space, order.ids, whole_rows(self._sifter.fetch(order.ids))))
            case m.Band():
                self._holdings.watch(self._name("band"), Skyband(order.k, max=self._columns), self._follow_band)
            case m.Filter():
                self._filter = -unpacked(order.values, len(self._columns))
                self._offer_band(self._holdings.answer(self._name("band")))

    def flush(self) -> None:
        """Act on a run of orders about thresholds, testing the held rows once for all of them."""
        if self._widened:
            self._sifter.sift_window(self._widened)
            self.report(self._wary)
            self._widened, self._wary = [], False

    def _name(self, role: str) -> str:
        return f"the {role} of top-k space {self._space}"

    def _is_flood(self) -> bool:
        surplus = self._sifter.count_reaching() - 2 * self._sifter.count_sent()
        return surplus > FLOOD or (surplus > FLOOD_WITHOUT_LEVEL and self._sifter.admits_all)

    def _grow_box(self) -> None:
        low, high = self._sifter.box()
        padding = BOX_PADDING * (high - low) if self._order.box else -low
        self._low = np.where(low < self._low, np.maximum(low - padding, -LARGEST), low)
        self._high = np.where(high > self._high, np.minimum(high + padding, LARGEST), high)
        self._sifter.set_box(self._low, self._high)
        self._holdings.reply(m.Box(self._space, self._low.tolist(), self._high.tolist()))

    def _send(self, rows: Table, values: bytes) -> None:
        if len(rows):
            keys, whole = keys_of(rows, self._holdings.key), whole_rows(rows) if self._order.whole else []
            self._holdings.reply(m.Tuples(self._space, rows.tolist("_seq"), keys, values, whole))

    def _follow_skyline(self, delta: Delta) -> None:
        values = points_of(delta.added, self._columns).clip(-2 * LARGEST, 2 * LARGEST).tobytes()
        self._holdings.reply(m.Frontier(self._space, delta.removed.tolist("_seq"), delta.added.tolist("_seq"), values))

    def _follow_band(self, delta: Delta) -> None:
        self._offer_band(delta.added)

    def _offer_band(self, rows: Table) -> None:
        if len(rows) and len(self._filter):
            rows = rows.take(count_dominators(-points_of(rows, self._columns), self._filter, 1) == 0)
        if unsent := len(rows) and self._sifter.adopt(rows.tolist("_seq")):
            rows = rows if len(unsent) == len(rows) else rows.take(unsent)
            self._send(rows, points_of(rows, self._columns).tobytes())
