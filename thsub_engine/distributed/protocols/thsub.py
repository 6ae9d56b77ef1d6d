"""THSUB (Udomlamlert, Hara and Nishio, 2016), with the corrections that make it exact.

Each query has a threshold no higher than its k-th score, and the pool holds every row that reaches it. Only the
dominating queries, whose areas no other's covers, are sent as subscriptions, and only to the nodes whose skylines
cross them.
"""

from collections.abc import Iterable
from math import inf, isqrt

import numpy as np

from thsub_engine._core.cluster.halfspaces import best_scores, scores
from thsub_engine._core.cluster.intercepts import DominatingQueries
from thsub_engine._core.cluster.region import ABSOLUTE_MARGIN, RELATIVE_MARGIN
from thsub_engine._core.cluster.sifter import LARGEST
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import Floats, bin_edges, unpacked
from thsub_engine.distributed.protocols.base import Protocol, Rounds
from thsub_engine.distributed.protocols.rack import Rack

SURPLUS = 0.5  # the paper's gamma: estimation stops once no more than 1.5 k rows reach the threshold
MOST_ROUNDS = 5


class SkylineIndex:
    """The nodes' skylines. A node's best score under weights >= 0 is the score of one of its points."""

    def __init__(self, width: int) -> None:
        self._rack = Rack(width)  # with their nodes as marks
        self._odd: set[int] = set()  # the points that stand for rows with huge values
        self._top: Floats | None = None
        self._scored: tuple[Floats, Floats] | None = None  # a query asks several times for the same scores

    def __len__(self) -> int:
        return len(self._rack.ids)

    def apply(self, node: int, removed: list[int], ids: list[int], points: Floats) -> None:
        self._rack.remove(removed)
        self._odd.difference_update(removed)
        if ids:
            self._rack.add(ids, points, node)
            if np.abs(points).max() >= LARGEST:
                self._odd.update(np.compress((np.abs(points) >= LARGEST).any(axis=1), ids).tolist())
        self._top = self._scored = None

    def leave(self, node: int) -> None:
        self.apply(node, np.compress(self._rack.marks == node, self._rack.ids).tolist(), [], np.empty(0))

    def top(self) -> Floats:
        """The greatest value in each column."""
        if self._top is None:
            self._top = best_scores(self._rack.points, np.eye(self._rack.points.shape[1]))
        return self._top

    def crossing(self, weights: Floats, level: float) -> set[int]:
        return set(map(int, self._rack.marks[self._scores(weights) >= level].tolist()))

    def best(self, weights: Floats, k: int) -> tuple[float, float]:
        """The k-th and the best of the ordinary points' scores, or -inf for want of points."""
        sums = self._scores(weights)
        if self._odd:
            sums = sums[~np.isin(self._rack.ids, list(self._odd))]
        return float(np.partition(sums, -k)[-k]) if len(sums) >= k else -inf, float(sums.max(initial=-inf))

    def _scores(self, weights: Floats) -> Floats:
        if self._scored is None or self._scored[0] is not weights:
            self._scored = weights, scores(self._rack.points, weights)
        return self._scored[1]


