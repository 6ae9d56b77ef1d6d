"""The three methods that the THSUB paper compares itself with: CEN, SKYB and ES."""

from math import inf

import numpy as np

from thsub_engine._core.limits import MAX_K
from thsub_engine._core.pareto.arrays import count_dominated, count_dominators
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.protocols.base import Rounds, SpaceProtocol
from thsub_engine.distributed.rows import Floats, Ints
from thsub_engine.oneshot import skyband, skyline


class Central(SpaceProtocol):
    """Nodes send every row."""

    def opening(self) -> m.OpenSpace:
        return m.OpenSpace(self.space, self.columns, every_row=True)


class LocalSkybands(SpaceProtocol):
    """Nodes send their own skybands, one deeper than the greatest k.

    A dominated row can still tie with its dominators, through a zero weight or rounding, and win by its key. The extra
    depth makes any such tie show in the pool, and a threshold at the tied score then brings in the other tied rows.
    """

    takes_negative_weights = False

    def __init__(self, space: int, columns: tuple[str, ...], key_width: int, outbox: m.Outbox) -> None:
        super().__init__(space, columns, key_width, outbox)
        self.depth = 0  # the k of the nodes' skybands

    def remove(self, query: int) -> None:
        super().remove(query)
        self.thresholds.drop({query} & self.thresholds.held.keys())

    def join(self, node: int) -> None:
        super().join(node)
        self._send_requests(node)
        self.thresholds.extend_to(node, np.full(len(self.thresholds.held), inf))

    def _send_requests(self, node: int) -> None:
        """Tell a node which rows to send."""
        if self.depth:
            self.outbox[node].append(m.SendSkyband(self.space, self.depth))

    def deepen(self, depth: int) -> None:
        self.depth = depth
        for node in self.nodes:
            self._send_requests(node)

    def repair(self) -> Rounds:
        depth = min(max((self.ks[query] + 1 for query in self.uncertain), default=0), MAX_K)
        if depth > self.depth:
            self.deepen(depth)
            yield from self.exchange()
        while self.uncertain:
            for query in filter(self.pool.kth_is_tied, self.uncertain):
                threshold = self.thresholds.held.get(query)
                if threshold is None or threshold.level > self.pool.kth(query):
                    self.thresholds.set(query, self.weights[query], self.pool.kth(query))
            self.uncertain.clear()
            yield from self.exchange()


class PointFilter(LocalSkybands):
    """Nodes also hold back what a filter dominates: the best points of the pool outside its skyband.

    The filter goes to every node, and is renewed when deletions leave one of its points short of dominators. Its
    points start with twice the dominators that they need, or nearly every deletion near the top would renew it.
    """

    def __init__(self, space: int, columns: tuple[str, ...], key_width: int, outbox: m.Outbox) -> None:
        super().__init__(space, columns, key_width, outbox)
        self._filter = np.empty((0, len(columns)))
        self._witnesses: dict[int, Floats] = {}  # by id: the rows that dominated a filter point when last counted
        self._support = np.empty(0, np.int64)  # for each filter point, how many of those still do

    def _send_requests(self, node: int) -> None:
        if len(self._filter):
            self.outbox[node].append(m.SetPointFilter(self.space, len(self._filter), self._filter.tobytes()))
        super()._send_requests(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        if isinstance(reply, m.PoolDeletes) and (gone := self._witnesses.keys() & reply.ids):
            points = np.array([self._witnesses.pop(id) for id in gone])
            self._support -= count_dominators(-self._filter, -points, len(points))

    def repair(self) -> Rounds:
        yield from super().repair()
        if self._lacks_support():
            self._count_support(*self.pool.regular())  # rows may have come meanwhile
            if self._lacks_support():
                self.review()
                yield from self.exchange()
                yield from super().repair()

    def review(self) -> None:
        ids, points = self.pool.regular()
        outside = points[~skyband(points, min(2 * self.depth, MAX_K), maximize=True)]
        renewed = np.unique(outside[skyline(outside, maximize=True)], axis=0)
        if not np.array_equal(renewed, self._filter):
            self._filter = renewed
            m.broadcast(self.outbox, self.nodes, m.SetPointFilter(self.space, len(renewed), renewed.tobytes()))
        self._count_support(ids, points)

    def _lacks_support(self) -> bool:
        return len(self._support) > 0 and int(self._support.min()) < self.depth

    def _count_support(self, ids: Ints, points: Floats) -> None:
        witnesses = count_dominated(-points, -self._filter) > 0
        self._witnesses = dict(zip(ids[witnesses].tolist(), points[witnesses], strict=True))
        self._support = count_dominators(-self._filter, -points[witnesses], MAX_K).astype(np.int64)
