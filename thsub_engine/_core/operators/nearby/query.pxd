# One query of the shared operator, and the exact test of a row against it.

from cpython.ref cimport PyObject
from cython.operator cimport dereference
from libc.math cimport isnan
from libc.stdint cimport int32_t, uint16_t, uint64_t
from libcpp.map cimport map as ordered_map
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.features cimport Features, count_use, position_of, turned
from thsub_engine._core.store.conditions cimport Clause, satisfies_all
from thsub_engine._core.store.lists cimport code_bit
from thsub_engine._core.types cimport query_t, slot_t
from thsub_engine._core.util.distance cimport Operand, Origin, distance_to, value_of
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.row_order cimport RowOrder

cdef enum:
    NO_GROUP = -1  # stands for all rows


# How a query keeps its answer.
cdef enum Form:
    UNUSED      # the record is free
    RANKED      # a top-k, with a buffer of its best rows
    BAND        # a skyline or skyband, with a buffer of just its answer
    LOCAL       # a dominance query whose `LocalOperator` has every row that it takes


cdef struct BufferedRow:
    double score            # NaN in a band
    slot_t slot
    uint16_t is_published   # it is in the answer as last reported
    uint16_t dominators     # in a band


# The rows that one query keeps of one group. buffer.pxd states the invariants.
cdef cppclass Buffer:
    vector[BufferedRow] rows
    double threshold        # of a top-k, if `is_cut`
    bint is_cut             # a top-k has left out some row that it takes
    bint is_touched         # in this step
    bint has_lost_a_row     # a band has, in this step
    vector[double] points   # of a band: each row's values in turn, oriented so that less is better


# The fields that each hit reads come first.
cdef cppclass Query:
    Buffer buffer                       # without `per`
    Form form
    int32_t k
    int32_t spare                       # rows that a top-k's search takes beyond k
    query_t id
    bint shows_scores
    bint needs_loading                  # its `local` must be filled afresh
    Origin origin                       # of its *own* distance, the one by which it is indexed
    bint has_ring                       # it takes only rows whose own distance is from `nearest` to `farthest`
    int32_t own                         # which operand is its own distance, or -1
    double nearest
    double farthest                     # infinite if it has no radius
    const Clause* clauses               # its other conditions
    int32_t clause_count
    vector[Operand] operands            # that it ranks by
    vector[double] weights              # one for each; in a dominance query, 1 if more is better and otherwise -1
    const RowOrder* order               # of equal scores

    bint is_pending                     # it has had no search yet, and is in no index
    PyObject* local                     # the `LocalOperator` of a dominance query
    vector[slot_t] arrivals             # of this step, for `local`
    vector[slot_t] departures
    ordered_map[int32_t, Buffer] by_group  # with `per`; a group in which it takes no row has none


cdef inline Buffer* buffer_of(Query* query, int32_t group) noexcept nogil:
    """A query's buffer for a group, or NULL if it has none."""
    if group == NO_GROUP:
        return &query.buffer
    cdef ordered_map[int32_t, Buffer].iterator found = query.by_group.find(group)
    if found == query.by_group.end():
        return NULL
    return &dereference(found).second


cdef inline void prefetch_query(const Query* query) noexcept nogil:
    _prefetch_between(query, &query.order)


cdef inline void prefetch_parts(Query* query, bint for_arrival) noexcept nogil:
    """Prefetch the start of a query's buffer, and all else that testing an arrival reads."""
    _prefetch_between(query.buffer.rows.data(), query.buffer.rows.data() + min(query.buffer.rows.size(), <size_t>32))
    if for_arrival:
        prefetch(query.origin.point)
        prefetch(query.operands.data())
        prefetch(query.weights.data())
        _prefetch_between(query.clauses, query.clauses + min(query.clause_count, 4))


cdef inline void _prefetch_between(const void* start, const void* stop) noexcept nogil:
    cdef size_t line = <size_t>start & ~<size_t>63
    while line < <size_t>stop:
        prefetch(<const void*>line)
        line += 64


cdef inline bint takes(Query* query, slot_t slot, double* values) noexcept nogil:
    """Whether a row meets the query's conditions and has all of its operands, whose values are then written."""
    cdef double distance = distance_to(&query.origin, slot)
    cdef int32_t j
    if query.has_ring and not query.nearest <= distance <= query.farthest:
        return False
    for j in range(<int32_t>query.operands.size()):
        values[j] = distance if j == query.own else value_of(&query.operands[j], slot)
        if isnan(values[j]):
            return False
    return satisfies_all(query.clauses, query.clause_count, slot)


cdef inline bint is_range(const Clause* clause) noexcept nogil:
    """Whether the clause takes only numbers from its `low` to its `high`."""
    return clause.numbers != NULL and not clause.negated


cdef inline const void* coded_view(const Clause* clause) noexcept nogil:
    """The column in which the clause needs one code, or NULL if it is of another kind."""
    if clause.member_count != 1 or clause.negated:
        return NULL
    return <const void*>clause.codes if clause.lists == NULL else <const void*>clause.lists


cdef inline uint64_t needed_bits(Features* features, const Query* query) noexcept nogil:
    """The bits that the signature of every row that the query takes has."""
    cdef uint64_t bits = 0
    cdef const Clause* clause
    cdef int32_t i
    for i in range(query.clause_count):
        clause = query.clauses + i
        if coded_view(clause) != NULL:
            bits |= turned(code_bit(clause.members[0]), position_of(features.coded, coded_view(clause)))
    return bits


cdef inline int count_uses(Features* features, Query* query, int change) except -1 nogil:
    """Add 1 or -1 to the users of each column of the query's that the trees can know."""
    cdef const Clause* clause
    cdef size_t i
    if query.own >= 0:
        features.have_changed |= features.place_users == 0  # rows without a place now count as skipped
        features.place_users += change
    for i in range(query.operands.size()):
        if query.operands[i].column != NULL:
            count_use(features, features.weighed, query.operands[i].column, False, change)
    for i in range(<size_t>query.clause_count):
        clause = query.clauses + i
        if is_range(clause):
            count_use(features, features.bounded, clause.numbers, False, change)
        elif coded_view(clause) != NULL:
            count_use(features, features.coded, coded_view(clause), clause.lists != NULL, change)
    return 0
