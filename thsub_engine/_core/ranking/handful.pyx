"""A group of a few rows keeps only their slots, and nothing for each query: every step ranks them afresh."""

from libc.stdint cimport int64_t
from libcpp.algorithm cimport find
from libcpp.vector cimport vector

from thsub_engine._core.ranking.entries cimport Entry, count_ahead
from thsub_engine._core.ranking.roster cimport Query, Roster, accepts, score_rows, seat_t, weights_of
from thsub_engine._core.vocabulary cimport Change, Output, Step, slot_t


cdef struct Ranking:
    Py_ssize_t size
    Entry entries[HANDFUL]


cdef int step_handful(vector[slot_t]& rows, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef Py_ssize_t i
    cdef seat_t seat
    for i in range(step.departed):
        rows.erase(find(rows.begin(), rows.end(), step.departures[i]))
    for seat in range(<seat_t>roster.queries.size()):
        _write_changes(rows, roster, seat, step, out)
    rows.insert(rows.end(), step.arrivals, step.arrivals + step.arrived)
    return 0


cdef int answer_handful(vector[slot_t]& rows, const Roster* roster, seat_t seat, Output* out) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef Ranking ranking
    _rank(&ranking, roster, seat, rows.data(), rows.size(), NULL)
    return _write(out.added, query, &ranking, 0, min(ranking.size, <Py_ssize_t>query.k))


cdef int _write_changes(
    vector[slot_t]& staying, const Roster* roster, seat_t seat, const Step* step, Output* out
) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef Ranking stay, come, go
    _rank(&come, roster, seat, step.arrivals, step.arrived, &out.skipped)
    _rank(&go, roster, seat, step.departures, step.departed, NULL)
    cdef Py_ssize_t moved = max(come.size, go.size)
    if moved == 0:
        return 0
    stay.size = 0
    if <Py_ssize_t>staying.size() + moved > query.k:  # otherwise they are all in both answers
        _rank(&stay, roster, seat, staying.data(), staying.size(), NULL)
    cdef Py_ssize_t entered = _count_in_answer(&come, &stay, query.k, roster)
    cdef Py_ssize_t left = _count_in_answer(&go, &stay, query.k, roster)
    cdef Py_ssize_t before = min(stay.size, query.k - left), after = min(stay.size, query.k - entered)
    _write(out.removed, query, &go, 0, left)
    _write(out.removed, query, &stay, after, before)
    _write(out.added, query, &come, 0, entered)
    return _write(out.added, query, &stay, before, after)


cdef inline int _rank(
    Ranking* ranking, const Roster* roster, seat_t seat, const slot_t* slots, Py_ssize_t count, vector[slot_t]* skipped
) except -1 nogil:
    cdef double scores[HANDFUL]
    cdef slot_t taken[HANDFUL]
    cdef Py_ssize_t i, size = 0
    score_rows(roster, weights_of(roster, seat), slots, count, scores)
    for i in range(count):
        if not accepts(&roster.queries[seat], slots[i]):
            continue
        if scores[i] == scores[i]:
            scores[size], taken[size] = scores[i], slots[i]
            size += 1
        elif skipped != NULL:
            skipped.push_back(slots[i])
    for i in range(size):
        ranking.entries[_position(scores, taken, size, i, roster.facts.place)] = Entry(scores[i], taken[i], 0)
    ranking.size = size
    return 0


cdef inline Py_ssize_t _position(
    const double* scores, const slot_t* slots, Py_ssize_t count, Py_ssize_t row, const int64_t* places
) noexcept nogil:
    """For so few rows, counting without a jump is quicker than sorting."""
    cdef Py_ssize_t i, ahead = 0, level = 0
    for i in range(count):
        ahead += scores[i] > scores[row]
        level += scores[i] == scores[row]
    if level > 1:
        for i in range(count):
            ahead += (scores[i] == scores[row]) & (places[slots[i]] < places[slots[row]])
    return ahead


cdef inline Py_ssize_t _count_in_answer(
    const Ranking* some, const Ranking* others, Py_ssize_t k, const Roster* roster
) noexcept nogil:
    """How many of `some` are among the best k of both rankings."""
    cdef Py_ssize_t i
    for i in range(some.size):
        if i + count_ahead(others.entries, others.size, &some.entries[i], roster.facts.place) >= k:
            return i
    return some.size


cdef inline int _write(
    vector[Change]& changes, const Query* query, const Ranking* ranking, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        changes.push_back(Change(query.id, ranking.entries[i].slot, ranking.entries[i].score))
    return 0
