"""The two textbook skylines. Each compares a row with a window of the best rows so far, so time is rows x front.

Block nested loops (Börzsönyi, Kossmann and Stocker, "The skyline operator") takes rows as they come, and evicts
those that a newcomer dominates. Sort-filter-skyline (Chomicki, Godfrey, Gryz and Liang, "Skyline with presorting")
first sorts them so that none dominates an earlier one. Here equal rows go through either as one.
"""

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport SCAN, scan_dominated, scan_dominators
from thsub_engine._core.pareto.ranks cimport Ranked, column_of, rank_points
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns, sort_by_keys
from thsub_engine._core.util.threads cimport check_interrupt

cdef enum:
    FIRST_SCAN = 8  # the front of the window stops most rows


cdef cppclass Window:
    vector[double] blocks   # of SCAN rows each, by column
    vector[int32_t] rows
    int width


cdef int classic_skyline(Points points, bint presorted, uint8_t* on_front) except -1 nogil:
    cdef vector[int32_t] first_equal
    cdef const double* point
    cdef Py_ssize_t i, row
    cdef Window window
    cdef Sorted order
    window.width = points.width
    _find_equals(points, first_equal)
    if presorted:
        _sort_by_rank_sum(points, &order)
    for i in range(points.count):
        row = row_at(&order, i) if presorted else i
        point = points.values + row * points.width
        on_front[row] = False
        if first_equal[row] == row and not _is_dominated(&window, point):
            if not presorted:
                _evict(&window, point)
            _admit(&window, point, row)
        if i % 256 == 255:
            check_interrupt()
    for row in window.rows:
        on_front[row] = True
    for row in range(points.count):
        on_front[row] = on_front[first_equal[row]]
    return 0


cdef int _find_equals(Points points, vector[int32_t]& first_equal) except -1 nogil:
    cdef Py_ssize_t i, first = 0
    cdef Sorted order
    sort_by_all_columns(points.values, points.count, points.width, &order)
    first_equal.resize(points.count)
    for i in range(points.count):
        first = first_equal[row_at(&order, i)] = first if order.tied[i] else row_at(&order, i)
    return 0


cdef int _sort_by_rank_sum(Points points, Sorted* order) except -1 nogil:
    """A sum of the values themselves could round to a tie, or be inf - inf."""
    cdef Ranked ranked
    cdef Py_ssize_t i
    rank_points(points, &ranked)
    order.keys.resize(points.count)
    for i in range(points.count):
        order.keys[i] = column_of(&ranked, 0)[i]
    return sort_by_keys(order)


cdef inline double* _entry(Window* window, Py_ssize_t at) noexcept nogil:
    """The first value of the window's row `at`. The others follow SCAN apart."""
    return window.blocks.data() + (at - at % SCAN) * window.width + at % SCAN


cdef bint _is_dominated(Window* window, const double* point) noexcept nogil:
    cdef Py_ssize_t start = 0, stop = FIRST_SCAN, size = window.rows.size()
    while start < size:
        if scan_dominators(_entry(window, start), SCAN, min(stop, size) - start, point, window.width, NULL):
            return True
        start, stop = stop, stop - stop % SCAN + SCAN
    return False


cdef void _evict(Window* window, const double* point) noexcept nogil:
    """Go backwards, and fill each gap with the last row, which has been tested by then."""
    cdef Py_ssize_t block, at, rows, size = window.rows.size()
    cdef uint8_t hits[SCAN]
    cdef int j
    for block in range((size + SCAN - 1) // SCAN - 1, -1, -1):
        rows = min(SCAN, size - block * SCAN)
        if not scan_dominated(_entry(window, block * SCAN), SCAN, rows, point, window.width, hits):
            continue
        for at in range(block * SCAN + rows - 1, block * SCAN - 1, -1):
            if hits[at % SCAN]:
                for j in range(window.width):
                    _entry(window, at)[j * SCAN] = _entry(window, window.rows.size() - 1)[j * SCAN]
                window.rows[at] = window.rows.back()
                window.rows.pop_back()


cdef int _admit(Window* window, const double* point, int32_t row) except -1 nogil:
    cdef size_t at = window.rows.size()
    cdef int j
    if at * window.width == window.blocks.size():
        window.blocks.resize((at + SCAN) * window.width)
    for j in range(window.width):
        _entry(window, at)[j * SCAN] = point[j]
    window.rows.push_back(row)
    return 0
