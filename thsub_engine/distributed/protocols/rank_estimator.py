"""Estimates of ranks among all the cluster's rows, from the pool and a thin sample of the rest."""

from math import inf

import numpy as np

from thsub_engine._core.cluster.halfspaces import beyond, scores
from thsub_engine.distributed import messages as m
from thsub_engine.distributed.protocols.thresholds import ThresholdSet
from thsub_engine.distributed.rows import Floats, unpacked


class RowSample:
    """One in `stride` of the nodes' rows. They stay packed as they came, which makes a round 1.5 times as fast."""

    def __init__(self, width: int, stride: int) -> None:
        self.stride = stride
        self.seen = 0  # an estimate of the rows that the nodes have had
        self._width = width
        self._of_node: dict[int, tuple[bytearray, bytearray, bytearray]] = {}  # ids, values, and removed ids

    def apply(self, node: int, change: m.SampleDelta) -> None:
        if node not in self._of_node:
            self._of_node[node] = bytearray(), bytearray(), bytearray()
        ids, values, removed = self._of_node[node]
        ids += change.ids
        values += change.values
        removed += change.removed
        self.seen += self.stride * len(change.ids) // m.ID_SIZE
        if 2 * len(removed) > len(ids):
            self._compact(node)

    def leave(self, node: int) -> None:
        self._of_node.pop(node, None)

    def points(self) -> Floats:
        for node in [node for node, (_, _, removed) in self._of_node.items() if removed]:
            self._compact(node)
        return unpacked(b"".join(values for _, values, _ in self._of_node.values()), self._width)

    def _compact(self, node: int) -> None:
        packed, values, removed = self._of_node[node]
        ids = np.frombuffer(packed, np.int64)
        staying = np.isin(ids, np.frombuffer(removed, np.int64), invert=True)
        self._of_node[node] = bytearray(ids[staying]), bytearray(unpacked(values, self._width)[staying]), bytearray()


class RankEstimator:
    """Estimates ranks. A pooled row beyond some cut counts once, and a sampled row within them all `stride` times."""

    def __init__(self, pooled: Floats, sample: RowSample, cuts: ThresholdSet) -> None:
        sampled = sample.points()
        within = sampled[~beyond(sampled, cuts.array.points, cuts.array.tags)]
        self._points = np.concatenate([pooled, within])
        counted = beyond(pooled, cuts.array.points, cuts.array.tags)
        self._multiplicities = np.concatenate([counted, np.full(len(within), sample.stride)])

    def count(self, weights: Floats, level: float) -> int:
        """Count the known rows that are beyond a cut."""
        return int((scores(self._points, weights) >= level).sum())

    def level(self, weights: Floats, rank: int) -> float:
        """The score at about this rank, or -inf if there seem to be fewer rows."""
        sums = scores(self._points, weights)
        top = np.argpartition(-sums, rank)[:rank] if rank < len(sums) else np.arange(len(sums))
        order = top[np.argsort(-sums[top])]
        # These rows are real, so the score sought is no lower than theirs at that rank.
        position = min(int(np.searchsorted(np.cumsum(self._multiplicities[order]), rank)), rank - 1)
        return float(sums[order[position]]) if position < len(order) else -inf
