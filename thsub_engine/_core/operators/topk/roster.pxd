# What all groups of one top-k operator share: its columns, its queries, and the one way to score a row.

from libc.stdint cimport UINT64_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause, satisfies_all
from thsub_engine._core.operators.topk.lanes cimport (
    ABREAST,
    Doubles,
    add_weighted,
    doubles_at,
    doubles_of,
    store_doubles,
    zero_doubles,
)
from thsub_engine._core.util.slot_ranges cimport is_range
from thsub_engine._core.types cimport Codes, Numbers, RowFacts, code_t, query_t, slot_t

# A query's number within its operator. Seats have no gaps: the last query takes the seat of one that leaves.
ctypedef int32_t seat_t


cdef struct Query:
    query_t id
    int32_t k
    int32_t spare           # how many rows beyond k a refill or a trim leaves in its buffer
    int32_t clause_count
    const Clause* clauses   # first a range for each of `Roster.range_axes`


cdef enum:
    MAX_RANKED = 64  # limits.MAX_RANKED_COLUMNS
    SIEVE_WORDS = 8


# A quick test of the set that `sifting_clause` gives. It passes every member, and few other codes.
cdef struct Sieve:
    const Codes* column     # NULL if the query has no set
    uint64_t words[SIEVE_WORDS]


cdef struct SetColumn:
    const Codes* codes
    Py_ssize_t users


cdef cppclass Roster:
    const RowFacts* facts
    vector[const Numbers*] axes     # the ranked columns, then the columns that are only tested by ranges
    Py_ssize_t ranked               # how many axes are ranked
    vector[int32_t] range_axes      # the axis that each query's first clauses test
    vector[SetColumn] set_columns   # the columns that `sifting_clause` gives for some query
    vector[Query] queries           # by seat
    Query greatest                  # of those that it has had, the one with the greatest k
    int32_t reseatings              # changes whenever another query takes the first seat
    vector[Sieve] sieves            # by seat
    vector[double] weights          # by seat, then by ranked axis
    vector[const double*] values    # by axis; see `refresh`


cdef inline void refresh(Roster* roster) noexcept nogil:
    """Find the columns again: the store may have moved them since the last call into the operator."""
    cdef size_t axis
    for axis in range(roster.axes.size()):
        roster.values[axis] = roster.axes[axis].values


cdef inline const double* weights_of(const Roster* roster, seat_t seat) noexcept nogil:
    return &roster.weights[seat * roster.ranked]


cdef inline double score_of(const Roster* roster, const double* weights, slot_t slot) noexcept nogil:
    cdef double score = 0.0
    cdef Py_ssize_t axis
    for axis in range(roster.ranked):
        score += weights[axis] * roster.values[axis][slot]
    return score


cdef inline void score_rows(
    const Roster* roster, const double* weights, const slot_t* slots, Py_ssize_t count, double* scores
) noexcept nogil:
    """`score_of` for many rows, several at a time, so that their sums and cache misses overlap."""
    cdef Py_ssize_t done = 0
    cdef bint consecutive = count >= ABREAST and is_range(slots, count)
    while consecutive and done + ABREAST <= count:
        score_abreast(roster, weights, slots + done, True, scores + done)
        done += ABREAST
    while done + ABREAST <= count:
        score_abreast(roster, weights, slots + done, False, scores + done)
        done += ABREAST
    while done < count:
        scores[done] = score_of(roster, weights, slots[done])
        done += 1


cdef inline void score_abreast(
    const Roster* roster, const double* weights, const slot_t* slots, bint consecutive, double* scores
) noexcept nogil:
    cdef Py_ssize_t axis
    cdef Doubles values, sums = zero_doubles()
    for axis in range(roster.ranked):
        values = doubles_at(roster.values[axis] + slots[0]) if consecutive else doubles_of(roster.values[axis], slots)
        sums = add_weighted(sums, values, weights[axis])
    store_doubles(scores, sums)


cdef inline bint is_plain(const Roster* roster) noexcept nogil:
    """Whether no query has a range, or a set of wanted values."""
    return roster.range_axes.empty() and roster.set_columns.empty()


cdef inline bint accepts(const Query* query, slot_t slot) noexcept nogil:
    return satisfies_all(query.clauses, query.clause_count, slot)


cdef inline const Clause* sifting_clause(const Query* query) noexcept nogil:
    """The query's smallest set of wanted values, or NULL."""
    cdef const Clause* best = NULL
    cdef const Clause* clause
    cdef int32_t i
    for i in range(query.clause_count):
        clause = &query.clauses[i]
        if clause.codes != NULL and not clause.negated and (best == NULL or clause.member_count < best.member_count):
            best = clause
    return best


cdef inline Sieve sieve_of(const Query* query) noexcept nogil:
    cdef const Clause* clause = sifting_clause(query)
    cdef Sieve sieve
    cdef int32_t i
    memset(&sieve, 0, sizeof(sieve))
    if clause != NULL:
        sieve.column = clause.codes
        for i in range(clause.member_count):
            sieve.words[clause.members[i] // 64 % SIEVE_WORDS] |= <uint64_t>1 << (clause.members[i] % 64)
    return sieve


cdef inline bint passes(const Sieve* sieve, slot_t slot) noexcept nogil:
    if sieve.column == NULL:
        return True
    cdef size_t code = sieve.column.codes[slot]
    return sieve.words[code // 64 % SIEVE_WORDS] >> (code % 64) & 1


cdef inline uint64_t code_bit(const Codes* column, code_t code) noexcept nogil:
    return <uint64_t>1 << ((<size_t>column // sizeof(Codes) + code) % 64)


cdef inline uint64_t row_bits(const Roster* roster, slot_t slot) noexcept nogil:
    """The `code_bit` of each of the row's values that a set tests; all bits if none does."""
    cdef uint64_t bits = 0
    cdef const Codes* column
    cdef size_t i
    for i in range(roster.set_columns.size()):
        column = roster.set_columns[i].codes
        bits |= code_bit(column, column.codes[slot])
    return bits if bits else UINT64_MAX


# A position in a query's order of rows.
cdef struct Rank:
    double score
    int64_t place


cdef inline bint outranks(double score, int64_t place, Rank other) noexcept nogil:
    return score > other.score or (score == other.score and place < other.place)


cdef inline bint row_outranks(const Roster* roster, double score, slot_t slot, Rank other) noexcept nogil:
    """Reads the row's place only in a tie. A NaN score outranks nothing."""
    return score >= other.score and (score > other.score or roster.facts.tie_break[slot] < other.place)
