"""A group of a few rows, which keeps only those: no buffers, thresholds or indexes (2x, 5,000 groups of 10 rows).

They are kept in the first query's order (2.2x, one query). Every other query ranks them afresh in each step. The
answer before a step is the best k of the staying and departing rows, and after it, of the staying and arriving rows.
"""

from libc.math cimport NAN
from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport Ties, TopKEntry, ranks_before, tie_of, wins_tie
from thsub_engine._core.operators.topk.query_set cimport QuerySet, TopKQuery, accepts, qindex_t, score_rows, ties_of
from thsub_engine._core.types cimport Change, Output, Step, slot_t


# Some rows in one query's order.
cdef struct SmallRanking:
    Py_ssize_t size         # so many take part in the query, and come first
    Py_ssize_t total        # the others have a NaN score
    TopKEntry entries[SMALL_GROUP_ROWS]


cdef int step_small_group(SmallGroup* small, const QuerySet* queries, const Step* step, Output* out) except -1 nogil:
    """Take in the step's rows, and write the net change of each answer."""
    cdef SmallRanking staying, arriving, departing
    cdef slot_t slots[SMALL_GROUP_ROWS]
    cdef Py_ssize_t i
    cdef qindex_t q
    if small.first_query_version != queries.first_query_version:
        fill_small_group(small, queries, slots, list_slots(small, slots))
    _split_off_departures(small, step, &staying, &departing)
    _rank(&arriving, queries, 0, step.arrivals, step.arrived, &out.skipped)
    _write_changes(&staying, &arriving, &departing, queries, 0, out)
    _merge(&staying, &arriving, ties_of(queries), _resize(small, staying.total + arriving.total))
    for i in range(staying.total if queries.members.size() > 1 else 0):
        slots[i] = staying.entries[i].slot
    for q in range(1, <qindex_t>queries.members.size()):
        _step_other_query(slots, staying.total, queries, q, step, out)
    return 0


cdef int answer_small_group(SmallGroup* small, const QuerySet* queries, qindex_t q, Output* out) except -1 nogil:
    cdef const TopKQuery* query = &queries.members[q]
    cdef slot_t slots[SMALL_GROUP_ROWS]
    cdef SmallRanking ranked
    if q == 0 and small.first_query_version == queries.first_query_version:
        copy_n(rows_of(small), small.size, &ranked.entries[0])
        _set_total(&ranked, small.size)
    else:
        _rank(&ranked, queries, q, slots, list_slots(small, slots), NULL)
    return _write(out.added, query, &ranked, 0, min(ranked.size, <Py_ssize_t>query.k))


