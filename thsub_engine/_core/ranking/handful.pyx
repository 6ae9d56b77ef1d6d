"""A group of a few rows keeps just those, in its first query's order. Other queries rank them afresh in each step."""

from libc.math cimport NAN
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.ranking.entries cimport Entry, is_ahead
from thsub_engine._core.ranking.roster cimport Query, Roster, accepts, score_rows, seat_t, weights_of
from thsub_engine._core.vocabulary cimport Change, Output, Step, slot_t


cdef struct Ranking:
    Py_ssize_t size         # so many rows take part in the query, and come first
    Py_ssize_t total
    Entry entries[HANDFUL]


cdef int step_handful(Handful* handful, const Roster* roster, const Step* step, Output* out) except -1 nogil:
    cdef Ranking stay, come, go
    cdef slot_t slots[HANDFUL]
    cdef Py_ssize_t i
    cdef seat_t seat
    if handful.reseatings != roster.reseatings:
        _rank(&stay, roster, 0, slots, list_slots(handful, slots), NULL)
        handful.rows.assign(&stay.entries[0], &stay.entries[0] + stay.total)
        handful.reseatings = roster.reseatings
    _divide(handful.rows, step, &stay, &go)
    _rank(&come, roster, 0, step.arrivals, step.arrived, &out.skipped)
    _write_changes(&stay, &come, &go, roster, 0, out)
    _join(&stay, &come, roster.facts.place, handful.rows)
    for i in range(stay.total if roster.queries.size() > 1 else 0):
        slots[i] = stay.entries[i].slot
    for seat in range(1, <seat_t>roster.queries.size()):
        _step_afresh(slots, stay.total, roster, seat, step, out)
    return 0


cdef int answer_handful(const Handful* handful, const Roster* roster, seat_t seat, Output* out) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef slot_t slots[HANDFUL]
    cdef Ranking ranking
    _rank(&ranking, roster, seat, slots, list_slots(handful, slots), NULL)
    return _write(out.added, query, &ranking, 0, min(ranking.size, <Py_ssize_t>query.k))


cdef int check_handful(const Handful* handful, const Roster* roster) except -1:
    cdef slot_t slots[HANDFUL]
    cdef Ranking fresh
    cdef Py_ssize_t i
    if handful.reseatings == roster.reseatings:
        _rank(&fresh, roster, 0, slots, list_slots(handful, slots), NULL)
        for i in range(fresh.total):
            assert repr(handful.rows[i].score) == repr(fresh.entries[i].score), "a handful has a stale score"
            assert i >= fresh.size or handful.rows[i].slot == fresh.entries[i].slot, "a handful is out of order"
    return 0


cdef inline void _divide(const vector[Entry]& rows, const Step* step, Ranking* stay, Ranking* go) noexcept nogil:
    cdef Py_ssize_t i, j, staying = 0, going = 0
    cdef bint goes
    for i in range(<Py_ssize_t>rows.size()):
        goes = False
        for j in range(step.departed):
            goes |= step.departures[j] == rows[i].slot
        stay.entries[staying] = go.entries[going] = rows[i]
        staying += 1 - goes
        going += goes
    _set_total(stay, staying)
    _set_total(go, going)


cdef inline void _set_total(Ranking* ranking, Py_ssize_t total) noexcept nogil:
    ranking.total = total
    while total and ranking.entries[total - 1].score != ranking.entries[total - 1].score:
        total -= 1
    ranking.size = total


cdef inline int _join(
    const Ranking* stay, const Ranking* come, const int64_t* places, vector[Entry]& rows
) except -1 nogil:
    cdef Py_ssize_t i, at, total = stay.total + come.total, taken = 0
    if <Py_ssize_t>rows.capacity() < total:
        rows.reserve(total + total // 2)
    rows.resize(total)
    cdef Entry* entries = rows.data()
    for i in range(come.total):
        at = stay.size if i >= come.size else _count_ahead(stay, &come.entries[i], places)
        while taken < at:
            entries[taken + i] = stay.entries[taken]
            taken += 1
        entries[taken + i] = come.entries[i]
    for i in range(taken, stay.total):
        entries[i + come.total] = stay.entries[i]
    return 0


cdef int _step_afresh(
    const slot_t* staying, Py_ssize_t count, const Roster* roster, seat_t seat, const Step* step, Output* out
) except -1 nogil:
    cdef Ranking stay, come, go
    _rank(&come, roster, seat, step.arrivals, step.arrived, &out.skipped)
    _rank(&go, roster, seat, step.departures, step.departed, NULL)
    cdef Py_ssize_t moved = max(come.size, go.size)
    stay.size = 0
    if moved and count + moved > roster.queries[seat].k:  # otherwise they are all in both answers, or neither
        _rank(&stay, roster, seat, staying, count, NULL)
    return _write_changes(&stay, &come, &go, roster, seat, out)


cdef inline int _write_changes(
    const Ranking* stay, const Ranking* come, const Ranking* go, const Roster* roster, seat_t seat, Output* out
) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef Py_ssize_t entered = _count_in_answer(come, stay, query.k, roster.facts.place)
    cdef Py_ssize_t left = _count_in_answer(go, stay, query.k, roster.facts.place)
    cdef Py_ssize_t before = min(stay.size, query.k - left), after = min(stay.size, query.k - entered)
    if entered + left == 0:
        return 0
    _write(out.removed, query, go, 0, left)
    _write(out.removed, query, stay, after, before)
    _write(out.added, query, come, 0, entered)
    return _write(out.added, query, stay, before, after)


cdef inline int _rank(
    Ranking* ranking, const Roster* roster, seat_t seat, const slot_t* slots, Py_ssize_t count, vector[slot_t]* skipped
) except -1 nogil:
    cdef double scores[HANDFUL]
    cdef slot_t taken[HANDFUL]
    cdef Py_ssize_t i, size = 0
    cdef bint accepted
    score_rows(roster, weights_of(roster, seat), slots, count, scores)
    for i in range(count):
        accepted = accepts(&roster.queries[seat], slots[i])
        if accepted and scores[i] == scores[i]:
            scores[size], taken[size] = scores[i], slots[i]
            size += 1
            continue
        ranking.entries[count - 1 - (i - size)] = Entry(NAN, slots[i], 0)
        if accepted and skipped != NULL:
            skipped.push_back(slots[i])
    for i in range(size):
        ranking.entries[_position(scores, taken, size, i, roster.facts.place)] = Entry(scores[i], taken[i], 0)
    ranking.size, ranking.total = size, count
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


cdef inline Py_ssize_t _count_ahead(const Ranking* ranking, const Entry* row, const int64_t* places) noexcept nogil:
    cdef Py_ssize_t i, ahead = 0
    for i in range(ranking.size):
        ahead += is_ahead(&ranking.entries[i], row, places)
    return ahead


cdef inline Py_ssize_t _count_in_answer(
    const Ranking* some, const Ranking* others, Py_ssize_t k, const int64_t* places
) noexcept nogil:
    """How many of `some` are among the best k of both rankings."""
    cdef Py_ssize_t i, count = 0
    for i in range(min(some.size, k)):
        count += k - i > others.size or is_ahead(&some.entries[i], &others.entries[k - 1 - i], places)
    return count


cdef inline int _write(
    vector[Change]& changes, const Query* query, const Ranking* ranking, Py_ssize_t start, Py_ssize_t stop
) except -1 nogil:
    cdef Py_ssize_t i
    for i in range(start, stop):
        changes.push_back(Change(query.id, ranking.entries[i].slot, ranking.entries[i].score))
    return 0
