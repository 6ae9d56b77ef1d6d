"""Reads a batch for `on_error="skip"`, without the items that are not rows at all."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee
from typing import Any

import numpy as np

from thsub_engine._core.errors import InputError
from thsub_engine._core.limits import MAX_ITERATOR_ROWS, iterator_too_long
from thsub_engine._core.rejection import renumbered
from thsub_engine._core.table.table import Table
from thsub_engine.ingest.rows import Columns, _is_frame, read

Rejected = list[tuple[int, InputError]]


def read_good_rows(rows: Any, columns: Columns, most: int) -> tuple[Table, Rejected]:
    """Convert a batch as `read` does, and list the position and the error of each item that cannot be converted."""
    if type(rows) is not list and not _comes_row_by_row(rows):
        return read(rows, columns, True, most), []
    rows, again = tee(rows) if isinstance(rows, Iterator) else (rows, rows)
    try:
        return read(rows, columns, True, most), []
    except InputError:
        rejected: Rejected = []
        batch = read(list(_readable(again, columns, rejected)), columns, True, most)
        if not rejected:  # the iterator itself raised it
            raise
        return batch, rejected


def _comes_row_by_row(rows: Any) -> bool:
    if isinstance(rows, np.ndarray):
        return rows.ndim == 1 and not rows.dtype.names
    return isinstance(rows, Iterable) and not (isinstance(rows, str | bytes | Mapping | Table) or _is_frame(rows))


def _readable(rows: Iterable[Any], columns: Columns, rejected: Rejected) -> Iterator[Any]:
    """Yield the rows that can be converted, and add the others to `rejected`."""
    for position, row in enumerate(rows):
        if position == MAX_ITERATOR_ROWS and isinstance(rows, Iterator):
            raise iterator_too_long()
        try:
            Table.from_rows([row], columns)
        except InputError as error:
            rejected.append((position, renumbered(error, position.__add__, 0)))
        else:
            yield row
