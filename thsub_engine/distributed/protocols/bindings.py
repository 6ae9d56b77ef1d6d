"""The thresholds in force in one space (subscriptions, or cuts), and which nodes hold each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from thsub_engine._core.cluster.region import Region
from thsub_engine.distributed.columns import Floats
from thsub_engine.distributed.messages import Bind, Mail, Relevel, Unbind, broadcast
from thsub_engine.distributed.protocols.rack import Rack


@dataclass
class Binding:
    weights: Floats
    level: float
    nodes: set[int] = field(default_factory=set)


class Bindings:
    """Keeps one rule: every row whose weighted sum reaches a level is sent.

    A threshold goes only to the nodes that may have such a row. `crossing(weights, level)` names them.
    """

    def __init__(self, space: int, width: int, mail: Mail, crossing: Callable[[Floats, float], Iterable[int]]) -> None:
        self.held: dict[int, Binding] = {}
        self.rack = Rack(width)  # the weights, with the levels as their marks
        self._space = space
        self._mail = mail
        self._crossing = crossing

    def admit_all(self) -> bool:
        return bool(self.rack.marks.min(initial=inf) == -inf)

    def region(self, low: Floats, high: Floats) -> Region:
        """Where in a box an unsent row may be, until a threshold changes. No level may be -inf."""
        return Region(self.rack.points, self.rack.marks, low, high)

    def set(self, id: int, weights: Floats, level: float) -> None:
        """Add a threshold, or move its level."""
        binding = self.held.setdefault(id, Binding(weights, level))
        if binding.level != level:
            binding.level = level
            broadcast(self._mail, binding.nodes, Relevel(self._space, id, level))
            self.rack.remove([id])
        if id not in self.rack:
            self.rack.add([id], weights, level)
        self._bind(id, self._crossing(weights, level), stale=False)

    def drop(self, ids: Iterable[int]) -> None:
        dropped: dict[int, list[int]] = {}
        for id in list(ids):
            for node in self.held.pop(id).nodes:
                dropped.setdefault(node, []).append(id)
            self.rack.remove([id])
        for node, theirs in dropped.items():
            self._mail[node].append(Unbind(self._space, theirs))

    def offer(self, node: int, reach: Floats) -> None:
        """Bind to a node the thresholds that it has come to cross. `reach` is its best score under each."""
        for position in np.flatnonzero(reach >= self.rack.marks).tolist():
            self._bind(self.rack.ids[position], [node], stale=True)

    def leave(self, node: int) -> None:
        for binding in self.held.values():
            binding.nodes.discard(node)

    def _bind(self, id: int, nodes: Iterable[int], stale: bool) -> None:
        binding = self.held[id]
        if unbound := [node for node in nodes if node not in binding.nodes]:
            binding.nodes.update(unbound)
            broadcast(self._mail, unbound, Bind(self._space, id, binding.weights.tolist(), binding.level, stale))
