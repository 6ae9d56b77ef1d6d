"""A group of a few rows keeps just those, in its first query's order. Other queries rank them afresh in each step."""

from libc.math cimport NAN
from libc.stdint cimport int64_t
from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.entries cimport Entry, is_ahead
from thsub_engine._core.operators.topk.roster cimport Query, Roster, accepts, score_rows, seat_t, weights_of
from thsub_engine._core.types cimport Change, Output, Step, slot_t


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
        fill_handful(handful, roster, slots, list_slots(handful, slots))
    _divide(handful, step, &stay, &go)
    _rank(&come, roster, 0, step.arrivals, step.arrived, &out.skipped)
    _write_changes(&stay, &come, &go, roster, 0, out)
    _join(&stay, &come, roster.facts.tie_break, _resize(handful, stay.total + come.total))
    for i in range(stay.total if roster.queries.size() > 1 else 0):
        slots[i] = stay.entries[i].slot
    for seat in range(1, <seat_t>roster.queries.size()):
        _step_afresh(slots, stay.total, roster, seat, step, out)
    return 0


cdef int answer_handful(Handful* handful, const Roster* roster, seat_t seat, Output* out) except -1 nogil:
    cdef const Query* query = &roster.queries[seat]
    cdef slot_t slots[HANDFUL]
    cdef Ranking ranking
    if seat == 0 and handful.reseatings == roster.reseatings:
        copy_n(rows_of(handful), handful.size, &ranking.entries[0])
        _set_total(&ranking, handful.size)
    else:
        _rank(&ranking, roster, seat, slots, list_slots(handful, slots), NULL)
    return _write(out.added, query, &ranking, 0, min(ranking.size, <Py_ssize_t>query.k))


cdef int fill_handful(Handful* handful, const Roster* roster, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    cdef Ranking ranking
    _rank(&ranking, roster, 0, slots, count, NULL)
    copy_n(&ranking.entries[0], count, _resize(handful, count))
    handful.reseatings = roster.reseatings
    return 0


cdef int check_handful(Handful* handful, const Roster* roster) except -1:
    cdef slot_t slots[HANDFUL]
    cdef Ranking fresh
    cdef Py_ssize_t i
    if handful.reseatings == roster.reseatings:
        _rank(&fresh, roster, 0, slots, list_slots(handful, slots), NULL)
        for i in range(fresh.total):
            assert repr(rows_of(handful)[i].score) == repr(fresh.entries[i].score), "a handful has a stale score"
            assert i >= fresh.size or rows_of(handful)[i].slot == fresh.entries[i].slot, "a handful is out of order"
    return 0


cdef inline Entry* _resize(Handful* handful, Py_ssize_t size) except NULL nogil:
    """The caller must write every row."""
    if size > max(<Py_ssize_t>handful.spilled.size(), <Py_ssize_t>INLINE):
        handful.spilled.clear()
        handful.spilled.resize(min(size + size // 4 + 2, <Py_ssize_t>HANDFUL))
    handful.size = size
    return rows_of(handful)


cdef inline void _divide(Handful* handful, const Step* step, Ranking* stay, Ranking* go) noexcept nogil:
    cdef Py_ssize_t i, j, staying = 0, going = 0
    cdef const Entry* rows = rows_of(handful)
    cdef bint goes
    for i in range(handful.size):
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


cdef inline void _join(const Ranking* stay, const Ranking* come, const int64_t* places, Entry* rows) noexcept nogil:
    """Each row's position is counted, which needs no jump that depends on a score."""
    cdef Py_ssize_t ahead[HANDFUL]
    cdef Py_ssize_t i, j, at
    cdef bint stays_ahead
    for j in range(come.total):
        ahead[j] = 0 if j < come.size else stay.size
    for i in range(stay.size):
        at = i
        for j in range(come.size):
            stays_ahead = is_ahead(&stay.entries[i], &come.entries[j], places)
            ahead[j] += stays_ahead
            at += 1 - stays_ahead
        rows[at] = stay.entries[i]
    for j in range(come.total):
        rows[ahead[j] + j] = come.entries[j]
    for i in range(stay.size, stay.total):
        rows[i + come.total] = stay.entries[i]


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
    cdef Py_ssize_t entered = _count_in_answer(come, stay, query.k, roster.facts.tie_break)
    cdef Py_ssize_t left = _count_in_answer(go, stay, query.k, roster.facts.tie_break)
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
        ranking.entries[_position(scores, taken, size, i, roster.facts.tie_break)] = Entry(scores[i], taken[i], 0)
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
