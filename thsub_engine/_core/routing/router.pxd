cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.matching.condition_index cimport ConditionIndex
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.store.conditions cimport Clause, Conditions
from thsub_engine._core.types cimport Change, Codes, Numbers, Output, RowFacts, Step, query_t, slot_t


@cython.final
cdef class Route:
    cdef Conditions conditions
    cdef readonly Operator target   # None for a Match
    cdef query_t query              # of a Match; otherwise -1
    cdef vector[slot_t] arrivals, departures    # the step's rows that meet the conditions, for `target`


# What testing a row needs of a route. These lie in one array, so that a hit in an index touches little memory.
cdef struct RouteTest:
    const Clause* clauses
    query_t query                       # as in Route
    int32_t count                       # of clauses


# The index of the routes whose one clause is a range or a set on one column.
cdef struct ColumnIndex:
    const Numbers* numbers  # one of these two is NULL
    const Codes* codes
    PyObject* lists         # HashedLists, tagged with route numbers


# A step whose arrivals all expire together, and whose indexed matches are in `Router.cached_matches`.
cdef struct CachedStep:
    int64_t expiry
    Py_ssize_t rows
    size_t matches


@cython.final
cdef class Router:
    cdef list routes                    # by route number; None where one was removed
    cdef dict entries                   # route -> (number, column, handles) if indexed, or (number, None, position)
    cdef list spare_numbers
    cdef vector[RouteTest] tests        # by route number, as are the next two
    cdef vector[query_t] sure_matches   # the Match that a hit alone proves, or -1
    cdef vector[PyObject*] owners       # `routes`, for use without the GIL
    cdef vector[int32_t] scanned        # the routes that are not indexed, and test every row
    cdef dict lists_by_column           # a column's address -> its HashedLists
    cdef vector[ColumnIndex] indexes
    cdef ConditionIndex conjunctions    # of all other indexed routes, tagged with route numbers
    cdef Py_ssize_t tested              # how many times a row has been tested against a route that is not in it

    # The match cache. It is used only while every indexed route is a Match.
    cdef const RowFacts* facts          # NULL if rows can depart early, which turns the cache off
    cdef Py_ssize_t indexed_operators
    cdef vector[CachedStep] cached_steps    # oldest first, from `first_step` on
    cdef vector[Change] cached_matches      # from `first_match` on
    cdef size_t first_step, first_match

    # Scratch for one step.
    cdef vector[PyObject*] active       # the routes whose operator has rows
    cdef vector[int32_t] hits
    cdef vector[Output] outputs         # for each thread but the first, which writes to `out`
    cdef const Step* step
    cdef Output* out

    cdef int dispatch(self, const Step* step, Output* matches, Output* out) except -1 nogil
    cdef int clear(self) except -1
