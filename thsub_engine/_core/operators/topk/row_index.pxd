from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.row_tree cimport USED, RowTree, slot_of, ticket_of, ticket_t
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport slot_t


cdef cppclass RowIndex:
    vector[ticket_t] queue  # rows not yet in the tree, in order of arrival, from `head` on
    Py_ssize_t head
    Py_ssize_t count        # rows held
    vector[slot_t] gone     # rows that have departed, but whose tickets are still in the queue
    RowTree tree
    float scans             # about how many refills there were while the rows now held arrived
    Py_ssize_t arrivals     # since the last of those
    Py_ssize_t scanned      # tickets that searches have read from the queue since it was last emptied


cdef int make_room(RowIndex* rows, Py_ssize_t count) except -1 nogil
cdef int remove_each(
    RowIndex* rows, const Roster* roster, const slot_t* slots, Py_ssize_t count, vector[slot_t]& used
) except -1 nogil
cdef int sweep_queue(RowIndex* rows) except -1 nogil
cdef int prepare_search(RowIndex* rows, const Roster* roster) except -1 nogil
cdef int list_rows(RowIndex* rows, const Roster* roster, vector[ticket_t]& tickets) except -1 nogil
cdef int sample_rows(RowIndex* rows, const Roster* roster, Py_ssize_t count, vector[slot_t]& slots) except -1 nogil


cdef inline Py_ssize_t queued(const RowIndex* rows) noexcept nogil:
    return rows.queue.size() - rows.head


cdef inline void note_scans(RowIndex* rows, float scans) noexcept nogil:
    rows.scans = rows.scans * rows.count / (rows.count + rows.arrivals + 1) + scans
    rows.arrivals = 0


cdef inline bint scans_often(const RowIndex* rows) noexcept nogil:
    """Whether they cost more than it would to keep the rows in the tree."""
    return rows.scans > sized(48, 2)


cdef inline ticket_t* add_rows(RowIndex* rows, const slot_t* slots, Py_ssize_t count) except NULL nogil:
    """Add at least one row. Returns their tickets, for the caller to mark."""
    cdef Py_ssize_t i
    if rows.queue.size() + count > rows.queue.capacity():
        make_room(rows, count)
    if count == 1:
        rows.queue.push_back(0)
    else:
        rows.queue.resize(rows.queue.size() + count)
    cdef ticket_t* tickets = rows.queue.data() + rows.queue.size() - count
    for i in range(count):
        tickets[i] = ticket_of(slots[i])
    rows.count += count
    rows.arrivals += count
    return tickets


cdef inline int release_memory(RowIndex* rows) except -1 nogil:
    """Shrink a queue that most rows have left."""
    return make_room(rows, 0) if <Py_ssize_t>rows.queue.capacity() > 4 * queued(rows) + 256 else 0


cdef inline int remove_rows(
    RowIndex* rows, const Roster* roster, const slot_t* slots, Py_ssize_t count, vector[slot_t]& used
) except -1 nogil:
    """Also lists those that some buffer may hold. Rows mostly leave from the head of the queue, in order."""
    cdef const ticket_t* tickets = rows.queue.data() + rows.head
    cdef ticket_t differences = 0
    cdef Py_ssize_t i
    used.clear()
    if count > queued(rows) or not rows.gone.empty():
        return remove_each(rows, roster, slots, count, used)
    for i in range(count):
        differences |= tickets[i] ^ ticket_of(slots[i])
    if differences > USED:
        return remove_each(rows, roster, slots, count, used)
    rows.head += count
    rows.count -= count
    return list_used(tickets, count, used) if differences else 0


cdef inline int list_used(const ticket_t* tickets, Py_ssize_t count, vector[slot_t]& used) except -1 nogil:
    cdef Py_ssize_t i, listed = 0
    used.resize(count)
    cdef slot_t* slots = used.data()
    for i in range(count):
        slots[listed] = slot_of(tickets[i])
        listed += tickets[i] & USED
    used.resize(listed)
    return 0
