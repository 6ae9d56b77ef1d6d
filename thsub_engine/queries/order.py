"""`order_by=`: the columns that order rows, each ascending or `Desc`."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from thsub_engine._core.errors import LimitError, QueryError, short_repr
from thsub_engine._core.limits import MAX_RANKED_COLUMNS, OUTPUT_NAMES
from thsub_engine.queries.conditions import plain_text
from thsub_engine.queries.distances import BaseDistance, Operand


@dataclass(frozen=True, slots=True, repr=False)
class Desc:
    """A column or distance of `order_by=` whose largest values come first. Missing values still come last."""

    column: Operand

    def __post_init__(self) -> None:
        if isinstance(self.column, BaseDistance):
            return
        if not isinstance(self.column, str):
            raise QueryError(f"Desc({short_repr(self.column)}): give one column's name")
        object.__setattr__(self, "column", plain_text(self.column))

    def __repr__(self) -> str:
        return f"Desc({self.column!r})"


OrderBy: TypeAlias = Operand | Desc | Iterable[Operand | Desc] | None


def column_of(term: Operand | Desc) -> Operand:
    return term.column if isinstance(term, Desc) else term


def checked_order(order_by: OrderBy, label: str) -> tuple[Operand | Desc, ...]:
    """Return `order_by=` as a tuple of terms that name each column once."""
    if order_by is None:
        return ()
    if isinstance(order_by, Set | Mapping):
        raise QueryError(f"{label}: order_by={short_repr(order_by)}; give a list of names and Desc(name)s, in order")
    is_one = isinstance(order_by, str | bytes) or not isinstance(order_by, Iterable)
    terms: dict[Operand, Operand | Desc] = {}
    for term in [order_by] if is_one else islice(order_by, MAX_RANKED_COLUMNS + 1):  # type: ignore[arg-type]
        if not isinstance(term, str | BaseDistance | Desc):
            raise QueryError(f"{label}: order_by has {short_repr(term)}; give a column's name or Desc(name)")
        column = plain_text(term) if isinstance(term, str) else column_of(term)
        if column in terms:
            raise QueryError(f"{label}: order_by names {short_repr(column)} twice; keep one")
        if column in OUTPUT_NAMES and column != "_seq":
            raise QueryError(f"{label}: order_by names {column!r}, which only the output has; leave it out")
        terms[column] = term if isinstance(term, Desc) else column
    if len(terms) > MAX_RANKED_COLUMNS:
        raise LimitError(f"{label}: order_by names more columns than the limit of {MAX_RANKED_COLUMNS}")
    return tuple(terms.values())
