"""A node's reading of its own source."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np

from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Position

# `source(node, start)` gives a node's batches, leaving out the first `start`.
Source: TypeAlias = Callable[[int, int], Iterable[Any]]


class Reader:
    def __init__(self, source: Source, node: int, start: Position, key: tuple[str, ...]) -> None:
        self.position = start
        self._batches = _batches(source, node, start.batches)
        self._key = key

    def next_batch(self) -> Any | None:
        """The next batch, in any form that `push` takes, or None at the end. A lone row is a batch of one."""
        for batch in self._batches:
            return [] if batch is None else [batch] if _is_row(batch) else batch
        return None

    def accept(self, rows: Table) -> None:
        ends = list(rows.select(self._key).take([0, len(rows) - 1])) if len(rows) else []
        digest = crc32(repr((len(rows), ends)).encode(), self.position.digest)
        self.position = Position(self.position.batches + 1, self.position.rows + len(rows), digest)


def _batches(source: Source, node: int, start: int) -> Iterator[Any]:
    """Open a source at the first read, and let go of it after the last."""
    yield from source(node, start)


def _is_row(batch: object) -> bool:
    return isinstance(batch, Mapping) and any(value is None or np.isscalar(value) for value in batch.values())
