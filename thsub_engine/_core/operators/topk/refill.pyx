"""Lowers the bars of short buffers, and chooses how to find the rows that this lets in.

With few columns, a search for each reads few rows. With many, boxes prune little, and one pass over all rows is cheaper
for queries that run short together, as they do under a trend. A board measures what each way costs it.
"""

from libc.math cimport INFINITY, ldexp, log
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.board cimport Board, Desk, inbox_of, spare_rows
from thsub_engine._core.operators.topk.buffer cimport Buffer, remove_bar
from thsub_engine._core.operators.topk.losers cimport follows_loser
from thsub_engine._core.operators.topk.rescan cimport rescan_rows
from thsub_engine._core.operators.topk.roster cimport Query, Rank, is_plain, seat_t
from thsub_engine._core.operators.topk.row_index cimport note_scans, queued, scans_often
from thsub_engine._core.operators.topk.row_tree cimport slot_of
from thsub_engine._core.operators.topk.search cimport OFFER_WORK, search_rows
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    QUERIES_A_ROW = 64  # a pass screens a row for so many queries with the work of scoring it for one
    TRIAL_WORK = 1000   # for each row: what passes may cost before the tree has another chance


cdef int refill(Desk* desk) except -1 nogil:
    """Give each of `short_seats` an inbox, in order, with its next best rows. If `desk.guesses` they may be too few."""
    cdef vector[Rank] old_bars
    cdef Rank old_bar
    cdef seat_t seat
    if not _pass_is_cheaper(desk):
        for seat in desk.short_seats:
            old_bar = desk.board.buffers[seat].bar
            _lower_bar(desk, seat, 1)
            search_rows(desk, seat, old_bar)
        return 0
    for seat in desk.short_seats:
        old_bars.push_back(desk.board.buffers[seat].bar)
        _lower_bar(desk, seat, 2)
    _note_pass(desk.board, old_bars.size(), rescan_rows(desk, old_bars.data()))
    return 0


cdef inline int _lower_bar(Desk* desk, seat_t seat, Py_ssize_t spares) except -1 nogil:
    cdef Buffer* buffer = &desk.board.buffers[seat]
    cdef const Query* query = &desk.roster.queries[seat]
    cdef Py_ssize_t wanted = query.k + spares * spare_rows(desk.board, query)
    cdef double guess = _guess_bar(buffer, wanted) if desk.guesses else -INFINITY
    inbox_of(desk, seat).room = wanted - buffer.size
    if -INFINITY < guess < buffer.bar.score:
        buffer.bar.score = guess
    else:
        remove_bar(buffer)
    return 0


cdef inline double _guess_bar(const Buffer* buffer, Py_ssize_t wanted) noexcept nogil:
    """Somewhat under the score that so many rows would clear, if their number grew exponentially as it fell."""
    cdef Py_ssize_t i, count = buffer.only_run.size()
    cdef double excess = 0
    if count < sized(5, 1):
        return -INFINITY
    for i in range(count):
        excess += buffer.only_run[i].score - buffer.bar.score
    return buffer.bar.score - 1.5 * excess / count * log(<double>wanted / count)


cdef bint _pass_is_cheaper(Desk* desk) noexcept nogil:
    cdef Board* board = desk.board
    cdef Py_ssize_t queries = desk.short_seats.size()
    if board.screen == NULL or not is_plain(desk.roster) or queries < 2:
        return False
    if queued(&board.rows) and follows_loser(&board.screen.losers, desk.roster, slot_of(board.rows.queue.back())):
        return False  # rows repeat and tie with bars, and only the tree can prune by place
    if board.search_work == 0:  # in even data, a search reads a leaf or so for each corner of a box
        board.search_work = min(ldexp(sized(32, 4), desk.roster.ranked), board.rows.count + 1.0)
    cdef double search = board.search_work + (0 if scans_often(&board.rows) else queued(&board.rows))
    if _pass_work(board, queries) < queries * search:
        return True
    board.pass_work *= 0.98  # so that it is measured again some time
    return False


cdef inline double _pass_work(const Board* board, Py_ssize_t queries) noexcept nogil:
    return (1.5 + <double>queries / QUERIES_A_ROW) * board.rows.count + queries * board.pass_work


cdef void _note_pass(Board* board, Py_ssize_t queries, Py_ssize_t pairs) noexcept nogil:
    board.pass_work = <double>OFFER_WORK * pairs / queries
    cdef double scans = _pass_work(board, queries) / (board.rows.count + 1)
    board.search_work /= 1 + scans / TRIAL_WORK
    note_scans(&board.rows, scans)
