"""Points that come and go by id, kept in one array for the kernels to scan."""

from collections.abc import Iterable

import numpy as np

from thsub_engine.distributed.rows import Floats


class PointArray:
    """Points with one more number each, their tag. A change costs O(1) for each point, and may reorder them."""

    def __init__(self, width: int) -> None:
        self.ids: list[int] = []
        self._positions: dict[int, int] = {}
        self._points = np.empty((0, width))
        self._tags = np.empty(0)

    def __contains__(self, id: int) -> bool:
        return id in self._positions

    @property
    def points(self) -> Floats:
        return self._points[: len(self.ids)]

    @property
    def tags(self) -> Floats:
        return self._tags[: len(self.ids)]

    def positions(self, ids: Iterable[int]) -> list[int]:
        return [self._positions[id] for id in ids]

    def add(self, ids: list[int], points: Floats, tag: float) -> None:
        start, stop = len(self.ids), len(self.ids) + len(ids)
        if stop > len(self._tags):
            self._points = np.resize(self._points, (2 * stop, self._points.shape[1]))
            self._tags = np.resize(self._tags, 2 * stop)
        self._points[start:stop], self._tags[start:stop] = points, tag
        self._positions.update(zip(ids, range(start, stop), strict=True))
        self.ids += ids

    def remove(self, ids: Iterable[int]) -> None:
        for id in ids:
            position, last = self._positions.pop(id), self.ids.pop()
            if last != id:
                self.ids[position], self._positions[last] = last, position
                self._points[position], self._tags[position] = self._points[len(self.ids)], self._tags[len(self.ids)]
