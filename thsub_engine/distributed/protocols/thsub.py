"""THSUB (Udomlamlert, Hara and Nishio, 2016), with the corrections that make it exact.

Each query has a threshold no higher than its k-th score, and the pool holds every row that reaches it. Only the
dominating queries, whose areas no other's covers, are sent as subscriptions, and only to the nodes whose skylines
cross them.
"""

from collections.abc import Iterable
from math import inf, isqrt

import numpy as np

from thsub_engine._core.cluster.dominating_queries import DominatingQueries
from thsub_engine._core.cluster.halfspaces import ABSOLUTE_MARGIN, RELATIVE_MARGIN, best_scores, scores
from thsub_engine._core.cluster.threshold_filter import LARGEST_VALUE
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.point_array import PointArray
from thsub_engine.distributed.protocols.base import Rounds, SpaceProtocol
from thsub_engine.distributed.rows import Floats, bin_edges, unpacked

SURPLUS = 0.5  # the paper's gamma: estimation stops once no more than 1.5 k rows reach the threshold
MOST_ROUNDS = 5  # of histograms for one threshold
CROWDED_KS = 4  # a threshold is raised once this many times k rows reach it, plus a share of `review_after`
CROWDED_SHARE = 1 / 8


class SkylineIndex:
    """The nodes' skylines. A node's best score under weights >= 0 is the score of one of its points."""

    def __init__(self, width: int) -> None:
        self._array = PointArray(width)  # tagged with their nodes
        self._irregular: set[int] = set()  # the points that stand for rows with huge values

    def __len__(self) -> int:
        return len(self._array.ids)

    def apply(self, node: int, removed: list[int], ids: list[int], points: Floats) -> None:
        self._array.remove(removed)
        self._irregular.difference_update(removed)
        if ids:
            self._array.add(ids, points, node)
            if np.abs(points).max() >= LARGEST_VALUE:
                self._irregular.update(np.compress((np.abs(points) >= LARGEST_VALUE).any(axis=1), ids).tolist())

    def leave(self, node: int) -> None:
        self.apply(node, np.compress(self._array.tags == node, self._array.ids).tolist(), [], np.empty(0))

    def top(self) -> Floats:
        """The greatest value in each column."""
        return best_scores(self._array.points, np.eye(self._array.points.shape[1]))

    def crossing(self, weights: Floats, level: float) -> set[int]:
        return set(map(int, self._array.tags[scores(self._array.points, weights) >= level].tolist()))

    def best(self, weights: Floats, k: int) -> tuple[float, float]:
        """The k-th and the best of the regular points' scores, or -inf for want of points."""
        sums = scores(self._array.points, weights)
        if self._irregular:
            sums = sums[~np.isin(self._array.ids, list(self._irregular))]
        return float(np.partition(sums, -k)[-k]) if len(sums) >= k else -inf, float(sums.max(initial=-inf))


