"""Reads what `stats` and `explain` report of a pipeline. The caller holds its lock."""

from sys import getsizeof

from thsub_engine._core.matching.sizes cimport index_bytes
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.routing.router cimport Route, Router
from thsub_engine._core.routing.spans cimport SpanRouter
from thsub_engine._core.util.sizes cimport bytes_of


def pipeline_bytes(Pipeline pipeline not None):
    """The memory of the rows, the window, the routers and the output. The operators are left out."""
    cdef SpanRouter span
    size = getsizeof(pipeline.store) + getsizeof(pipeline.timeline) + getsizeof(pipeline.change_feed)
    size += getsizeof(pipeline.log) + bytes_of(pipeline.output.added, pipeline.output.removed)
    for span in pipeline.spans.spans:
        size += getsizeof(span.rows) + _router_bytes(span.router)
    return size + _router_bytes(pipeline.router)


cpdef size_t route_bytes(Route route) except? 0:
    cdef size_t size = sizeof(route.conditions.clauses[0]) * route.conditions.clauses.capacity()
    return size + type(route).__basicsize__ + bytes_of(route.arrivals, route.departures)


def is_indexed(Router router not None, Route route not None):
    """Whether rows find a route through an index, and are not each tested against it."""
    return router.entries[route][1] is not None


def row_count(Operator operator not None):
    """Count the rows that have reached an operator, and have not departed."""
    cdef Py_ssize_t rows = 0
    cdef size_t group
    for group in range(operator.tallies.size()):
        rows += operator.tallies[group].rows
    return rows


cdef size_t _router_bytes(Router router) except? 0:
    cdef size_t size = bytes_of(router.tests, router.sure_matches, router.owners, router.scanned, router.hits)
    size += bytes_of(router.cached_steps, router.cached_matches) + index_bytes(&router.conjunctions)
    size += getsizeof(router.entries) + sum(map(getsizeof, router.lists_by_column.values()))
    for route in router.entries:
        size += route_bytes(route)
    return size
