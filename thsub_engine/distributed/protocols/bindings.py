"""The thresholds in force in one space (subscriptions, or cuts), and which nodes hold each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from thsub_engine.distributed.columns import Floats
from thsub_engine.distributed.messages import Bind, Mail, Relevel, Unbind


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
        self._space = space
        self._width = width
        self._mail = mail
        self._crossing = crossing
        self._arrays: tuple[list[int], Floats, Floats] | None = None

    def arrays(self) -> tuple[list[int], Floats, Floats]:
        """The ids, weights and levels."""
        if self._arrays is None:
            weights = np.array([binding.weights for binding in self.held.values()]).reshape(-1, self._width)
            self._arrays = list(self.held), weights, np.array([binding.level for binding in self.held.values()])
        return self._arrays

    def admit_all(self) -> bool:
        return bool(self.arrays()[2].min(initial=inf) == -inf)

    def set(self, id: int, weights: Floats, level: float) -> None:
        """Add a threshold, or move its level."""
        binding = self.held.setdefault(id, Binding(weights, level))
        if binding.level != level:
            binding.level = level
            for node in binding.nodes:
                self._mail[node].append(Relevel(self._space, id, level))
        self._arrays = None
        self._bind(id, self._crossing(weights, level), stale=False)

    def drop(self, ids: Iterable[int]) -> None:
        dropped: dict[int, list[int]] = {}
        for id in list(ids):
            for node in self.held.pop(id).nodes:
                dropped.setdefault(node, []).append(id)
            self._arrays = None
        for node, theirs in dropped.items():
            self._mail[node].append(Unbind(self._space, theirs))

    def offer(self, node: int, reach: Floats) -> None:
        """Bind to a node the thresholds that it has come to cross. `reach` is its best score under each."""
        ids, _, levels = self.arrays()
        for position in np.flatnonzero(reach >= levels).tolist():
            self._bind(ids[position], [node], stale=True)

    def leave(self, node: int) -> None:
        for binding in self.held.values():
            binding.nodes.discard(node)

    def _bind(self, id: int, nodes: Iterable[int], stale: bool) -> None:
        binding = self.held[id]
        if unbound := [node for node in nodes if node not in binding.nodes]:
            binding.nodes.update(unbound)
            order = Bind(self._space, id, binding.weights.tolist(), binding.level, stale)
            for node in unbound:
                self._mail[node].append(order)
