"""Gives predicates their inputs from a batch, and adds their verdicts to it as columns."""

from collections.abc import Collection, Iterable, Mapping, Sized
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thsub_engine import ingest
from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, did_you_mean, short_repr
from thsub_engine._core.table.scalars import measure
from thsub_engine._core.table.table import Table


class FilterInput:
    """A batch in any form. It becomes a table only if columns are needed, so other rows may be any objects."""

    def __init__(self, given: Any) -> None:
        self._by_row = _is_iterable_of_rows(given)
        self._given: Table | list[Any] = _listed(given) if self._by_row else ingest.read(given)
        self._values: dict[str, list[Any]] = {}
        self.count = len(self._given)

    @cached_property
    def _records(self) -> list[Any]:
        return list(self._given)

    @cached_property
    def _table(self) -> Table:
        return self._given if isinstance(self._given, Table) else ingest.read(self._given)

    def inputs(self, positions: list[int], column: str | None) -> tuple[list[int], list[Any]]:
        """Return the positions with a value in `column`, and those values; with no column, all, and their rows."""
        if column is None:
            return positions, list(map(self._records.__getitem__, positions))
        if column not in self._values:
            self._values[column] = self._column(column)
        values = self._values[column]
        present = [position for position in positions if values[position] is not None]
        return present, list(map(values.__getitem__, present))

    def check_unused(self, names: Collection[str]) -> None:
        for name in self._table.columns:
            if name in names:
                raise InputError(
                    f"the rows already have a column {short_repr(name)}; rename that filter query", column=name
                )

    def with_columns(self, verdicts: dict[str, NDArray[np.bool_]]) -> Table:
        return self._table.beside(ingest.read(verdicts)) if verdicts else self._table

    def _column(self, name: str) -> list[Any]:
        """A column's values, with None if missing. A row may lack a field, but a table must have the column."""
        if name in self._table.columns:
            return [value if measure(value)[0] else None for value in self._table.tolist(name)]
        if self._by_row:
            return [None] * self.count
        advice = did_you_mean(name, self._table.columns)
        raise InputError(f"a predicate tests column {short_repr(name)}, which the rows lack{advice}", column=name)


def _listed(rows: Iterable[Any]) -> list[Any]:
    if isinstance(rows, Sized):
        return list(rows)
    listed = list(islice(rows, limits.MAX_ITERATOR_ROWS + 1))
    if len(listed) > limits.MAX_ITERATOR_ROWS:
        raise limits.iterator_too_long()
    return listed


def _is_iterable_of_rows(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim > 0 and not given.dtype.names
    return isinstance(given, Iterable) and not (isinstance(given, Mapping | str | bytes) or hasattr(given, "columns"))