class Thsub(SpaceProtocol):
    takes_negative_weights = False

    def __init__(self, space: int, columns: tuple[str, ...], key_width: int, outbox: m.Outbox) -> None:
        super().__init__(space, columns, key_width, outbox)
        self._index = SkylineIndex(len(columns))
        self._dominating = DominatingQueries(len(columns))
        self._levels: dict[int, float] = {}  # each query's threshold, whether or not nodes hold it
        # Intercepts compare areas only among values >= 0, so they are taken from this origin.
        self._floor = np.zeros(len(columns))
        self._floor_fell = False
        self._histogram = np.zeros(0, np.int64)

    def opening(self) -> m.OpenSpace:
        return m.OpenSpace(self.space, self.columns, skyline=True)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        return self._index.crossing(weights, level)

    def remove(self, query: int) -> None:
        if self._levels.pop(query, None) is not None:
            self._update_nodes(*self._dominating.remove([query]))
        super().remove(query)

    def leave(self, node: int) -> None:
        super().leave(node)
        self._index.leave(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        match reply:
            case m.SkylineDelta():
                points = unpacked(reply.values, len(self.columns))
                self._index.apply(node, reply.removed, reply.ids, points)
                if reply.ids and self.thresholds.held:
                    self.thresholds.extend_to(node, best_scores(points, self.thresholds.array.points))
            case m.Histogram():
                self._histogram += reply.counts
            case m.BoundingBox() if (reply.low < self._floor).any():
                self._floor = np.minimum(self._floor, reply.low)
                self._floor_fell = True

    def restart(self) -> None:
        super().restart()
        self._dominating = DominatingQueries(len(self.columns))
        self._levels.clear()

    def repair(self) -> Rounds:
        if self._floor_fell:
            self._floor_fell = False
            self.restart()
        while self.uncertain:
            # The deepest first, since their areas cover the most.
            queries, self.uncertain = sorted(self.uncertain, key=lambda query: (-self.ks[query], query)), set()
            for query in queries:
                if query not in self._levels or self.pool.kth(query) < self._levels[query]:
                    yield from self._admit(query)

    def review(self) -> None:
        """Raise the thresholds that far too many rows reach. Raising the others would cost more than it saves."""
        (_, points), spare = self.pool.regular(), CROWDED_SHARE * self.review_after
        self._set_levels(
            {
                query: self.pool.kth(query)
                for query, threshold in self._levels.items()
                if (scores(points, self.weights[query]) >= threshold).sum() > CROWDED_KS * self.ks[query] + spare
            }
        )

    def _admit(self, query: int) -> Rounds:
        """Set the threshold of a query that is new, or whose k-th score fell under it: the paper's Algorithm 1."""
        weights, threshold = self.weights[query], self.pool.kth(query)
        covered = self._dominating.is_covered(weights, self._from_floor(query, threshold))
        if not covered and not self._answered_by_views(weights, threshold):
            yield from self._estimate(query)
        else:
            self._set_levels({query: threshold})
        yield from self.exchange()

    def _answered_by_views(self, weights: Floats, threshold: float) -> bool:
        """Whether the subscriptions together leave no room for an unsent row to reach the threshold."""
        if threshold == -inf or not self._index:
            return not self._index
        region = self.thresholds.region(self._floor, np.maximum(self._index.top(), self._floor))
        return region.ceiling(weights) <= threshold

    def _estimate(self, query: int) -> Rounds:
        """Raise a safe lower bound by histograms, and make it the threshold: the paper's Algorithm 2."""
        weights, k = self.weights[query], self.ks[query]
        kth, high = self._index.best(weights, k)
        safe = max(self.pool.kth(query), kth)
        low = max(safe, float(scores(self._floor[None], weights)[0]))
        # After a deletion the bound is often so near the old threshold that a histogram costs more than it can save.
        old = self._levels.get(query, inf)
        for _ in range(0 if old - safe < SURPLUS * (high - old) else MOST_ROUNDS):
            if high <= low:
                break
            request = m.CountScores(self.space, weights.tolist(), low, high, isqrt(k - 1) + 1)
            self._histogram = np.zeros(request.bins, np.int64)
            m.broadcast(self.outbox, self.crossing(weights, low), request)
            yield from self.exchange()
            reaching = np.cumsum(self._histogram[::-1])[::-1]  # each bin's lower edge
            last = int((reaching >= k).sum()) - 1
            if last < 0:
                break
            safe = low = float(bin_edges(request)[last])
            if last == 0 or reaching[last] <= (1 + SURPLUS) * k:
                break
        self._set_levels({query: safe})

    def _set_levels(self, levels: dict[int, float]) -> None:
        self._levels.update(levels)
        weights = np.array([self.weights[query] for query in levels])
        shifted = [self._from_floor(query, threshold) for query, threshold in levels.items()]
        promoted, demoted = self._dominating.put(list(levels), weights, shifted)
        moved = (levels.keys() & self.thresholds.held.keys()).difference(demoted)
        self._update_nodes([*promoted, *moved], demoted)

    def _update_nodes(self, sent: list[int], dropped: list[int]) -> None:
        """Send some queries' thresholds before dropping others, so that no row is missed in between."""
        for query in sent:
            threshold = self._levels[query]
            self.thresholds.set(query, self.weights[query], threshold - 2 * self._slack(query, threshold))
        self.thresholds.drop(dropped)

    def _from_floor(self, query: int, threshold: float) -> float:
        """The threshold, with `_floor` as the origin."""
        return threshold - float(self.weights[query] @ self._floor) - self._slack(query, threshold)

    def _slack(self, query: int, threshold: float) -> float:
        """A margin that is more than moving the origin can lose to rounding."""
        if not self._floor.any() or abs(threshold) == inf:
            return 0.0
        return RELATIVE_MARGIN * (abs(threshold) - float(self.weights[query] @ self._floor)) + ABSOLUTE_MARGIN
