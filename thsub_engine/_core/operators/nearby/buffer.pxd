# The rows that a query keeps of one group. Between steps:
#
# - A top-k's buffer is the best of the rows that it takes, in order. Unless it `is_cut` it has them all. If it is, it
#   has at least k, no row in it scores under `threshold`, and no other row that the query takes scores over that.
# - A band's buffer is exactly the rows that fewer than k rows dominate, each with its count of those.
#
# A row that leaves a buffer is reported at once if it was published. `publish` reports all else at the end of a step.

from libc.math cimport NAN, isnan
from libc.stdint cimport int32_t
from libcpp.algorithm cimport copy_n
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.query cimport BAND, RANKED, Buffer, BufferedRow, Query
from thsub_engine._core.pareto.dominance cimport dominates
from thsub_engine._core.types cimport Change, Output, slot_t
from thsub_engine._core.util.row_order cimport compare_ties_by_call
from thsub_engine._core.util.score cimport score_point


cdef inline int report(const Query* query, const BufferedRow* row, vector[Change]& changes) except -1 nogil:
    changes.push_back(Change(query.id, row.slot, row.score if query.shows_scores else NAN))
    return 0


cdef inline bint offer(
    Query* query, Buffer* buffer, slot_t slot, double* values, Py_ssize_t slack, Output* out
) except -1 nogil:
    """Give a buffer a row that its query takes, and return whether it entered. `values` is overwritten.

    A top-k is cut once it has `slack` rows more than a search would give it.
    """
    if query.form == BAND:
        orient(query, values)
        return not buffer.has_lost_a_row and _offer_to_band(query, buffer, slot, values, out)
    cdef BufferedRow row = BufferedRow(score_point(query.weights.data(), query.weights.size(), values), slot, 0, 0)
    if isnan(row.score) or (buffer.is_cut and not _beats_threshold(query, buffer, &row)):
        return False
    _make_room(buffer, <size_t>query.k + query.spare + slack + 1)
    buffer.rows.insert(buffer.rows.begin() + _position(query, buffer, &row), row)
    if <Py_ssize_t>buffer.rows.size() > query.k + query.spare + slack:
        _cut(query, buffer, out)
    return True


cdef inline int _make_room(Buffer* buffer, size_t most) except -1 nogil:
    """Make room for one more row, and not for more than `most`."""
    if buffer.rows.size() == buffer.rows.capacity():
        buffer.rows.reserve(min(max(2 * buffer.rows.size(), <size_t>8), most))
    return 0


cdef inline bint ranks_before(const Query* query, const BufferedRow* row, const BufferedRow* other) noexcept nogil:
    if row.score != other.score:
        return row.score > other.score
    return compare_ties_by_call(query.order, row.slot, other.slot) < 0


cdef inline bint _beats_threshold(Query* query, Buffer* buffer, const BufferedRow* row) noexcept nogil:
    """Whether a row is sure to rank before all that the buffer has left out."""
    if row.score != buffer.threshold:
        return row.score > buffer.threshold
    return not buffer.rows.empty() and ranks_before(query, row, &buffer.rows.back())


cdef inline size_t _position(Query* query, Buffer* buffer, const BufferedRow* row) noexcept nogil:
    cdef size_t middle, low = 0, high = buffer.rows.size()
    while low < high:
        middle = (low + high) // 2
        if ranks_before(query, row, &buffer.rows[middle]):
            high = middle
        else:
            low = middle + 1
    return low


cdef inline int _cut(Query* query, Buffer* buffer, Output* out) except -1 nogil:
    cdef size_t i, kept = query.k + query.spare
    buffer.threshold, buffer.is_cut = buffer.rows[kept].score, True
    for i in range(kept, buffer.rows.size()):
        if buffer.rows[i].is_published:
            report(query, &buffer.rows[i], out.removed)
    buffer.rows.resize(kept)
    return 0


cdef inline void orient(Query* query, double* values) noexcept nogil:
    cdef size_t j
    for j in range(query.weights.size()):
        values[j] *= -query.weights[j]


cdef inline int32_t count_dominators(Query* query, Buffer* buffer, const double* point) noexcept nogil:
    """Count up to k. A search finds the farthest rows last, and those are the best in all else, so they go first."""
    cdef Py_ssize_t i, width = query.weights.size()
    cdef int32_t count = 0
    for i in range(<Py_ssize_t>buffer.rows.size() - 1, -1, -1):
        count += dominates(&buffer.points[i * width], point, width)
        if count == query.k:
            break
    return count


cdef inline bint _offer_to_band(
    Query* query, Buffer* buffer, slot_t slot, const double* point, Output* out
) except -1 nogil:
    cdef int32_t dominators = count_dominators(query, buffer, point)
    cdef size_t i, kept = 0, width = query.weights.size()
    if dominators == query.k:
        return False
    for i in range(buffer.rows.size()):
        buffer.rows[i].dominators += dominates(point, &buffer.points[i * width], width)
        if buffer.rows[i].dominators < query.k:
            buffer.rows[kept] = buffer.rows[i]
            copy_n(&buffer.points[i * width], width, &buffer.points[kept * width])
            kept += 1
        elif buffer.rows[i].is_published:
            report(query, &buffer.rows[i], out.removed)
    buffer.rows.resize(kept + 1)
    buffer.points.resize((kept + 1) * width)
    buffer.rows[kept] = BufferedRow(NAN, slot, False, dominators)
    copy_n(point, width, &buffer.points[kept * width])
    return True


cdef inline bint withdraw(Query* query, Buffer* buffer, slot_t slot, Output* out) except -1 nogil:
    """Take a departing row out of a buffer, and return whether it was there."""
    cdef const BufferedRow* rows = buffer.rows.data()
    cdef size_t i
    for i in range(buffer.rows.size()):
        if rows[i].slot == slot:
            if rows[i].is_published:
                report(query, &rows[i], out.removed)
            buffer.rows.erase(buffer.rows.begin() + i)
            buffer.has_lost_a_row = query.form == BAND
            return True
    return False


cdef inline bint needs_search(Query* query, Buffer* buffer) noexcept nogil:
    """Whether the answer may have rows that the buffer lacks."""
    return buffer.has_lost_a_row or (buffer.is_cut and <Py_ssize_t>buffer.rows.size() < query.k)


cdef inline int publish(Query* query, Buffer* buffer, Output* out) except -1 nogil:
    """Report the buffer's rows that have entered the answer or left it."""
    cdef BufferedRow* rows = buffer.rows.data()
    cdef size_t i, answer = query.k if query.form == RANKED else buffer.rows.size()
    for i in range(buffer.rows.size()):
        if rows[i].is_published != (i < answer):
            rows[i].is_published = i < answer
            report(query, &rows[i], (&out.added if i < answer else &out.removed)[0])
    return 0


cdef inline int list_published(Query* query, Buffer* buffer, vector[Change]& changes) except -1 nogil:
    cdef size_t i
    for i in range(buffer.rows.size()):
        if buffer.rows[i].is_published:
            report(query, &buffer.rows[i], changes)
    return 0