cdef int fill_small_group(
    SmallGroup* small, const QuerySet* queries, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    """Replace the group's rows."""
    cdef SmallRanking ranked
    _rank(&ranked, queries, 0, slots, count, NULL)
    copy_n(&ranked.entries[0], count, _resize(small, count))
    small.first_query_version = queries.first_query_version
    return 0


cdef int check_small_group(SmallGroup* small, const QuerySet* queries) except -1:
    cdef slot_t slots[SMALL_GROUP_ROWS]
    cdef SmallRanking fresh
    cdef Py_ssize_t i
    if small.first_query_version == queries.first_query_version:
        _rank(&fresh, queries, 0, slots, list_slots(small, slots), NULL)
        for i in range(fresh.total):
            assert repr(rows_of(small)[i].score) == repr(fresh.entries[i].score), "a small group has a stale score"
            assert i >= fresh.size or rows_of(small)[i].slot == fresh.entries[i].slot, "a small group is out of order"
    return 0


cdef inline TopKEntry* _resize(SmallGroup* small, Py_ssize_t size) except NULL nogil:
    """Return room for `size` rows, all of which the caller must write."""
    if size > max(<Py_ssize_t>small.spilled.size(), <Py_ssize_t>INLINE_ROWS):
        small.spilled.clear()
        small.spilled.resize(min(size + size // 4 + 2, <Py_ssize_t>SMALL_GROUP_ROWS))  # with room to grow
    small.size = size
    return rows_of(small)


cdef inline void _split_off_departures(
    SmallGroup* small, const Step* step, SmallRanking* staying, SmallRanking* departing
) noexcept nogil:
    cdef Py_ssize_t i, j, stayed = 0, departed = 0
    cdef const TopKEntry* rows = rows_of(small)
    cdef bint departs
    for i in range(small.size):
        departs = False
        for j in range(step.departed):
            departs |= step.departures[j] == rows[i].slot
        staying.entries[stayed] = departing.entries[departed] = rows[i]
        stayed += 1 - departs
        departed += departs
    _set_total(staying, stayed)
    _set_total(departing, departed)


cdef inline void _set_total(SmallRanking* ranked, Py_ssize_t total) noexcept nogil:
    """Set `total`, and `size` from where the NaN scores start."""
    ranked.total = total
    while total and ranked.entries[total - 1].score != ranked.entries[total - 1].score:
        total -= 1
    ranked.size = total


cdef inline void _merge(const SmallRanking* old, const SmallRanking* fresh, Ties ties, TopKEntry* rows) noexcept nogil:
    """Merge two lists into `rows`. Each row's position is counted, which needs no branch on a score."""
    cdef Py_ssize_t old_before[SMALL_GROUP_ROWS]
    cdef Py_ssize_t i, j, at
    cdef bint old_wins
    for j in range(fresh.total):
        old_before[j] = 0 if j < fresh.size else old.size
    for i in range(old.size):
        at = i
        for j in range(fresh.size):
            old_wins = ranks_before(&old.entries[i], &fresh.entries[j], ties)
            old_before[j] += old_wins
            at += 1 - old_wins
        rows[at] = old.entries[i]
    for j in range(fresh.total):
        rows[old_before[j] + j] = fresh.entries[j]
    for i in range(old.size, old.total):
        rows[i + fresh.total] = old.entries[i]


cdef int _step_other_query(
    const slot_t* stayed, Py_ssize_t count, const QuerySet* queries, qindex_t q, const Step* step, Output* out
) except -1 nogil:
    cdef SmallRanking staying, arriving, departing
    _rank(&arriving, queries, q, step.arrivals, step.arrived, &out.skipped)
    _rank(&departing, queries, q, step.departures, step.departed, NULL)
    cdef Py_ssize_t moved = max(arriving.size, departing.size)
    staying.size = 0
    if moved and count + moved > queries.members[q].k:  # otherwise no staying row enters or leaves (1.5x, 16 queries)
        _rank(&staying, queries, q, stayed, count, NULL)
    return _write_changes(&staying, &arriving, &departing, queries, q, out)


cdef inline int _write_changes(
    const SmallRanking* staying, const SmallRanking* arriving, const SmallRanking* departing, const QuerySet* queries,
    qindex_t q, Output* out,
) except -1 nogil:
    cdef const TopKQuery* query = &queries.members[q]
    cdef Py_ssize_t entered = _count_in_answer(arriving, staying, query.k, ties_of(queries))
    cdef Py_ssize_t left = _count_in_answer(departing, staying, query.k, ties_of(queries))
    cdef Py_ssize_t before = min(staying.size, query.k - left), after = min(staying.size, query.k - entered)
    if entered + left == 0:
        return 0
    _write(out.removed, query, departing, 0, left)
    _write(out.removed, query, staying, after, before)
    _write(out.added, query, arriving, 0, entered)
    return _write(out.added, query, staying, before, after)


cdef inline int _rank(
    SmallRanking* ranked, const QuerySet* queries, qindex_t q, const slot_t* slots, Py_ssize_t count,
    vector[slot_t]* skipped,
) except -1 nogil:
    """Score and sort rows. Accepted rows that score NaN are added to `skipped`, unless it is NULL."""
    cdef double scores[SMALL_GROUP_ROWS]
    cdef slot_t taken[SMALL_GROUP_ROWS]
    cdef Py_ssize_t i, size = 0
    cdef bint accepted
    score_rows(queries, q, slots, count, scores)
    for i in range(count):
        accepted = accepts(&queries.members[q], slots[i])
        if accepted and scores[i] == scores[i]:
            scores[size], taken[size] = scores[i], slots[i]
            size += 1
            continue
        ranked.entries[count - 1 - (i - size)] = TopKEntry(NAN, slots[i], 0)
        if accepted and skipped != NULL:
            skipped.push_back(slots[i])
    for i in range(size):
        ranked.entries[_rank_of(scores, taken, size, i, ties_of(queries))] = TopKEntry(scores[i], taken[i], 0)
    ranked.size, ranked.total = size, count
    return 0


cdef inline Py_ssize_t _rank_of(
    const double* scores, const slot_t* slots, Py_ssize_t count, Py_ssize_t row, Ties ties
) noexcept nogil:
    """Count the rows that rank before one of them. The first loop is branch-free, and vectorises."""
    cdef Py_ssize_t i, before = 0, equal = 0
    for i in range(count):
        before += scores[i] > scores[row]
        equal += scores[i] == scores[row]
    if equal > 1:
        for i in range(count):
            before += scores[i] == scores[row] and wins_tie(ties, tie_of(ties, slots[i]), tie_of(ties, slots[row]))
    return before


cdef inline Py_ssize_t _count_in_answer(
    const SmallRanking* some, const SmallRanking* others, Py_ssize_t k, Ties ties
) noexcept nogil:
    """How many of `some` are among the best k of both lists."""
    cdef Py_ssize_t i, count = 0
    for i in range(min(some.size, k)):
        count += k - i > others.size or ranks_before(&some.entries[i], &others.entries[k - 1 - i], ties)
    return count


cdef inline int _write(
    vector[Change]& changes, const TopKQuery* query, const SmallRanking* ranked, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        changes.push_back(Change(query.id, ranked.entries[i].slot, ranked.entries[i].score))
    return 0
