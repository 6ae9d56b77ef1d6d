"""Whether a query fits the columns that a stream has had."""

import warnings
from collections.abc import Iterator, Mapping

from thsub_engine._core.errors import QueryWarning, did_you_mean, short_repr
from thsub_engine._core.store.derived import RANKABLE
from thsub_engine._core.table import scalars
from thsub_engine.queries.conditions import DOMAINS, Range, domain_of, unwrapped
from thsub_engine.queries.kinds import Query

# For each column, a mask of the families of the values that it has held.
Families = Mapping[str, int]


def fault(name: str | None, query: Query, families: Families, complete: bool = True) -> str | None:
    """What is wrong with the query, if anything. Unless `complete`, there may be columns that are not listed."""
    problem = next(_problems(query, families, complete), None)
    if problem is None:
        return None
    return f"the query {problem}" if name is None else f"query {short_repr(name)} {problem}"


def _problems(query: Query, families: Families, complete: bool) -> Iterator[str]:
    for column in query.named if complete else ():
        if column not in families:
            yield f"names the column {short_repr(column)}, which the stream does not have{did_you_mean(column, families)}"
    for column in query.ranked:
        if (held := families.get(column, 0)) and not held & RANKABLE:
            numeric = [other for other, mask in families.items() if mask & RANKABLE]
            advice = did_you_mean(column, numeric) or "; convert it to numbers"
            yield f"ranks by the column {short_repr(column)}, which has held only {_described(held)}{advice}"
    for column in query.per:
        if families.get(column, 0) & scalars.UNHASHABLES:
            yield f"groups by the column {short_repr(column)}, which has held lists or the like; use text, numbers or tuples"
    for column, condition in query.where.items():
        held = families.get(column, 0)
        if held and not held & (scalars.OTHERS | scalars.UNHASHABLES):
            for domain in _misfits(condition, held):
                advice = ", or a Range(low, high)" if domain == scalars.TEXTS else ""
                kinds = f"{_described(domain)}, but it has held only {_described(held)}"
                yield f"compares the column {short_repr(column)} with {kinds}; give values of that kind{advice}"


def _misfits(condition: object, held: int) -> list[int]:
    test, _ = unwrapped(condition)
    if isinstance(test, Range):
        reads_text = test.domain & (scalars.INSTANTS | scalars.ZONED_INSTANTS) and held & scalars.TEXTS
        return [] if held & test.domain or reads_text else [test.domain]
    domains = {domain_of(scalars.measure(value)[0]) for value in test}
    return [domain for domain in domains if domain and not held & domain]


def _described(families: int) -> str:
    return " and ".join(words for domain, words in DOMAINS.items() if families & domain) or "other objects"


class SchemaChecker:
    """Warns, once for each query, when pushed rows show it to be at fault."""

    def __init__(self, queries: Mapping[str, Query]) -> None:
        self.queries = queries
        self.warned: set[str] = set()

    def __call__(self, families: Families) -> None:
        for problem in self.newly_at_fault(families):
            warnings.warn(problem, QueryWarning, stacklevel=3)

    def newly_at_fault(self, families: Families) -> list[str]:
        """What is wrong with each query that has not been warned of. They count as warned from now on."""
        unwarned = (item for item in self.queries.items() if item[0] not in self.warned)
        found = {name: why for name, query in unwarned if (why := fault(name, query, families))}
        self.warned.update(found)
        return list(found.values())
