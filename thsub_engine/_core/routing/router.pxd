cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause, Conditions
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.types cimport Change, Codes, Numbers, Output, RowFacts, Step, query_t, slot_t


# Where rows that meet some conditions go: to an operator, or, for a Match, straight to the log.
@cython.final
cdef class Route:
    cdef Conditions conditions      # the first is the one to index
    cdef readonly Operator target   # None for a Match
    cdef query_t query              # of a Match
    cdef vector[slot_t] arrivals, departures    # the target's share of the step


# What a hit in an index needs, in one small array.
cdef struct Gate:
    const Clause* clauses
    const double* const* second_values  # a second range, rounded outwards, to refuse most rows without `clauses`
    float second_low
    float second_high
    query_t query                       # -1 if the route has an operator
    short count
    short trusted                       # 1 if a hit settles the first clause, for a value that float64 holds


cdef struct Lookup:
    const Numbers* numbers  # one of these two is NULL
    const Codes* codes
    PyObject* index         # HashedLists of gate numbers


# The indexed matches of one step's arrivals, which all expire together.
cdef struct Receipt:
    int64_t expiry
    Py_ssize_t rows
    size_t matches


@cython.final
cdef class Router:
    cdef list routes                    # by gate number; None where one was removed
    cdef dict entries                   # route -> its gate number, and its column and handles if it is indexed
    cdef list spare_numbers
    cdef vector[Gate] gates
    cdef vector[query_t] outright       # by gate number: the Match that a hit settles alone, or -1
    cdef vector[PyObject*] owners       # `routes`, for use without the GIL
    cdef vector[int32_t] scanned        # routes that are shown every row
    cdef dict indexes                   # a column's address -> its HashedLists
    cdef vector[Lookup] lookups
    cdef readonly Py_ssize_t candidates  # how often a row has been shown to a route with conditions

    # Spares looking rows up again as they depart. Kept only while all indexed routes are matches.
    cdef const RowFacts* facts          # NULL to keep none
    cdef Py_ssize_t indexed_operators
    cdef vector[Receipt] receipts       # from `first_receipt` on, oldest first
    cdef vector[Change] remembered      # their matches, from `first_remembered` on
    cdef size_t first_receipt, first_remembered

    # Scratch for one step.
    cdef vector[PyObject*] busy         # routes whose operator has work
    cdef vector[int32_t] hits
    cdef vector[Output] outputs         # for each thread but the first
    cdef const Step* step
    cdef Output* out

    cdef int dispatch(self, const Step* step, Output* matches, Output* out) except -1 nogil
    cdef int clear(self) except -1
