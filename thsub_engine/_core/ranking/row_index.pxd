from libcpp.vector cimport vector

from thsub_engine._core.ranking.roster cimport Roster
from thsub_engine._core.ranking.row_tree cimport USED, RowTree, slot_of, ticket_of, ticket_t
from thsub_engine._core.vocabulary cimport slot_t


cdef cppclass RowIndex:
    vector[ticket_t] queue  # rows not yet in the tree, in order of arrival, from `head` on
    Py_ssize_t head
    Py_ssize_t count        # rows held
    vector[slot_t] gone     # rows that have departed, but whose tickets are still in the queue
    RowTree tree
    float searches          # about how many there were while the rows now held arrived
    Py_ssize_t arrivals     # since the last search
    Py_ssize_t scanned      # tickets that searches have read from the queue since it was last emptied


cdef int make_room(RowIndex* rows, Py_ssize_t count) except -1 nogil
cdef int remove_elsewhere(RowIndex* rows, const Roster* roster, slot_t slot) except -1 nogil
cdef int prepare_search(RowIndex* rows, const Roster* roster) except -1 nogil
cdef int list_rows(RowIndex* rows, const Roster* roster, vector[ticket_t]& tickets) except -1 nogil
cdef int sample_rows(RowIndex* rows, const Roster* roster, Py_ssize_t count, vector[slot_t]& slots) except -1 nogil


cdef inline Py_ssize_t queued(const RowIndex* rows) noexcept nogil:
    return rows.queue.size() - rows.head


cdef inline ticket_t* add_rows(RowIndex* rows, const slot_t* slots, Py_ssize_t count) except NULL nogil:
    """Add at least one row. Returns their tickets, for the caller to mark."""
    cdef Py_ssize_t i
    if rows.queue.size() + count > rows.queue.capacity():
        make_room(rows, count)
    for i in range(count):
        rows.queue.push_back(ticket_of(slots[i]))
    rows.count += count
    rows.arrivals += count
    return rows.queue.data() + rows.queue.size() - count


cdef inline int release_memory(RowIndex* rows) except -1 nogil:
    """Shrink a queue that most rows have left."""
    return make_room(rows, 0) if <Py_ssize_t>rows.queue.capacity() > 4 * queued(rows) + 256 else 0


cdef inline int remove_row(RowIndex* rows, const Roster* roster, slot_t slot) except -1 nogil:
    """Returns whether some buffer may hold the row."""
    rows.count -= 1
    if queued(rows) and slot_of(rows.queue[rows.head]) == slot and rows.gone.empty():
        rows.head += 1
        return rows.queue[rows.head - 1] & USED
    return remove_elsewhere(rows, roster, slot)
