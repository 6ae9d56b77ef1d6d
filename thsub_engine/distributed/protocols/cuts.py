"""Cuts: nodes send the ranked values of the rows that lie beyond a few planes, and of a thin sample.

Every unsent row is then inside a polytope. A query is certified when no point of the polytope can reach its k-th score
in the pool. Each cut is placed, with the help of the sample, so that about r rows lie beyond it.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import ClassVar

import numpy as np

from thsub_engine._core.cluster.halfspaces import scores
from thsub_engine._core.cluster.region import Region
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Floats
from thsub_engine.distributed.protocols.base import Protocol, Rounds
from thsub_engine.distributed.protocols.census import Census, Sample
from thsub_engine.distributed.traffic import LEVEL_BYTES, subscription_bytes, tuple_bytes
from thsub_engine.queries.kinds import TopK


class Cuts(Protocol):
    # r by the number of columns, as far as the last. It is also kept at `depth_per_k` times the greatest k.
    depths: ClassVar[tuple[int, ...]] = (250, 250, 250, 400, 650, 1000)
    depth_per_k: ClassVar[int] = 16
    most_cuts: ClassVar[int] = 512  # each costs every node a weighted sum for each row
    # Cuts may cost this many times what sending every tuple would have. Past that, every tuple is sent.
    allowance: ClassVar[float] = 0.5

    def __init__(self, space: int, columns: tuple[str, ...], mail: m.Mail) -> None:
        super().__init__(space, columns, mail)
        self.depth = self.depths[min(len(columns), len(self.depths)) - 1]
        self._sample = Sample(len(columns), max(self.depth // 2, 1))
        self._boxes: dict[int, tuple[m.Point, m.Point]] = {}
        self._low = np.full(len(columns), inf)  # of a box around all the nodes' boxes
        self._high = -self._low
        self._ceilings: dict[int, float] = {}  # by query: a score that every unsent row is under
        self._cut_of: dict[bytes, int] = {}  # by direction
        self._ids = count()
        self._spent = 0  # bytes of cuts and levels

    def opening(self) -> m.Open:
        return m.Open(self.space, self.columns, whole=False, sample=self._sample.stride, box=True)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        boxes = np.array(list(self._boxes.values())).reshape(-1, 2, len(weights))
        reach = scores(np.where(weights > 0, boxes[:, 1], boxes[:, 0]), weights)
        return [node for node, crosses in zip(self._boxes, (reach >= level).tolist(), strict=True) if crosses]

    def add(self, query: int, spec: TopK) -> None:
        super().add(query, spec)
        self.depth = max(self.depth, self.depth_per_k * spec.k)

    def remove(self, query: int) -> None:
        super().remove(query)
        self._ceilings.pop(query, None)

    def leave(self, node: int) -> None:
        super().leave(node)
        self._boxes.pop(node, None)
        if not self._boxes:  # no query is doubted until a box comes, so that one must count as growth
            self._low, self._high = np.full_like(self._low, inf), np.full_like(self._high, -inf)
        self._sample.leave(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        if isinstance(reply, m.Sampled):
            self._sample.apply(node, reply)
        elif isinstance(reply, m.Box):
            self._grow(node, reply)

    def restart(self) -> None:
        super().restart()
        self._ceilings.clear()
        self._cut_of.clear()

    def repair(self) -> Rounds:
        """Mend for the query that is furthest from certain, until none is left. A mend only ever helps the others."""
        while doubts := self._doubts():
            region = self.bindings.region(self._low, self._high)
            while doubts and not self.bindings.admit_all():
                _, query = heappop(doubts)
                if (doubt := self._doubt(query, region)) is None:
                    continue
                heappush(doubts, doubt)
                if doubts[0] is doubt:
                    self._mend(query, region)
                    yield from self.exchange()
                    region = self.bindings.region(self._low, self._high)

    def review(self) -> None:
        width = len(self.columns)
        if self.bindings.admit_all():
            if len(self.pool) >= 4 * self.depth and self._affordable(self._spent + 2 * width * self._cut_bytes()):
                self.restart()
        elif len(self.bindings.held) > 2 * (len(self.weights) + width):
            self.restart()  # most of these cuts were made for queries that have gone
        else:
            self._raise_crowded_cuts()

    def _grow(self, node: int, box: m.Box) -> None:
        self._boxes[node] = box.low, box.high
        low, high = np.array(box.low), np.array(box.high)
        if (low < self._low).any() or (high > self._high).any():
            self._low, self._high = np.minimum(low, self._low), np.maximum(high, self._high)
            self._doubt_all()
        directions = self.bindings.rack.points
        self.bindings.offer(node, scores(np.maximum(directions * low, directions * high), np.ones(len(low))))

    def _doubt_all(self) -> None:
        self._ceilings.clear()
        self.unsure.update(self.weights)

    def _doubts(self) -> list[tuple[float, int]]:
        """Empty `unsure` into a heap of the queries that cannot be certified."""
        unsure, self.unsure = self.unsure, set()
        suspects = [query for query in unsure if self._ceiling(query) > self.pool.kth(query)]
        if not suspects or not self._boxes or self.bindings.admit_all():
            return []
        region = self.bindings.region(self._low, self._high)
        doubts = [doubt for query in suspects if (doubt := self._doubt(query, region))]
        heapify(doubts)
        return doubts

    def _doubt(self, query: int, region: Region) -> tuple[float, int] | None:
        """None if the query is certified. Otherwise the least of these goes with the greatest shortfall."""
        weights = self.weights[query]
        self._ceilings[query] = region.ceiling(weights)
        ceiling, kth = self._ceiling(query), self.pool.kth(query)
        if ceiling <= kth:
            return None
        return (kth - ceiling) / (float(np.abs(weights) @ (self._high - self._low)) or 1.0), query

    def _ceiling(self, query: int) -> float:
        own = self._cut_of.get(self.weights[query].tobytes())
        return min(self._ceilings.get(query, inf), inf if own is None else self.bindings.held[own].level)

    def _mend(self, query: int, region: Region) -> None:
        """Make the first repair that fits. Repairing one query at a time certifies many others for nothing."""
        census = self._census()
        weights = self.weights[query]
        directions = self._missing_axes(weights) or self._thin_cuts(region.tight(weights), census) or [weights]
        levels = [census.level(direction, self.depth) for direction in directions]
        cost = sum(map(self._price, directions, levels))
        if -inf in levels or not self._affordable(self._spent + cost) or len(self._cut_of) >= self.most_cuts:
            self._cut(weights, -inf)
            return
        for direction, level in zip(directions, levels, strict=True):
            self._cut(direction, level)

    def _census(self) -> Census:
        return Census(self.pool.ordinary()[1], self._sample, self.bindings)

    def _missing_axes(self, weights: Floats) -> list[Floats]:
        if len(self.weights) <= 2 * len(weights):
            return []  # so few queries are better served by a cut each
        axes = [axis + 0.0 for axis in np.diag(np.sign(weights)) if axis.any()]
        return [axis for axis in axes if axis.tobytes() not in self._cut_of]

    def _thin_cuts(self, positions: list[int], census: Census) -> list[Floats]:
        cuts = [self.bindings.held[self.bindings.rack.ids[position]] for position in positions]
        return [cut.weights for cut in cuts if 2 * census.count(cut.weights, cut.level) < self.depth]

    def _raise_crowded_cuts(self) -> None:
        census = self._census()
        for cut in list(self.bindings.held.values()):
            if census.count(cut.weights, cut.level) > 3 * self.depth:
                level = census.level(cut.weights, self.depth)
                if level > cut.level:
                    self._cut(cut.weights, level)
                    self._doubt_all()

    def _cut(self, direction: Floats, level: float) -> None:
        self._spent += self._price(direction, level)
        self.bindings.set(self._cut_of.setdefault(direction.tobytes(), next(self._ids)), direction, level)

    def _price(self, direction: Floats, level: float) -> int:
        each = LEVEL_BYTES if direction.tobytes() in self._cut_of else subscription_bytes(len(direction))
        return each * len(list(self.crossing(direction, level)))

    def _cut_bytes(self) -> int:
        return len(self.nodes) * subscription_bytes(len(self.columns))

    def _affordable(self, cost: int) -> bool:
        return cost <= self.allowance * max(self._sample.seen, len(self.pool)) * tuple_bytes(len(self.columns))
