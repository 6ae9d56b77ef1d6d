"""A group that keeps only a list of its rows, for an operator with `per` and many queries with conditions.

A `GroupState` costs time and memory for every query, even one that no row of the group satisfies. Here only the queries
that accept an arrival or a departure do anything: each ranks the group's rows afresh. A group gets a `GroupState` once
that work has cost as much as making one.
"""

from libcpp.algorithm cimport binary_search, sort, unique
from libcpp.vector cimport vector

from thsub_engine._core.matching.condition_index cimport (
    add_conjunction, find_satisfied, remove_conjunction, update_tiers,
)
from thsub_engine._core.operators.topk.order cimport TopKEntry, sort_entries
from thsub_engine._core.operators.topk.query_set cimport TopKQuery, accepts, qindex_t, score_row, ties_of
from thsub_engine._core.types cimport Change, Output, Step, slot_t
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    STATE_COST = 128    # of one query's part of a `GroupState`, in rows read

# What a row does in the step. It stands in its entry's `expiry`.
cdef enum:
    STAYS
    DEPARTS
    ARRIVES


cdef int list_query(GroupLister* lister, qindex_t q) except -1 nogil:
    """Index the query that has just been appended."""
    cdef const TopKQuery* query = &lister.queries.members[q]
    lister.handles.resize(q + 1)
    lister.handles[q] = add_conjunction(&lister.index, query.clauses, query.clause_count, q)
    return 0


cdef void unlist_query(GroupLister* lister, qindex_t q) noexcept nogil:
    """Drop a query, whose position the last one is about to take."""
    cdef size_t last = lister.queries.members.size() - 1
    lister.index.conjunctions[lister.handles[last]].tag = q
    remove_conjunction(&lister.index, lister.handles[q])
    lister.handles[q] = lister.handles[last]


cdef bint step_listed_group(ListedGroup* group, GroupLister* lister, const Step* step, Output* out) except -1 nogil:
    """Take in the step's rows, and write the net change of each answer. If that costs too much, only return False."""
    cdef Py_ssize_t rows = group.rows.size() + step.arrived
    cdef Py_ssize_t budget = sized(STATE_COST, 16) * <Py_ssize_t>lister.queries.members.size() - group.work
    cdef qindex_t q
    if not _find_touched(lister, step, budget // max(rows, 1)):
        return False
    group.work += rows * (lister.touched.size() + (step.departed > 0))
    _drop_departures(group, lister, step)
    for q in lister.touched:
        lister.entries.clear()
        _add_entries(lister, q, group.rows.data(), group.rows.size(), STAYS, NULL)
        _add_entries(lister, q, step.departures, step.departed, DEPARTS, NULL)
        _add_entries(lister, q, step.arrivals, step.arrived, ARRIVES, &out.skipped)
        _write_changes(lister, q, out)
    group.rows.insert(group.rows.end(), step.arrivals, step.arrivals + step.arrived)
    return True


cdef int answer_listed_group(ListedGroup* group, GroupLister* lister, qindex_t q, Output* out) except -1 nogil:
    lister.entries.clear()
    _add_entries(lister, q, group.rows.data(), group.rows.size(), ARRIVES, NULL)
    return _write_changes(lister, q, out)


cdef bint _find_touched(GroupLister* lister, const Step* step, Py_ssize_t most) except -1 nogil:
    """List the queries that accept a row of the step. Give up if it finds more than `most`, repeats included."""
    cdef Py_ssize_t i
    cdef slot_t slot
    update_tiers(&lister.index)
    lister.touched.clear()
    for i in range(step.arrived + step.departed):
        slot = step.arrivals[i] if i < step.arrived else step.departures[i - step.arrived]
        find_satisfied(&lister.index, slot, lister.touched)
        if <Py_ssize_t>lister.touched.size() > most:
            return False
    if step.arrived + step.departed > 1:
        sort(lister.touched.begin(), lister.touched.end())
        lister.touched.erase(unique(lister.touched.begin(), lister.touched.end()), lister.touched.end())
    return True


cdef int _drop_departures(ListedGroup* group, GroupLister* lister, const Step* step) except -1 nogil:
    cdef size_t i, kept = 0
    if step.departed == 0:
        return 0
    lister.departures.clear()
    lister.departures.insert(lister.departures.end(), step.departures, step.departures + step.departed)
    sort(lister.departures.begin(), lister.departures.end())
    for i in range(group.rows.size()):
        group.rows[kept] = group.rows[i]
        kept += not binary_search(lister.departures.begin(), lister.departures.end(), group.rows[i])
    group.rows.resize(kept)
    return 0


cdef inline int _add_entries(
    GroupLister* lister, qindex_t q, const slot_t* slots, Py_ssize_t count, int role, vector[slot_t]* skipped
) except -1 nogil:
    """Add the rows that the query accepts. Those whose score is NaN go to `skipped` instead, unless that is NULL."""
    cdef Py_ssize_t i
    cdef double score
    for i in range(count):
        if accepts(&lister.queries.members[q], slots[i]):
            score = score_row(lister.queries, q, slots[i])
            if score == score:
                lister.entries.push_back(TopKEntry(score, slots[i], role))
            elif skipped != NULL:
                skipped.push_back(slots[i])
    return 0


cdef int _write_changes(GroupLister* lister, qindex_t q, Output* out) except -1 nogil:
    """Write the difference between the best k entries that were there before the step, and the best k after it."""
    cdef const TopKQuery* query = &lister.queries.members[q]
    cdef Py_ssize_t before = 0, after = 0
    cdef bint was_in, is_in
    cdef TopKEntry entry
    sort_entries(lister.entries.data(), lister.entries.size(), ties_of(lister.queries))
    for entry in lister.entries:
        was_in, is_in = entry.expiry != ARRIVES and before < query.k, entry.expiry != DEPARTS and after < query.k
        before, after = before + was_in, after + is_in
        if was_in and not is_in:
            out.removed.push_back(Change(query.id, entry.slot, entry.score))
        elif is_in and not was_in:
            out.added.push_back(Change(query.id, entry.slot, entry.score))
    return 0
