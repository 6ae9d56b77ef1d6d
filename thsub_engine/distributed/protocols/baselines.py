"""The three methods that the THSUB paper compares itself with: CEN, SKYB and ES."""

from math import inf

import numpy as np

from thsub_engine._core.limits import MAX_K
from thsub_engine._core.pareto.arrays import count_dominated, count_dominators
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Floats, Ints
from thsub_engine.distributed.protocols.base import Protocol, Rounds
from thsub_engine.oneshot import skyband, skyline


class Central(Protocol):
    """Nodes send every row."""

    def opening(self) -> m.Open:
        return m.Open(self.space, self.columns, everything=True)


class LocalSkybands(Protocol):
    """Nodes send their own skybands, one deeper than the greatest k.

    A dominated row can still tie with its dominators, through a zero weight or rounding, and win by its key. The extra
    depth makes any such tie show in the pool, and a threshold at the tied score then brings in the other claimants.
    """

    takes_negative_weights = False

    def __init__(self, space: int, columns: tuple[str, ...], mail: m.Mail) -> None:
        super().__init__(space, columns, mail)
        self.depth = 0

    def remove(self, query: int) -> None:
        super().remove(query)
        self.bindings.drop({query} & self.bindings.held.keys())

    def join(self, node: int) -> None:
        super().join(node)
        self.short_repr(node)
        self.bindings.offer(node, np.full(len(self.bindings.held), inf))

    def short_repr(self, node: int) -> None:
        if self.depth:
            self.mail[node].append(m.Band(self.space, self.depth))

    def deepen(self, depth: int) -> None:
        self.depth = depth
        for node in self.nodes:
            self.short_repr(node)

    def repair(self) -> Rounds:
        depth = min(max((self.ks[query] + 1 for query in self.unsure), default=0), MAX_K)
        if depth > self.depth:
            self.deepen(depth)
            yield from self.exchange()
        while self.unsure:
            for query in filter(self.pool.last_seat_is_tied, self.unsure):
                binding = self.bindings.held.get(query)
                if binding is None or binding.level > self.pool.kth(query):
                    self.bindings.set(query, self.weights[query], self.pool.kth(query))
            self.unsure.clear()
            yield from self.exchange()


class PointFilter(LocalSkybands):
    """Nodes also hold back what a filter dominates: the best points that the pool's skyband has shut out.

    The filter goes to every node, and is renewed when deletions leave one of its points short of dominators. Its
    points start with twice the dominators that they need, or nearly every deletion near the top would renew it.
    """

    def __init__(self, space: int, columns: tuple[str, ...], mail: m.Mail) -> None:
        super().__init__(space, columns, mail)
        self._filter = np.empty((0, len(columns)))
        self._witnesses: dict[
            int, Floats
        ] = {}  # by id: the rows that dominated a point of the filter when last counted
        self._support = np.empty(0, np.int64)  # how many of those that are left dominate each point

    def short_repr(self, node: int) -> None:
        if len(self._filter):
            self.mail[node].append(m.Filter(self.space, len(self._filter), self._filter.tobytes()))
        super().short_repr(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        if isinstance(reply, m.Gone) and (gone := self._witnesses.keys() & reply.ids):
            points = np.array([self._witnesses.pop(id) for id in gone])
            self._support -= count_dominators(-self._filter, -points, len(points))

    def repair(self) -> Rounds:
        yield from super().repair()
        if self._is_short():
            self._count_support(*self.pool.ordinary())  # rows may have come meanwhile
            if self._is_short():
                self.review()
                yield from self.exchange()
                yield from super().repair()

    def review(self) -> None:
        ids, points = self.pool.ordinary()
        shut_out = points[~skyband(points, min(2 * self.depth, MAX_K), maximize=True)]
        renewed = np.unique(shut_out[skyline(shut_out, maximize=True)], axis=0)
        if not np.array_equal(renewed, self._filter):
            self._filter = renewed
            m.broadcast(self.mail, self.nodes, m.Filter(self.space, len(renewed), renewed.tobytes()))
        self._count_support(ids, points)

    def _is_short(self) -> bool:
        return len(self._support) > 0 and int(self._support.min()) < self.depth

    def _count_support(self, ids: Ints, points: Floats) -> None:
        witnesses = count_dominated(-points, -self._filter) > 0
        self._witnesses = dict(zip(ids[witnesses].tolist(), points[witnesses], strict=True))
        self._support = count_dominators(-self._filter, -points[witnesses], MAX_K).astype(np.int64)
