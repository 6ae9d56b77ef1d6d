"""How a query with distances joins the operator that such queries share."""

import math
from typing import NamedTuple

from thsub_engine._core.store.lists import CodeListColumn
from thsub_engine._core.store.places import DistanceFrom
from thsub_engine.planning.columns import ColumnLease
from thsub_engine.planning.terms import DistanceRangeTerm, Term, ValuesTerm
from thsub_engine.queries.kinds import Query

LARGEST_NEARBY_K = 2048  # its buffers are plain sorted lists, so a longer answer is kept as a leaderboard


class NearbyTerms(NamedTuple):
    own: DistanceFrom  # the distance by which the query is indexed
    ring: tuple[float, float] | None  # the least and the greatest of that distance that it takes
    routed: list[Term]
    tested: list[Term]  # by the operator, besides the ring


def nearby_terms(query: Query, terms: list[Term], lease: ColumnLease) -> NearbyTerms:
    """Index a query by its smallest circle, or else by the first distance that it names.

    Each set of routed terms has an index of the rows to itself. So nothing is routed if a circle bounds the search, and
    otherwise only single values of columns that put a row under just one.
    """
    rings = [term for term in terms if isinstance(term, DistanceRangeTerm) and not term.negated]
    ring = min(rings, key=lambda term: term.high, default=None)
    if ring and ring.high < math.inf:
        return NearbyTerms(ring.distance, (ring.low, ring.high), [], [term for term in terms if term is not ring])
    routed: list[Term] = [term for term in terms if _is_one_value(term)]
    return NearbyTerms(lease.distance(query.distances[0]), None, routed, [term for term in terms if term not in routed])


def _is_one_value(term: Term) -> bool:
    if not isinstance(term, ValuesTerm) or isinstance(term.column, CodeListColumn):
        return False
    return term.size == 1 and not term.negated
