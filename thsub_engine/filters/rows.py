"""A batch as predicates see it, and the same batch with verdicts added. Nothing is converted until it is asked for."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from difflib import get_close_matches
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.errors import InputError, brief

Verdicts: TypeAlias = dict[str, NDArray[np.bool_]]


def as_rows(rows: Any) -> "Rows":
    if isinstance(rows, np.ndarray) and rows.dtype.names:
        rows = {name: rows[name] for name in rows.dtype.names}
    if isinstance(rows, Mapping):
        return _Columns(rows)
    if hasattr(rows, "columns"):
        import narwhals as nw

        if isinstance(frame := nw.from_native(rows, eager_only=True, pass_through=True), nw.DataFrame):
            return _Frame(frame)
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise InputError(f"rows must be an iterable of rows, a mapping of columns or a data frame, not {brief(rows)}")
    return _Records(list(rows))


class Rows(ABC):
    def __init__(self, count: int) -> None:
        self.count = count
        self._values: dict[str, list[Any]] = {}

    def inputs(self, positions: list[int], column: str | None) -> tuple[list[int], list[Any]]:
        """Those of the positions that have something to test, and for each its row or its value in `column`."""
        if column is None:
            return positions, list(map(self.records.__getitem__, positions))
        if column not in self._values:
            self._values[column] = [None if _is_missing(value) else value for value in self._column(column)]
        values = self._values[column]
        present = [position for position in positions if values[position] is not None]
        return present, list(map(values.__getitem__, present))

    def check_free(self, names: Collection[str]) -> None:
        for name in self._names():
            if name in names:
                raise InputError(f"the rows already have a column {brief(name)}; rename that filter query", column=name)

    def _check_held(self, column: str) -> None:
        if column not in self._names():
            nearest = get_close_matches(column, map(str, self._names()), 1, 0)
            advice = f"; did you mean {brief(nearest[0])}?" if nearest else ""
            raise InputError(f"a predicate tests column {brief(column)}, which the rows lack{advice}", column=column)

    @cached_property
    @abstractmethod
    def records(self) -> list[Any]: ...

    @abstractmethod
    def with_columns(self, verdicts: Verdicts) -> Any: ...

    @abstractmethod
    def _names(self) -> Collection[str]: ...

    @abstractmethod
    def _column(self, column: str) -> Iterable[Any]: ...


class _Records(Rows):
    def __init__(self, rows: list[Any]) -> None:
        super().__init__(len(rows))
        self._rows = rows

    @cached_property
    def records(self) -> list[Any]:
        return self._rows

    @cached_property
    def _mappings(self) -> list[Mapping[str, Any]]:
        return [_as_mapping(row, position) for position, row in enumerate(self._rows)]

    def with_columns(self, verdicts: Verdicts) -> list[dict[str, Any]]:
        rows = [dict(row) for row in self._mappings]
        for name, column in verdicts.items():
            for row, verdict in zip(rows, column.tolist(), strict=True):
                row[name] = verdict
        return rows

    def _names(self) -> Collection[str]:
        return {name for row in self._mappings for name in row}

    def _column(self, column: str) -> Iterable[Any]:
        return (row.get(column) for row in self._mappings)


class _Columns(Rows):
    def __init__(self, columns: Mapping[str, Any]) -> None:
        for name, column in columns.items():
            if isinstance(column, str | bytes | Mapping) or not hasattr(column, "__len__"):
                problem = f"column {brief(name)} is {brief(column)}, not a sequence"
                raise InputError(f"{problem}; to give one row, put it in a list", column=name)
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise InputError(f"the columns must have one length, not {brief(lengths)}")
        super().__init__(max(lengths.values(), default=0))
        self._columns = columns

    @cached_property
    def records(self) -> list[Any]:
        return [
            dict(zip(self._columns, row, strict=True)) for row in zip(*map(self._column, self._columns), strict=True)
        ]

    def with_columns(self, verdicts: Verdicts) -> dict[str, Any]:
        return {**self._columns, **verdicts}

    def _names(self) -> Collection[str]:
        return self._columns

    def _column(self, column: str) -> Iterable[Any]:
        self._check_held(column)
        values = self._columns[column]
        if isinstance(values, np.ndarray):
            return list(values if values.dtype.kind in "mM" else values.tolist())  # tolist turns nanoseconds into ints
        if isinstance(values, list | tuple | range):
            return values
        import narwhals as nw

        series = nw.from_native(values, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return _series_values(series)
        return list(values.to_pylist() if hasattr(values, "to_pylist") else values)


class _Frame(Rows):
    def __init__(self, frame: Any) -> None:
        super().__init__(len(frame))
        self._frame = frame

    @cached_property
    def records(self) -> list[Any]:
        return _Columns({name: self._column(name) for name in self._names()}).records

    def with_columns(self, verdicts: Verdicts) -> Any:
        import narwhals as nw

        added = [nw.new_series(name, column, backend=self._frame.implementation) for name, column in verdicts.items()]
        return self._frame.with_columns(added).to_native()

    def _names(self) -> Collection[str]:
        return list(self._frame.columns)

    def _column(self, column: str) -> Iterable[Any]:
        self._check_held(column)
        return _series_values(self._frame.get_column(column))


def _series_values(series: Any) -> list[Any]:
    return [None if null else value for value, null in zip(series.to_list(), series.is_null().to_list(), strict=True)]


def _as_mapping(row: Any, position: int) -> Mapping[str, Any]:
    if isinstance(row, Mapping):
        return row
    if dataclasses.is_dataclass(row):
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    if isinstance(row, tuple) and hasattr(row, "_fields"):
        return dict(zip(row._fields, row, strict=True))
    advice = "give mappings, dataclasses or named tuples"
    raise InputError(f"row {position} is {brief(row)}, which has no named columns; {advice}", position)


def _is_missing(value: object) -> bool:
    """NaN and NaT are not equal to themselves, and pandas' NA will not say."""
    if isinstance(value, float | np.floating | np.datetime64 | np.timedelta64 | datetime):
        return bool(value != value)
    return type(value).__name__ == "NAType"
