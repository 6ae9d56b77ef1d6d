"""Cuts: nodes send the ranked values of the rows that lie beyond a few planes, and of a thin sample.

Every unsent row is then inside a polytope. A query is certain when no point of the polytope can reach its k-th score
in the pool. Each cut is placed, with the help of the sample, so that about `depth` rows lie beyond it.
"""

from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf
from typing import ClassVar

import numpy as np

from thsub_engine._core.cluster.halfspaces import UnsentRegion, scores
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.protocols.base import Rounds, SpaceProtocol
from thsub_engine.distributed.protocols.rank_estimator import RankEstimator, RowSample
from thsub_engine.distributed.rows import Floats
from thsub_engine.distributed.traffic import LEVEL_BYTES, subscription_bytes, tuple_bytes
from thsub_engine.queries.kinds import TopK

# Numbers of rows, as multiples of `depth`.
THIN_DEPTHS = 0.5  # a cut with fewer beyond it may be lowered
CROWDED_DEPTHS = 3  # a cut with more is raised
RETRY_DEPTHS = 4  # a pool that has been taking every tuple must hold so many before cuts are tried again


class Cuts(SpaceProtocol):
    # `depth` by the number of columns, as far as the last. It is also at least `depth_per_k` times the greatest k.
    depths: ClassVar[tuple[int, ...]] = (250, 250, 250, 400, 650, 1000)
    depth_per_k: ClassVar[int] = 16
    most_cuts: ClassVar[int] = 512  # each costs every node a weighted sum for each row
    # Cuts may cost this many times what sending every tuple would have. Past that, every tuple is sent.
    allowance: ClassVar[float] = 0.5

    def __init__(self, space: int, columns: tuple[str, ...], key_width: int, outbox: m.Outbox) -> None:
        super().__init__(space, columns, key_width, outbox)
        self.depth = self.depths[min(len(columns), len(self.depths)) - 1]
        self._sample = RowSample(len(columns), max(self.depth // 2, 1))
        self._boxes: dict[int, tuple[m.Point, m.Point]] = {}
        self._low = np.full(len(columns), inf)  # of a box around all the nodes' boxes
        self._high = -self._low
        # By query: a score that every unsent row is under. Keeping these saves 12% of a round with 1,000 queries.
        self._ceilings: dict[int, float] = {}
        self._cut_of: dict[bytes, int] = {}  # by direction
        self._ids = count()
        self._spent = 0  # bytes of cuts and levels

    def opening(self) -> m.OpenSpace:
        return m.OpenSpace(self.space, self.columns, whole_rows=False, sample_stride=self._sample.stride, box=True)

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
        if not self._boxes:  # the next box must count as growth, or no query would be checked again
            self._low, self._high = np.full_like(self._low, inf), np.full_like(self._high, -inf)
        self._sample.leave(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        if isinstance(reply, m.SampleDelta):
            self._sample.apply(node, reply)
        elif isinstance(reply, m.BoundingBox):
            self._grow_box(node, reply)

    def restart(self) -> None:
        super().restart()
        self._ceilings.clear()
        self._cut_of.clear()

    def repair(self) -> Rounds:
        """Cut for the query that is furthest from certain, until none is left. A cut only ever helps the others."""
        while heap := self._shortfalls():
            region = self.thresholds.region(self._low, self._high)
            while heap and not self.thresholds.admit_all():
                _, query = heappop(heap)
                if (entry := self._shortfall(query, region)) is None:
                    continue
                heappush(heap, entry)
                if heap[0] is entry:
                    self._cut_for(query, region)
                    yield from self.exchange()
                    region = self.thresholds.region(self._low, self._high)

    def review(self) -> None:
        """Try cuts again if every tuple is being sent, start afresh if they are many, or raise the crowded ones."""
        axes = 2 * len(self.columns)  # one cut in each direction of each column
        if self.thresholds.admit_all():
            if len(self.pool) >= RETRY_DEPTHS * self.depth and self._affordable(self._spent + axes * self._cut_bytes()):
                self.restart()
        elif len(self.thresholds.held) > 2 * len(self.weights) + axes:
            self.restart()  # most of these cuts were made for queries that have gone
        else:
            self._raise_crowded_cuts()

    def _grow_box(self, node: int, box: m.BoundingBox) -> None:
        self._boxes[node] = box.low, box.high
        low, high = np.array(box.low), np.array(box.high)
        if (low < self._low).any() or (high > self._high).any():
            self._low, self._high = np.minimum(low, self._low), np.maximum(high, self._high)
            self._recheck_all()
        directions = self.thresholds.array.points
        self.thresholds.extend_to(node, scores(np.maximum(directions * low, directions * high), np.ones(len(low))))

    def _recheck_all(self) -> None:
        self._ceilings.clear()
        self.uncertain.update(self.weights)

    def _shortfalls(self) -> list[tuple[float, int]]:
        """Empty `uncertain` into a heap of the queries that are not certain, as `_shortfall` gives them."""
        uncertain, self.uncertain = self.uncertain, set()
        open_queries = [query for query in uncertain if self._ceiling(query) > self.pool.kth(query)]
        if not open_queries or not self._boxes or self.thresholds.admit_all():
            return []
        region = self.thresholds.region(self._low, self._high)
        heap = [entry for query in open_queries if (entry := self._shortfall(query, region))]
        heapify(heap)
        return heap

    def _shortfall(self, query: int, region: UnsentRegion) -> tuple[float, int] | None:
        """Minus how far the query's k-th score is under its ceiling, as a share of the scores' range; or None."""
        weights = self.weights[query]
        self._ceilings[query] = region.ceiling(weights)
        ceiling, kth = self._ceiling(query), self.pool.kth(query)
        if ceiling <= kth:
            return None
        return (kth - ceiling) / (float(np.abs(weights) @ (self._high - self._low)) or 1.0), query

    def _ceiling(self, query: int) -> float:
        """A score that every unsent row is known to be under."""
        own = self._cut_of.get(self.weights[query].tobytes())
        return min(self._ceilings.get(query, inf), inf if own is None else self.thresholds.held[own].level)

    def _cut_for(self, query: int, region: UnsentRegion) -> None:
        """Make the first repair that fits. Repairing one query at a time makes many others certain for nothing."""
        ranks = self._rank_estimator()
        weights = self.weights[query]
        directions = self._missing_axes(weights) or self._thin_cuts(region.tight(weights), ranks) or [weights]
        levels = [ranks.level(direction, self.depth) for direction in directions]
        cost = sum(map(self._cost, directions, levels))
        if -inf in levels or not self._affordable(self._spent + cost) or len(self._cut_of) >= self.most_cuts:
            self._cut(weights, -inf)
            return
        for direction, level in zip(directions, levels, strict=True):
            self._cut(direction, level)

    def _rank_estimator(self) -> RankEstimator:
        return RankEstimator(self.pool.regular()[1], self._sample, self.thresholds)

    def _missing_axes(self, weights: Floats) -> list[Floats]:
        if len(self.weights) <= 2 * len(weights):
            return []  # so few queries are better served by a cut each
        axes = [axis + 0.0 for axis in np.diag(np.sign(weights)) if axis.any()]  # adding 0.0 turns -0.0 into 0.0
        return [axis for axis in axes if axis.tobytes() not in self._cut_of]

    def _thin_cuts(self, positions: list[int], ranks: RankEstimator) -> list[Floats]:
        cuts = [self.thresholds.held[self.thresholds.array.ids[position]] for position in positions]
        return [cut.weights for cut in cuts if ranks.count(cut.weights, cut.level) < THIN_DEPTHS * self.depth]

    def _raise_crowded_cuts(self) -> None:
        ranks = self._rank_estimator()
        for cut in list(self.thresholds.held.values()):
            if ranks.count(cut.weights, cut.level) > CROWDED_DEPTHS * self.depth:
                level = ranks.level(cut.weights, self.depth)
                if level > cut.level:
                    self._cut(cut.weights, level)
                    self._recheck_all()

    def _cut(self, direction: Floats, level: float) -> None:
        self._spent += self._cost(direction, level)
        self.thresholds.set(self._cut_of.setdefault(direction.tobytes(), next(self._ids)), direction, level)

    def _cost(self, direction: Floats, level: float) -> int:
        each = LEVEL_BYTES if direction.tobytes() in self._cut_of else subscription_bytes(len(direction))
        return each * len(list(self.crossing(direction, level)))

    def _cut_bytes(self) -> int:
        return len(self.nodes) * subscription_bytes(len(self.columns))

    def _affordable(self, cost: int) -> bool:
        return cost <= self.allowance * max(self._sample.seen, len(self.pool)) * tuple_bytes(len(self.columns))
