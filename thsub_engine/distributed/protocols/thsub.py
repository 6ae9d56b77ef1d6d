"""THSUB (Udomlamlert, Hara and Nishio, 2016), with the corrections that make it exact.

Each query has a threshold no higher than its k-th score, and the pool holds every row that reaches it. Only the
dominating queries, whose areas no other's covers, are sent as subscriptions, and only to the nodes whose skylines
cross them.
"""

from collections.abc import Iterable
from math import inf, isqrt

import numpy as np

from thsub_engine._core.halfspaces import scores
from thsub_engine._core.intercepts import DominatingQueries
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.columns import LARGEST, Floats, Ints, bin_edges
from thsub_engine.distributed.protocols.base import Protocol, Rounds
from thsub_engine.distributed.protocols.region import ABSOLUTE_MARGIN, RELATIVE_MARGIN, Corner, Region

SURPLUS = 0.5  # the paper's gamma: estimation stops once no more than 1.5 k rows reach the threshold
MOST_ROUNDS = 5
CORNERS_KEPT, CORNERS_TRIED = 128, 4


class SkylineIndex:
    """The nodes' skylines. A node's best score under weights >= 0 is the score of one of its points."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._skylines: dict[int, dict[int, m.Point]] = {}
        self._blocks: dict[int, Floats] = {}
        self._joined: tuple[Ints, Floats] | None = None

    def apply(self, node: int, change: m.Frontier) -> None:
        skyline = self._skylines.setdefault(node, {})
        for id in change.removed:
            del skyline[id]
        skyline.update(zip(change.ids, change.points, strict=True))
        self._blocks.pop(node, None)
        self._joined = None

    def leave(self, node: int) -> None:
        self._skylines.pop(node, None)
        self._blocks.pop(node, None)
        self._joined = None

    def points(self) -> tuple[Ints, Floats]:
        """Each point's node, and the points."""
        if self._joined is None:
            for node in self._skylines.keys() - self._blocks.keys():
                self._blocks[node] = np.array(list(self._skylines[node].values())).reshape(-1, self._width)
            nodes = np.repeat(np.fromiter(self._blocks, np.int64), [len(block) for block in self._blocks.values()])
            self._joined = nodes, np.concatenate([np.empty((0, self._width)), *self._blocks.values()])
        return self._joined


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
        self._corners: list[Corner] = []
        self._histogram = np.zeros(0, np.int64)

    def opening(self) -> m.Open:
        return m.Open(self.space, self.columns, skyline=True)

    def crossing(self, weights: Floats, level: float) -> Iterable[int]:
        nodes, points = self._index.points()
        return set(nodes[scores(points, weights) >= level].tolist())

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
                self._index.apply(node, reply)
                if reply.points and self.bindings.held:
                    subscriptions = self.bindings.arrays()[1]
                    reach = np.max([scores(subscriptions, point) for point in np.array(reply.points)], axis=0)
                    self.bindings.offer(node, reach)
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
        _, points = self._index.points()
        if threshold == -inf or not len(points):
            return not len(points)
        region = Region(self.bindings, self._floor, np.maximum(points.max(axis=0), self._floor))

        def proves(corner: Corner) -> bool:
            return bool(region.ceilings(weights[None], corner)[0] <= threshold)

        # A query that the views answer moves no vertex, so one that was found before usually spares a linear program.
        self._corners = [corner for corner in self._corners if self.bindings.held.keys() >= set(corner.ids)]
        if self._corners:
            sums = np.array([corner.vertex for corner in self._corners]) @ weights
            if any(proves(self._corners[position]) for position in np.argsort(-sums)[:CORNERS_TRIED]):
                return True
        self._corners = [region.corner(weights), *self._corners[:CORNERS_KEPT]]
        return proves(self._corners[0])

    def _estimate(self, query: int) -> Rounds:
        """Algorithm 2: raise a safe lower bound by histograms, and subscribe to it."""
        weights, k = self.weights[query], self.ks[query]
        _, points = self._index.points()
        known = np.sort(scores(points[(np.abs(points) < LARGEST).all(axis=1)], weights))
        safe = max(self.pool.kth(query), float(known[-k]) if len(known) >= k else -inf)
        low = max(safe, float(scores(self._floor[None], weights)[0]))
        high = float(known[-1]) if len(known) else low
        # After a deletion the bound is often so near the old threshold that a histogram costs more than it can save.
        old = self._thresholds.get(query, inf)
        for _ in range(0 if old - safe < SURPLUS * (high - old) else MOST_ROUNDS):
            if high <= low:
                break
            survey = m.Survey(self.space, weights.tolist(), low, high, isqrt(k - 1) + 1)
            self._histogram = np.zeros(survey.bins, np.int64)
            for node in self.crossing(weights, low):
                self.mail[node].append(survey)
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
