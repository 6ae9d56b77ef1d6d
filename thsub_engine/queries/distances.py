"""Distances from a point, which stand in a query wherever the name of a numeric column can."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from thsub_engine._core.errors import LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_RANKED_COLUMNS, OUTPUT_NAMES
from thsub_engine._core.table import scalars
from thsub_engine.queries.conditions import Range, plain_text, simple_conditions, unwrapped

POLE = 90.0  # degrees of latitude


@dataclass(frozen=True, slots=True, init=False, repr=False)
class BaseDistance:
    """The base of `Distance` and `GeoDistance`: the distance of each row from one point."""

    is_geo: ClassVar[bool] = False
    columns: tuple[str, ...]  # that hold a row's coordinates
    point: tuple[float, ...]  # one coordinate for each column

    def _set(self, columns: Iterable[object], point: Iterable[float]) -> None:
        names = tuple(_checked_column(column, type(self).__name__) for column in columns)
        object.__setattr__(self, "columns", names)
        object.__setattr__(self, "point", tuple(point))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form."""
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return distance_from_dict, (self.to_dict(),)


class Distance(BaseDistance):
    """The Euclidean distance from a point, which is given as a mapping of column names to coordinates."""

    __slots__ = ()

    def __init__(self, point: Mapping[str, float]) -> None:
        if not isinstance(point, Mapping) or not point:
            raise QueryError(f"Distance({short_repr(point)}): give a mapping of column names to coordinates")
        if len(point) > MAX_RANKED_COLUMNS:
            raise LimitError(f"Distance has {len(point):,} columns, and the limit is {MAX_RANKED_COLUMNS}")
        names = sorted(_checked_column(name, "Distance") for name in point)
        self._set(names, (_checked_coordinate(point[name], f"Distance: {short_repr(name)}") for name in names))

    def to_dict(self) -> dict[str, Any]:
        return {"distance": dict(zip(self.columns, self.point, strict=True))}

    def __repr__(self) -> str:
        return f"Distance({self.to_dict()['distance']!r})"


class GeoDistance(BaseDistance):
    """The kilometres over the Earth from a place, in degrees. `lat` and `lon` name the rows' columns."""

    __slots__ = ()
    is_geo = True

    def __init__(self, latitude: float, longitude: float, lat: str = "lat", lon: str = "lon") -> None:
        north = _checked_coordinate(latitude, "GeoDistance: the latitude")
        east = _checked_coordinate(longitude, "GeoDistance: the longitude")
        if abs(north) > POLE:
            raise QueryError(
                f"GeoDistance: the latitude is {short_repr(latitude)}; give -90 to 90 degrees, before the longitude"
            )
        self._set((lat, lon), (north, east))
        if lat == lon:
            raise QueryError(f"GeoDistance: lat= and lon= both name {short_repr(lat)}; give two columns")

    def to_dict(self) -> dict[str, Any]:
        return {"geo_distance": dict(zip(GEO_ARGUMENTS, (*self.point, *self.columns), strict=True))}

    def __repr__(self) -> str:
        (latitude, longitude), (lat, lon) = self.point, self.columns
        names = "" if (lat, lon) == ("lat", "lon") else f", {lat=}, {lon=}"
        return f"GeoDistance({latitude!r}, {longitude!r}{names})"


GEO_ARGUMENTS = ("latitude", "longitude", "lat", "lon")

Operand: TypeAlias = str | BaseDistance  # what a query ranks, orders or tests by: a column's name, or a distance


def distance_from_dict(form: Mapping[str, Any]) -> BaseDistance:
    """Make a distance from its JSON form."""
    if form.keys() == {"distance"}:
        return Distance(form["distance"])
    arguments = form["geo_distance"] if form.keys() == {"geo_distance"} else None
    if isinstance(arguments, Mapping) and {"latitude", "longitude"} <= arguments.keys() <= set(GEO_ARGUMENTS):
        return GeoDistance(**arguments)
    raise QueryError(
        f'{short_repr(form)} is not a column or a distance; give a name, {{"distance": {{name: coordinate}}}} or '
        '{"geo_distance": {"latitude":, "longitude":}}'
    )


def sorted_operands(operands: Iterable[Operand]) -> tuple[Operand, ...]:
    """Sort as a score adds up: the columns by name, and then the distances by their JSON forms."""
    names: list[str] = []
    distances: list[BaseDistance] = []
    for operand in operands:
        names.append(operand) if isinstance(operand, str) else distances.append(operand)
    if len(distances) > 1:
        distances.sort(key=lambda distance: json.dumps(distance.to_dict(), sort_keys=True))
    return (*sorted(names), *distances)


def columns_of(operands: Iterable[Operand]) -> tuple[str, ...]:
    """The columns that these operands read, each once."""
    names = [name for operand in operands for name in ((operand,) if isinstance(operand, str) else operand.columns)]
    return tuple(dict.fromkeys(names))


def check_distance_condition(condition: object, label: str) -> None:
    """Refuse a checked condition that compares a distance with anything but numbers."""
    for part in simple_conditions(condition):
        test, _ = unwrapped(part)
        if not all(map(_is_number_or_missing, (test.low, test.high) if isinstance(test, Range) else test)):
            raise QueryError(f"{label}: a distance is a number, and cannot meet {short_repr(part)}; give Range(high=5)")


def _is_number_or_missing(value: object) -> bool:
    return value is None or bool(scalars.measure(value)[0] & scalars.NUMBERS)


def as_float(value: object) -> float:
    """Convert a number to a float. Anything else, and an integer too large for one, gives NaN."""
    family, size = scalars.measure(value)
    if not family & scalars.NUMBERS or size is None or (isinstance(size, int) and abs(size) > sys.float_info.max):
        return math.nan
    return float(size)


def _checked_coordinate(value: object, label: str) -> float:
    coordinate = as_float(value)
    if not math.isfinite(coordinate):
        raise QueryError(f"{label} is {short_repr(value)}; give a finite number")
    return coordinate or 0.0  # -0.0 would have another JSON form


def _checked_column(name: object, label: str) -> str:
    if not isinstance(name, str):
        raise QueryError(f"{label}: {short_repr(name)} is not a column name; give text")
    if name in OUTPUT_NAMES:
        raise QueryError(f"{label} names {name!r}, which only the output has; name a column of coordinates")
    return plain_text(name)
