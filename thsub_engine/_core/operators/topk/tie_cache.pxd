# Remembers rows that beat no threshold, but tied in score with some.
#
# The `QueryIndex` sees only scores, so such a row is tried on every query that it ties with. A later row with the same
# values and no better a tie-break beats no threshold either, and is skipped (23x, ratings of 1 to 5; 700x, equal rows).

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport names_rows, tie_of, tie_t, wins_tie
from thsub_engine._core.operators.topk.query_set cimport QuerySet, row_signature, ties_of
from thsub_engine._core.types cimport slot_t

cdef enum:
    TIE_CACHE_BITS = 5


cdef struct RejectedTie:
    uint64_t signature      # the row's `row_signature`
    tie_t tie
    int64_t version         # it is stale unless this is the cache's


cdef cppclass RejectedTieCache:
    vector[RejectedTie] cells   # direct-mapped by a hash of the values; empty until the first row
    vector[double] values       # by cell, then by column
    int64_t version             # goes up whenever a threshold falls or the queries change


cdef inline int cache_rejected_tie(RejectedTieCache* cache, const QuerySet* queries, slot_t slot) except -1 nogil:
    """Remember a row, unless the cache has a better one with its values."""
    if repeats_rejected_tie(cache, queries, slot):
        return 0
    cdef size_t column, cell = _tie_cell(queries, slot), width = queries.values.size()
    cache.values.resize(width << TIE_CACHE_BITS)
    cache.cells.resize(1 << TIE_CACHE_BITS)
    cache.cells[cell] = RejectedTie(row_signature(queries, slot), tie_of(ties_of(queries), slot), cache.version)
    for column in range(width):
        cache.values[cell * width + column] = queries.values[column][slot]
    return 0


cdef inline bint repeats_rejected_tie(
    const RejectedTieCache* cache, const QuerySet* queries, slot_t slot
) noexcept nogil:
    """Whether the cache shows that the row beats no threshold."""
    if cache.cells.empty():
        return False
    cdef size_t column, cell = _tie_cell(queries, slot), width = queries.values.size()
    if cache.cells[cell].version != cache.version or cache.cells[cell].signature != row_signature(queries, slot):
        return False
    for column in range(width):
        if cache.values[cell * width + column] != queries.values[column][slot]:
            return False
    return not wins_tie(ties_of(queries), tie_of(ties_of(queries), slot), cache.cells[cell].tie)


cdef inline void forget_rejected_ties(
    RejectedTieCache* cache, const QuerySet* queries, const slot_t* departures, Py_ssize_t count
) noexcept nogil:
    """Drop the cells that name these rows."""
    cdef RejectedTie* cell
    cdef Py_ssize_t i
    for i in range(count if names_rows(ties_of(queries)) and not cache.cells.empty() else 0):
        cell = &cache.cells[_tie_cell(queries, departures[i])]
        if cell.tie == tie_of(ties_of(queries), departures[i]):
            cell.version = cache.version - 1


cdef inline size_t _tie_cell(const QuerySet* queries, slot_t slot) noexcept nogil:
    cdef uint64_t bits = 0, mixed = 0
    cdef size_t column
    for column in range(queries.values.size()):
        memcpy(&bits, &queries.values[column][slot], sizeof(bits))
        mixed = (mixed ^ bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL  # Fibonacci hashing
    return mixed >> (64 - TIE_CACHE_BITS)