class Thsub(Protocol):
    takes_negative_weights = False

    def __init__(self, space: int, columns: tuple[str, ...], mail: m.Mail) -> None:
        super().__init__(space, columns, mail)
        self._index = SkylineIndex(len(columns))
        self._dominating = DominatingQueries(len(columns))
        self._thresholds: dict[int, float] = {}
        # Intercepts compare areas only among values >= 0, so they are taken from this origin.
        self._floor = np.zeros(len(columns))
        self._floor_fell = False
        self._histogram = np.zeros(0, np.int64)

    def opening(self) -> m.Open:
        return m.Open(self.space, self.columns, skyline=True)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        return self._index.crossing(weights, level)

    def remove(self, query: int) -> None:
        if self._thresholds.pop(query, None) is not None:
            self._rebind(*self._dominating.remove([query]))
        super().remove(query)

    def leave(self, node: int) -> None:
        super().leave(node)
        self._index.leave(node)

    def receive(self, node: int, reply: m.SpaceReply) -> None:
        super().receive(node, reply)
        match reply:
            case m.Frontier():
                points = unpacked(reply.values, len(self.columns))
                self._index.apply(node, reply.removed, reply.ids, points)
                if reply.ids and self.bindings.held:
                    self.bindings.offer(node, best_scores(points, self.bindings.rack.points))
            case m.Histogram():
                self._histogram += reply.counts
            case m.Box() if (reply.low < self._floor).any():
                self._floor = np.minimum(self._floor, reply.low)
                self._floor_fell = True

    def restart(self) -> None:
        super().restart()
        self._dominating = DominatingQueries(len(self.columns))
        self._thresholds.clear()

    def repair(self) -> Rounds:
        if self._floor_fell:
            self._floor_fell = False
            self.restart()
        while self.unsure:
            # The deepest first, since their areas cover the most.
            doubted, self.unsure = sorted(self.unsure, key=lambda query: (-self.ks[query], query)), set()
            for query in doubted:
                if query not in self._thresholds or self.pool.kth(query) < self._thresholds[query]:
                    yield from self._admit(query)

    def review(self) -> None:
        """Raising a threshold costs more than it saves, unless the query has come to draw far too many rows."""
        _, points = self.pool.ordinary()
        self._set_thresholds(
            {
                query: self.pool.kth(query)
                for query, threshold in self._thresholds.items()
                if (scores(points, self.weights[query]) >= threshold).sum() > 4 * self.ks[query] + self.review_after / 8
            }
        )

    def _admit(self, query: int) -> Rounds:
        """Algorithm 1, for a query that is new or whose k-th score has fallen under its threshold."""
        weights, threshold = self.weights[query], self.pool.kth(query)
        covered = self._dominating.covering(weights, self._from_floor(query, threshold)) is not None
        if not covered and not self._answered_by_views(weights, threshold):
            yield from self._estimate(query)
        else:
            self._set_thresholds({query: threshold})
        yield from self.exchange()

    def _answered_by_views(self, weights: Floats, threshold: float) -> bool:
        """Whether the subscriptions together leave no room for an unsent row to reach the threshold."""
        if threshold == -inf or not self._index:
            return not self._index
        region = self.bindings.region(self._floor, np.maximum(self._index.top(), self._floor))
        return region.ceiling(weights) <= threshold

    def _estimate(self, query: int) -> Rounds:
        """Algorithm 2: raise a safe lower bound by histograms, and subscribe to it."""
        weights, k = self.weights[query], self.ks[query]
        kth, high = self._index.best(weights, k)
        safe = max(self.pool.kth(query), kth)
        low = max(safe, float(scores(self._floor[None], weights)[0]))
        # After a deletion the bound is often so near the old threshold that a histogram costs more than it can save.
        old = self._thresholds.get(query, inf)
        for _ in range(0 if old - safe < SURPLUS * (high - old) else MOST_ROUNDS):
            if high <= low:
                break
            survey = m.Survey(self.space, weights.tolist(), low, high, isqrt(k - 1) + 1)
            self._histogram = np.zeros(survey.bins, np.int64)
            m.broadcast(self.mail, self.crossing(weights, low), survey)
            yield from self.exchange()
            reaching = np.cumsum(self._histogram[::-1])[::-1]  # each bin's lower edge
            last = int((reaching >= k).sum()) - 1
            if last < 0:
                break
            safe = low = float(bin_edges(survey)[last])
            if last == 0 or reaching[last] <= (1 + SURPLUS) * k:
                break
        self._set_thresholds({query: safe})

    def _set_thresholds(self, thresholds: dict[int, float]) -> None:
        self._thresholds.update(thresholds)
        weights = np.array([self.weights[query] for query in thresholds])
        shifted = [self._from_floor(query, threshold) for query, threshold in thresholds.items()]
        promoted, demoted = self._dominating.put(list(thresholds), weights, shifted)
        moved = (thresholds.keys() & self.bindings.held.keys()).difference(demoted)
        self._rebind([*promoted, *moved], demoted)

    def _rebind(self, bound: list[int], unbound: list[int]) -> None:
        for query in bound:
            threshold = self._thresholds[query]
            self.bindings.set(query, self.weights[query], threshold - 2 * self._slack(query, threshold))
        self.bindings.drop(unbound)

    def _from_floor(self, query: int, threshold: float) -> float:
        return threshold - float(self.weights[query] @ self._floor) - self._slack(query, threshold)

    def _slack(self, query: int, threshold: float) -> float:
        """More than moving the origin can lose to rounding."""
        if not self._floor.any() or abs(threshold) == inf:
            return 0.0
        return RELATIVE_MARGIN * (abs(threshold) - float(self.weights[query] @ self._floor)) + ABSOLUTE_MARGIN
