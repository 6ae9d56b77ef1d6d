"""Reads a node's own source in a feed, and keeps a digest by which a replay can be checked."""

from collections.abc import Iterator, Mapping
from typing import Any
from zlib import crc32

import numpy as np

from thsub_engine._core.table.table import Table
from thsub_engine.distributed.messages import Source, SourcePosition


class SourceReader:
    def __init__(self, source: Source, node: int, start: SourcePosition, key: tuple[str, ...]) -> None:
        self.position = start
        self._batches = _batches(source, node, start.batches)
        self._key = key

    def next_batch(self) -> Any | None:
        """The next batch, in any form that `push` takes, or None at the end. A lone row is a batch of one."""
        for batch in self._batches:
            return [] if batch is None else [batch] if _is_row(batch) else batch
        return None

    def accept(self, rows: Table) -> None:
        """Move the position past a batch that has been pushed."""
        ends = list(rows.select(self._key).take([0, len(rows) - 1])) if len(rows) else []
        digest = crc32(repr((len(rows), ends)).encode(), self.position.digest)
        self.position = SourcePosition(self.position.batches + 1, self.position.rows + len(rows), digest)


def _batches(source: Source, node: int, start: int) -> Iterator[Any]:
    """Open a source at the first read, and let go of it after the last."""
    yield from source(node, start)


def _is_row(batch: object) -> bool:
    return isinstance(batch, Mapping) and any(value is None or np.isscalar(value) for value in batch.values())
