"""The thresholds in force in one space (subscriptions, or cuts), and which nodes hold each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from thsub_engine._core.cluster.halfspaces import UnsentRegion
from thsub_engine.distributed.messages import AddThreshold, DropThresholds, Outbox, SetLevel, broadcast
from thsub_engine.distributed.point_array import PointArray
from thsub_engine.distributed.rows import Floats


@dataclass
class NodeThreshold:
    weights: Floats
    level: float
    nodes: set[int] = field(default_factory=set)  # that hold it


class ThresholdSet:
    """Sends thresholds to nodes, so that every row whose score reaches one comes to the pool.

    A threshold goes only to the nodes that may have such a row. `crossing(weights, level)` names them.
    """

    def __init__(
        self, space: int, width: int, outbox: Outbox, crossing: Callable[[Floats, float], Iterable[int]]
    ) -> None:
        self.held: dict[int, NodeThreshold] = {}
        self.array = PointArray(width)  # the weights, tagged with their levels
        self._space = space
        self._outbox = outbox
        self._crossing = crossing

    def admit_all(self) -> bool:
        """Whether some level is -inf, so that every row is sent."""
        return bool(self.array.tags.min(initial=inf) == -inf)

    def region(self, low: Floats, high: Floats) -> UnsentRegion:
        """The part of a box in which an unsent row may be, until a threshold changes. No level may be -inf."""
        return UnsentRegion(self.array.points, self.array.tags, low, high)

    def set(self, id: int, weights: Floats, level: float) -> None:
        """Add a threshold, or move its level."""
        threshold = self.held.setdefault(id, NodeThreshold(weights, level))
        if threshold.level != level:
            threshold.level = level
            broadcast(self._outbox, threshold.nodes, SetLevel(self._space, id, level))
            self.array.remove([id])
        if id not in self.array:
            self.array.add([id], weights, level)
        self._send(id, self._crossing(weights, level), stale=False)

    def drop(self, ids: Iterable[int]) -> None:
        dropped: dict[int, list[int]] = {}
        for id in list(ids):
            for node in self.held.pop(id).nodes:
                dropped.setdefault(node, []).append(id)
            self.array.remove([id])
        for node, theirs in dropped.items():
            self._outbox[node].append(DropThresholds(self._space, theirs))

    def extend_to(self, node: int, best_scores: Floats) -> None:
        """Send a node the thresholds that it has come to cross. `best_scores` is its best score under each."""
        for position in np.flatnonzero(best_scores >= self.array.tags).tolist():
            self._send(self.array.ids[position], [node], stale=True)

    def leave(self, node: int) -> None:
        for threshold in self.held.values():
            threshold.nodes.discard(node)

    def _send(self, id: int, nodes: Iterable[int], stale: bool) -> None:
        threshold = self.held[id]
        if lacking := [node for node in nodes if node not in threshold.nodes]:
            threshold.nodes.update(lacking)
            broadcast(
                self._outbox, lacking, AddThreshold(self._space, id, threshold.weights.tolist(), threshold.level, stale)
            )
