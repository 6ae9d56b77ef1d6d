"""The arguments that queries and `GroupBy` have in common: lists of columns, and `where`."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NoReturn, TypeAlias, TypeVar

from thsub_engine._core.errors import LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_COLUMNS
from thsub_engine.queries.conditions import checked_condition, plain_text
from thsub_engine.queries.distances import BaseDistance, Operand, check_distance_condition, columns_of, sorted_operands

Names: TypeAlias = str | Iterable[str] | None
Operands: TypeAlias = Operand | Iterable[Operand] | None
Where: TypeAlias = Mapping[Any, Any] | None  # keyed by operands; a narrower type would refuse a `dict[str, ...]`
Weights: TypeAlias = Mapping[Any, float] | None  # likewise
K = TypeVar("K")
V = TypeVar("V")


class FrozenMap(dict[K, V]):
    """A dict that cannot change, and so has a hash."""

    __slots__ = ()

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError("a query cannot be changed; make a new one")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenMap, (dict(self),)


NOTHING: FrozenMap[Any, Any] = FrozenMap()  # the `where` or `weights` of every query that has none


def column_names(names: Names, label: str) -> tuple[str, ...]:
    """Check a column name or several, and return them without repeats. Those of a set are sorted."""
    operands = checked_operands(names, label)
    for operand in operands:
        if not isinstance(operand, str):
            raise QueryError(f"{label}: {short_repr(operand)} is not a column name; give text")
    return columns_of(operands)


def checked_operands(names: Operands, label: str) -> tuple[Operand, ...]:
    """Check column names and distances, as `column_names` does."""
    if names is None or isinstance(names, str):
        return () if names is None else (plain_text(names),)
    listed = tuple(islice(names, MAX_COLUMNS + 1)) if isinstance(names, Iterable) else (names,)
    if len(listed) > MAX_COLUMNS:
        raise LimitError(f"{label} names more columns than the limit of {MAX_COLUMNS:,}")
    for name in listed:
        if not isinstance(name, str | BaseDistance):
            raise QueryError(f"{label}: {short_repr(name)} is not a column name; give text")
    listed = sorted_operands(listed) if isinstance(names, set | frozenset) else listed
    return tuple(dict.fromkeys(plain_text(name) if isinstance(name, str) else name for name in listed))


def checked_where(where: Where, label: str) -> Mapping[Operand, Any]:
    """Check `where=`, and return it as an immutable mapping."""
    if where is None:
        return NOTHING
    if not isinstance(where, Mapping):
        raise QueryError(f"{label}: where={short_repr(where)}; give a mapping of column names to conditions")
    conditions = {}
    for operand in checked_operands(list(where), f"{label}: where"):
        subject = f"{label}: where[{operand!r}]"
        conditions[operand] = checked_condition(where[operand], subject)
        if isinstance(operand, BaseDistance):
            check_distance_condition(conditions[operand], subject)
    return FrozenMap(conditions) if conditions else NOTHING
