# The queries and columns of one operator, which all its groups share.

from libc.stdint cimport UINT64_MAX, int32_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport Ties
from thsub_engine._core.store.conditions cimport Clause, satisfies_all
from thsub_engine._core.types cimport Codes, Numbers, RowFacts, code_t, query_t, slot_t
from thsub_engine._core.util.score cimport score_slot, score_slots

# A query's position in its `QuerySet`. There are no gaps: the last query moves to the position of one that is removed.
ctypedef int32_t qindex_t

cdef enum:
    MAX_RANKED = 64         # limits.MAX_RANKED_COLUMNS
    SET_FILTER_WORDS = 8    # one cache line


cdef struct TopKQuery:
    query_t id
    int32_t k
    int32_t spare           # the least number of rows beyond k that a refill or a trim aims to leave in its buffer
    int32_t clause_count
    const Clause* clauses   # its conditions; first a range for each of `QuerySet.range_columns`


# A query's `smallest_set` as a Bloom filter with one hash. It passes every member, and few other dictionary codes.
cdef struct SetFilter:
    const Codes* column     # NULL if the query has no set
    uint64_t words[SET_FILTER_WORDS]


cdef struct SetColumn:
    const Codes* codes
    Py_ssize_t users        # queries whose `smallest_set` tests it


cdef cppclass QuerySet:
    const RowFacts* facts
    Ties ties
    vector[const Numbers*] columns  # the ranked columns, then those that only ranges test
    vector[const double*] values    # by column; see `refresh_columns`
    Py_ssize_t ranked               # how many columns are ranked
    vector[int32_t] range_columns   # the column that each query's first clauses test
    vector[SetColumn] set_columns
    vector[TopKQuery] members       # by q
    Py_ssize_t conditioned          # how many queries have conditions
    vector[SetFilter] set_filters   # by q
    vector[double] weights          # by q, then by ranked column
    TopKQuery deepest               # the query with the greatest k so far, even if it has been removed
    int32_t first_query_version     # changes whenever another query becomes q = 0


cdef inline void refresh_columns(QuerySet* queries) noexcept nogil:
    """Read the columns' addresses again: the store may have moved them since the last call into the operator."""
    cdef size_t column
    for column in range(queries.columns.size()):
        queries.values[column] = queries.columns[column].values


cdef inline Ties ties_of(const QuerySet* queries) noexcept nogil:
    return queries.ties


cdef inline const double* weights_of(const QuerySet* queries, qindex_t q) noexcept nogil:
    return &queries.weights[q * queries.ranked]


cdef inline double score_row(const QuerySet* queries, qindex_t q, slot_t slot) noexcept nogil:
    return score_slot(weights_of(queries, q), queries.ranked, &queries.values[0], slot)


cdef inline void score_rows(
    const QuerySet* queries, qindex_t q, const slot_t* slots, Py_ssize_t count, double* scores
) noexcept nogil:
    score_slots(weights_of(queries, q), queries.ranked, &queries.values[0], slots, count, scores)


cdef inline bint accepts(const TopKQuery* query, slot_t slot) noexcept nogil:
    """Whether a row meets the query's conditions."""
    return satisfies_all(query.clauses, query.clause_count, slot)


cdef inline bint has_ranges_or_sets(const QuerySet* queries) noexcept nogil:
    """Whether any query has a condition that the `QueryIndex` prunes by. A `Not` is none."""
    return not (queries.range_columns.empty() and queries.set_columns.empty())


cdef inline const Clause* smallest_set(const TopKQuery* query) noexcept nogil:
    """The query's smallest set of wanted values, or NULL."""
    cdef const Clause* best = NULL
    cdef const Clause* clause
    cdef int32_t i
    for i in range(query.clause_count):
        clause = &query.clauses[i]
        if clause.codes != NULL and not clause.negated and (best == NULL or clause.member_count < best.member_count):
            best = clause
    return best


cdef inline SetFilter set_filter_of(const TopKQuery* query) noexcept nogil:
    cdef const Clause* clause = smallest_set(query)
    cdef SetFilter bloom
    cdef int32_t i
    memset(&bloom, 0, sizeof(bloom))
    if clause != NULL:
        bloom.column = clause.codes
        for i in range(clause.member_count):
            bloom.words[clause.members[i] // 64 % SET_FILTER_WORDS] |= <uint64_t>1 << (clause.members[i] % 64)
    return bloom


cdef inline bint passes_set_filter(const SetFilter* bloom, slot_t slot) noexcept nogil:
    if bloom.column == NULL:
        return True
    cdef size_t code = bloom.column.codes[slot]
    return bloom.words[code // 64 % SET_FILTER_WORDS] >> (code % 64) & 1


cdef inline uint64_t signature_bit(const Codes* column, code_t code) noexcept nogil:
    """Hash a value to one bit. A row can meet a query's set only if their signatures share a bit."""
    return <uint64_t>1 << ((<size_t>column // sizeof(Codes) + code) % 64)


cdef inline uint64_t query_signature(const TopKQuery* query) noexcept nogil:
    """The bits of the members of the query's `smallest_set`; all bits if it has none."""
    cdef const Clause* clause = smallest_set(query)
    cdef uint64_t bits = 0
    cdef int32_t i
    if clause == NULL:
        return UINT64_MAX
    for i in range(clause.member_count):
        bits |= signature_bit(clause.codes, clause.members[i])
    return bits


cdef inline uint64_t row_signature(const QuerySet* queries, slot_t slot) noexcept nogil:
    """The bits of the row's values in `set_columns`; all bits if there are none."""
    cdef uint64_t bits = 0
    cdef const Codes* column
    cdef size_t i
    for i in range(queries.set_columns.size()):
        column = queries.set_columns[i].codes
        bits |= signature_bit(column, column.codes[slot])
    return bits if bits else UINT64_MAX
