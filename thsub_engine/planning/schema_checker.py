"""Finds the queries that are at fault: those that do not fit the columns that a stream has had."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from thsub_engine._core.errors import QueryError, QueryWarning, did_you_mean, short_repr
from thsub_engine._core.limits import MAX_KNOWN_COLUMNS
from thsub_engine._core.store.store import Store
from thsub_engine._core.table import scalars
from thsub_engine.queries.conditions import DOMAINS, Range, domain_of, simple_conditions, unwrapped
from thsub_engine.queries.distances import columns_of
from thsub_engine.queries.groups import CountDistinct, GroupBy, Max, Min
from thsub_engine.queries.kinds import Query

# For each column, a mask of the families of the values that it has held.
Families = Mapping[str, int]

LISTS = scalars.UNHASHABLES | scalars.TUPLES
ANYTHING = scalars.OTHERS | scalars.TUPLES  # what is planned for the elements of lists, of which nothing is known
WIDE_NUMBERS = scalars.NUMBERS & ~(scalars.FLOAT32S | scalars.FLOAT16S)


def check_fit(name: str | None, query: Query, store: Store, complete: bool) -> None:
    """Raise a `QueryError` if the query is at fault now. The arguments are those of `fault`."""
    if not fault(name, query, store.families, complete):
        return
    store.follow_paths(query.stream_columns)
    for column in columns_with_lists(query, store.families):
        store.recheck_lists(column)
    if problem := fault(name, query, store.families, complete):
        raise QueryError(problem)


def fault(name: str | None, query: Query, families: Families, complete: bool = True) -> str | None:
    """Say what is wrong with the query, if anything. Unless `complete`, there may be columns that are not listed."""
    problem = next(_problems(query, families, complete), None)
    return problem and f"{'the query' if name is None else f'query {short_repr(name)}'} {problem}"


def columns_with_lists(query: Query, families: Families) -> list[str]:
    """The columns whose lists put the query at fault. A list stays in `families` until its column is rechecked."""
    aggregates = () if query.over is None else query.over.aggregates.values()
    distinct = [str(aggregate.column) for aggregate in aggregates if isinstance(aggregate, CountDistinct)]
    return [name for name in (distinct if query.over else query.per) if families.get(name, 0) & scalars.UNHASHABLES]


def group_families(over: GroupBy, families: Families) -> dict[str, int]:
    """What the columns of the groups' rows may hold, given what the stream's have held."""
    own = {name: ANYTHING if families.get(name, 0) & LISTS else families.get(name, 0) for name in over.by}
    for name, aggregate in over.aggregates.items():
        own[name] = families.get(str(aggregate.column), 0) if isinstance(aggregate, Min | Max) else WIDE_NUMBERS
    return own


def _problems(query: Query, families: Families, complete: bool) -> Iterator[str]:
    complete = complete and len(families) < MAX_KNOWN_COLUMNS  # past that, the store forgets names
    for column in query.stream_columns if complete else ():
        if column not in families:
            advice = _order_advice(column, query, families) or did_you_mean(column, families)
            yield f"names the column {short_repr(column)}, which the stream does not have{advice}"
    if query.over is not None:
        yield from _aggregate_problems(query, query.over, families)
        families = group_families(query.over, families)
    for column in (operand for operand in query.ranked if isinstance(operand, str)):
        if families.get(column, 0) & scalars.BEGAN_WITH_TEXT:
            numeric = [other for other, mask in families.items() if mask & scalars.BEGAN_WITH_NUMBER]
            advice = "; convert it to numbers and push the rows to a new engine"
            advice += f", or name one of {short_repr(numeric)}" if numeric else ""
            first = _described(families[column] & scalars.TEXTS)
            yield f"ranks by the column {short_repr(column)}, which began with {first} and not with numbers{advice}"
    for column in columns_of(query.distances):
        if families.get(column, 0) & scalars.BEGAN_WITH_TEXT:
            first = _described(families[column] & scalars.TEXTS)
            yield f"takes the column {short_repr(column)} as a coordinate, but it began with {first}; push numbers"
    for column in () if query.over else columns_with_lists(query, families):
        yield f"groups by the column {short_repr(column)}, which holds lists or the like; push one value in each cell"
    yield from _condition_problems(query.where, families)


def _order_advice(column: str, query: Query, families: Families) -> str:
    """Advise on "-points" or "points desc" in `order_by`, for which the nearest name would give the opposite order."""
    name = column[:-5] if column.lower().endswith(" desc") else column.removeprefix("-")
    is_meant = name in families and column in getattr(query, "order_by", ())
    return f"; for the greatest first, give Desc({short_repr(name)})" if is_meant else ""


def _aggregate_problems(query: Query, over: GroupBy, families: Families) -> Iterator[str]:
    for aggregate in over.aggregates.values():
        if aggregate.needs_numbers and (held := families.get(str(aggregate.column), 0)) & scalars.BEGAN_WITH_TEXT:
            first = _described(held & scalars.TEXTS)
            advice = "convert it, or count it"
            yield f"takes {aggregate!r}, but that column began with {first} and not with numbers; {advice}"
    for column in columns_with_lists(query, families):
        name = short_repr(column)
        yield f"counts the distinct values of {name}, which holds lists or the like; push one in each cell"
    yield from _condition_problems(over.where, families)


def _condition_problems(where: Mapping[Any, object], families: Families) -> Iterator[str]:
    for column, condition in where.items():
        held = families.get(column, 0) & ~(scalars.BEGAN_WITH_NUMBER | scalars.BEGAN_WITH_TEXT)
        if held and not held & (scalars.OTHERS | scalars.UNHASHABLES):
            for domain in (domain for part in simple_conditions(condition) for domain in _misfits(part, held)):
                advice = ", or a Range(low, high)" if domain == scalars.TEXTS else ""
                kinds = f"{_described(domain)}, but it has held only {_described(held)}"
                yield f"compares the column {short_repr(column)} with {kinds}; give values of that kind{advice}"


def _misfits(condition: object, held: int) -> list[int]:
    """The domains of the condition's values that the column has never held."""
    test, _ = unwrapped(condition)
    if isinstance(test, Range):
        reads_text = test.domain & (scalars.INSTANTS | scalars.ZONED_INSTANTS) and held & scalars.TEXTS
        return [] if held & test.domain or reads_text else [test.domain]
    domains = {domain_of(scalars.measure(value)[0]) for value in test}
    return [domain for domain in domains if domain and not held & domain]


def _described(families: int) -> str:
    return " and ".join(words for domain, words in DOMAINS.items() if families & domain) or "other objects"


class SchemaChecker:
    """Warns, once for each query, when pushed rows show it to be at fault. It is a pipeline's `review`."""

    def __init__(self, queries: Mapping[str, Query]) -> None:
        self.queries = queries
        self.warned: set[str] = set()

    def __call__(self, families: Families) -> None:
        for problem in self.newly_at_fault(families):
            warnings.warn(problem, QueryWarning, stacklevel=3)  # at the caller of `push`

    def newly_at_fault(self, families: Families) -> list[str]:
        """Say what is wrong with each query that has not been warned of. They count as warned from now on."""
        unwarned = (item for item in self.queries.items() if item[0] not in self.warned)
        found = {name: why for name, query in unwarned if (why := fault(name, query, families))}
        self.warned.update(found)
        return list(found.values())
