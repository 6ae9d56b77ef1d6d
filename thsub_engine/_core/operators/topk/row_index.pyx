"""All rows of one group, for refills to search.

Putting a row in the tree and taking it out costs as much as scoring it dozens of times, and most streams seldom
refill. So rows wait in a queue, at a few nanoseconds each, until searches come often enough to pay for the tree. A row
is read from the queue a bounded number of times: what searches cost does not grow with the window.
"""

from libc.stdint cimport uint32_t, uint64_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.row_tree cimport NOT_FOUND, USED, gather, nth_in_tree, plant, slot_of, ticket_t, uproot
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport NO_SLOT, slot_t

cdef enum:
    NEAR_HEAD = 16  # how far a departure is looked for in the queue
    SLACK = 4       # the queue grows, and is swept, by one part in this many


cdef int remove_each(
    RowIndex* rows, const Roster* roster, const slot_t* slots, Py_ssize_t count, vector[slot_t]& used
) except -1 nogil:
    """`remove_rows` for rows that may be anywhere."""
    cdef Py_ssize_t i
    for i in range(count):
        if _remove(rows, roster, slots[i]):
            used.push_back(slots[i])
    return 0


cdef inline int _remove(RowIndex* rows, const Roster* roster, slot_t slot) except -1 nogil:
    """Returns whether some buffer may hold the row."""
    rows.count -= 1
    if queued(rows) and slot_of(rows.queue[rows.head]) == slot and rows.gone.empty():
        rows.head += 1
        return rows.queue[rows.head - 1] & USED
    cdef int used = NOT_FOUND if rows.tree.root == NULL else uproot(&rows.tree, roster, slot)
    if used == NOT_FOUND and rows.gone.empty():
        used = _remove_near_head(rows, slot)
    if used != NOT_FOUND:
        return used
    rows.gone.push_back(slot)
    if SLACK * <Py_ssize_t>rows.gone.size() > queued(rows):
        sweep_queue(rows)
    return USED


cdef int prepare_search(RowIndex* rows, const Roster* roster) except -1 nogil:
    """Leave only held rows in the queue, and none if scanning them has become dearer than the tree."""
    sweep_queue(rows)
    note_scans(rows, 1)
    rows.scanned += queued(rows)
    cdef bint often = scans_often(rows) and rows.scanned > 3 * queued(rows)
    if often and queued(rows) > sized(32, 0) and rows.count > sized(256, 4):
        plant(&rows.tree, roster, rows.queue.data() + rows.head, queued(rows))
        release(rows.queue)
        rows.head = rows.scanned = 0
    return 0


cdef int list_rows(RowIndex* rows, const Roster* roster, vector[ticket_t]& tickets) except -1 nogil:
    sweep_queue(rows)
    tickets.assign(rows.queue.begin() + rows.head, rows.queue.end())
    return 0 if rows.tree.root == NULL else gather(rows.tree.root, roster, tickets)


cdef int sample_rows(RowIndex* rows, const Roster* roster, Py_ssize_t count, vector[slot_t]& slots) except -1 nogil:
    """Up to `count` evenly spaced slots. A few may be of departed rows, and now hold any values."""
    cdef Py_ssize_t i, n, total = rows.count + rows.gone.size()
    count = min(count, total)
    for i in range(count):
        n = i * total // count
        if n < queued(rows):
            slots.push_back(slot_of(rows.queue[rows.head + n]))
        else:
            slots.push_back(nth_in_tree(rows.tree.root, roster, n - queued(rows)))
    return 0


cdef int make_room(RowIndex* rows, Py_ssize_t count) except -1 nogil:
    cdef size_t needed = queued(rows) + count
    cdef vector[ticket_t] fresh
    if needed + needed // (2 * SLACK) <= rows.queue.capacity() <= 2 * needed + NEAR_HEAD:
        rows.queue.erase(rows.queue.begin(), rows.queue.begin() + rows.head)
    else:
        fresh.reserve(needed + needed // SLACK + NEAR_HEAD // 2)
        fresh.assign(rows.queue.begin() + rows.head, rows.queue.end())
        rows.queue.swap(fresh)
    rows.head = 0
    return 0


cdef inline int _remove_near_head(RowIndex* rows, slot_t slot) noexcept nogil:
    cdef ticket_t* tickets = rows.queue.data() + rows.head
    cdef ticket_t found
    cdef Py_ssize_t i, j
    for i in range(min(queued(rows), <Py_ssize_t>NEAR_HEAD)):
        found = tickets[i]
        if slot_of(found) == slot:
            for j in range(i, 0, -1):
                tickets[j] = tickets[j - 1]
            rows.head += 1
            return found & USED
    return NOT_FOUND


cdef int sweep_queue(RowIndex* rows) except -1 nogil:
    """Drop the tickets of `gone`. A slot that was used again has several, of which the earliest are the dead ones."""
    cdef ticket_t greatest = 0
    cdef size_t i
    if rows.gone.empty():
        return 0
    for i in range(<size_t>rows.head, rows.queue.size()):
        greatest = max(greatest, rows.queue[i])
    if slot_of(greatest) <= sized(128, 2) * queued(rows):
        _sweep_by_bits(rows, slot_of(greatest))
    else:
        _sweep_by_hashing(rows)
    release(rows.gone)
    return 0


cdef int _sweep_by_bits(RowIndex* rows, slot_t greatest) except -1 nogil:
    """A slot is held if its tickets and its departures are together odd in number."""
    cdef vector[uint64_t] held
    cdef Py_ssize_t i, first = rows.queue.size()
    cdef ticket_t* tickets = rows.queue.data()
    cdef uint32_t slot
    cdef uint64_t bit
    held.resize(greatest // 64 + 1)
    for slot in rows.gone:
        held[slot // 64] ^= 1ULL << slot % 64
    for i in range(rows.head, first):
        slot = slot_of(tickets[i])
        held[slot // 64] ^= 1ULL << slot % 64
    for i in range(first - 1, rows.head - 1, -1):
        slot = slot_of(tickets[i])
        bit = held[slot // 64] & 1ULL << slot % 64
        held[slot // 64] ^= bit
        tickets[first - 1] = tickets[i]
        first -= bit != 0
    rows.head = first
    return 0


cdef int _sweep_by_hashing(RowIndex* rows) except -1 nogil:
    """For a group whose slots lie far apart."""
    cdef vector[pair[slot_t, uint32_t]] debts
    cdef pair[slot_t, uint32_t]* debt
    cdef size_t i, kept = 0
    cdef slot_t slot
    debts.resize(3 * rows.gone.size(), pair[slot_t, uint32_t](NO_SLOT, 0))
    for slot in rows.gone:
        debt = _find_debt(debts, slot)
        debt.first = slot
        debt.second += 1
    for i in range(<size_t>rows.head, rows.queue.size()):
        debt = _find_debt(debts, slot_of(rows.queue[i]))
        rows.queue[kept] = rows.queue[i]
        kept += debt.second == 0
        debt.second -= debt.second != 0
    rows.queue.resize(kept)
    rows.head = 0
    return 0


cdef inline pair[slot_t, uint32_t]* _find_debt(vector[pair[slot_t, uint32_t]]& debts, slot_t slot) noexcept nogil:
    """The slot's cell in an open-addressed table, or the free cell that it would take."""
    cdef size_t at = <uint64_t>(<uint32_t>slot * <uint32_t>0x9E3779B1U) * debts.size() >> 32
    while debts[at].first != slot and debts[at].first != NO_SLOT:
        at = at + 1 if at + 1 < debts.size() else 0
    return &debts[at]
