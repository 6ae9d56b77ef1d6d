"""Turns values into ranks, after which ties, infinities, skew and scale need no more thought."""

from libc.stdint cimport uint8_t, uint64_t

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.sorting cimport Sorted, key_of, row_at, search_keys, sort_by_column, sort_by_keys
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, workers_for

from thsub_engine._core.errors import LimitError


cdef enum:
    TILE = 256
    MOST_LEVELS = 10
    MOST_VALUES = 2_000_000_000


cdef cppclass Ranking:
    Points points
    double sign
    Ranked* ranked
    vector[Sorted] orders           # by worker
    vector[vector[uint64_t]] cuts   # by column, if wanted: its distinct keys, padded to a power of two


cdef struct Arranging:
    const Ranked* ranked
    uint64_t* keys
    int columns                      # that take part
    int sum_bits
    uint64_t scales[MAX_WIDTH]       # rank * scale >> 32 is a cell
    uint32_t spread[1 << MOST_LEVELS]  # a cell's bits, moved `columns` apart


cdef struct Selecting:
    const Ranked* ranked
    const int32_t* positions
    Ranked* chosen


cdef int rank_points(Points points, Ranked* ranked) except -1 nogil:
    cdef Ranking job
    job.sign = 1
    return _rank_by_sorting(&job, points, ranked)


cdef int rank_both(Points first, Points second, double sign, Ranked* firsts, Ranked* seconds) except -1 nogil:
    """Rank two sets, times `sign`, so that any point of one compares rightly with any point of the other.

    The smaller set is sorted and takes the odd ranks. The other is looked up in it, and falls on or between them.
    """
    cdef Ranking job
    if first.count > second.count:
        return rank_both(second, first, sign, seconds, firsts)
    job.sign = sign
    job.cuts.resize(first.width)
    _rank_by_sorting(&job, first, firsts)
    job.points, job.ranked = second, seconds
    _allocate(second, seconds)
    return run_over_rows(_look_up_stretch, &job, second.count, 5 * second.count * second.width)


cdef int _rank_by_sorting(Ranking* job, Points points, Ranked* ranked) except -1 nogil:
    cdef int workers = min(workers_for(10 * points.count * points.width), points.width)
    if points.count * points.width > MOST_VALUES:  # the sums would overflow
        with gil:
            raise LimitError(
                f"{points.count:,} rows of {points.width} columns must be compared in full, "
                f"and the limit is {<Py_ssize_t>MOST_VALUES:,} values; use fewer rows or columns"
            )
    _allocate(points, ranked)
    job.points, job.ranked = points, ranked
    job.orders.resize(workers)
    run_parallel(_rank_column, job, points.width, workers)
    job.orders.clear()
    _add_up(ranked, 0, points.count)
    return 0


cdef int _allocate(Points points, Ranked* ranked) except -1 nogil:
    ranked.columns = points.width + 1
    ranked.ranks.resize(points.count * ranked.columns)
    ranked.rows.resize(points.count)
    return 0


cdef void _add_up(Ranked* ranked, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef uint32_t* sums = column_of(ranked, 0)
    cdef int32_t* rows = ranked.rows.data()
    cdef const uint32_t* ranks
    cdef Py_ssize_t i
    cdef int j
    for i in range(start, stop):
        sums[i], rows[i] = 1, i
    for j in range(1, ranked.columns):
        ranks = column_of(ranked, j)
        for i in range(start, stop):
            sums[i] += ranks[i]


cdef int _rank_column(void* context, Py_ssize_t column, int worker) except -1 nogil:
    cdef Ranking* job = <Ranking*>context
    cdef Sorted* order = &job.orders[worker]
    cdef uint32_t* ranks = column_of(job.ranked, column + 1)
    cdef uint32_t step = 1 if job.cuts.empty() else 2, rank = -1
    cdef Py_ssize_t i
    sort_by_column(job.points.values + column, job.points.count, job.points.width, job.sign, order)
    cdef const uint8_t* tied = order.tied.data()
    for i in range(job.points.count):
        rank += step * (not tied[i])
        ranks[row_at(order, i)] = rank
    if not job.cuts.empty():
        job.cuts[column].resize(1ULL << bit_length(rank // 2 + 1), ~0ULL)
        for i in range(job.points.count):
            job.cuts[column][ranks[i] // 2] = order.keys[i]
    return check_interrupt()


cdef int _look_up_stretch(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef Ranking* job = <Ranking*>context
    cdef Py_ssize_t tile
    cdef int j
    for j in range(job.points.width):
        tile = start
        while tile < stop:
            _look_up_tile(job, j, tile, min(TILE, stop - tile))
            tile += TILE
    _add_up(job.ranked, start, stop)
    return 0


cdef void _look_up_tile(Ranking* job, int column, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef const double* values = job.points.values + start * job.points.width + column
    cdef const uint64_t* cuts = job.cuts[column].data()
    cdef uint32_t* ranks = column_of(job.ranked, column + 1) + start
    cdef uint64_t keys[TILE]
    cdef uint64_t found[TILE]
    cdef Py_ssize_t i
    for i in range(max(count, 1)):  # it is never 0, which the compiler cannot see
        keys[i] = key_of(values[i * job.points.width] * job.sign)
    search_keys(cuts, job.cuts[column].size(), keys, count, found)
    for i in range(count):
        ranks[i] = 2 * found[i] + (cuts[found[i]] == keys[i])


cdef int arrange_in_space(Ranked* ranked) except -1 nogil:
    """Put the points in Z-order, then by sum. Neighbours are then near, and none dominates an earlier one."""
    cdef Py_ssize_t i, count = ranked.rows.size()
    cdef vector[int32_t] positions
    cdef Arranging job
    cdef Sorted order
    order.keys.resize(count)
    job.ranked, job.keys = ranked, order.keys.data()
    _plan_cells(&job)
    run_over_rows(_key_stretch, &job, count, count * job.columns)
    sort_by_keys(&order)
    positions.resize(count)
    for i in range(count):
        positions[i] = row_at(&order, i)
    return select(ranked, positions, ranked)


cdef void _plan_cells(Arranging* job) noexcept nogil:
    cdef int j, cell
    job.columns = min(job.ranked.columns - 1, 32)
    cdef int levels = min(32 // job.columns, MOST_LEVELS, bit_length(job.ranked.rows.size()))
    job.sum_bits = bit_length(_highest(job.ranked, 0))
    for j in range(job.columns):
        job.scales[j] = (1ULL << (32 + levels)) // (_highest(job.ranked, j + 1) + 1ULL)
    job.spread[0] = 0
    for cell in range(1, 1 << levels):
        job.spread[cell] = <uint64_t>job.spread[cell >> 1] << job.columns | cell & 1


cdef uint32_t _highest(const Ranked* ranked, int column) noexcept nogil:
    cdef const uint32_t* ranks = column_of(ranked, column)
    cdef uint32_t highest = 0
    cdef size_t i
    for i in range(ranked.rows.size()):
        highest = max(highest, ranks[i])
    return highest


cdef int _key_stretch(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef Arranging* job = <Arranging*>context
    cdef Py_ssize_t i
    cdef const uint32_t* ranks = column_of(job.ranked, 0)
    cdef uint64_t* keys = job.keys
    cdef uint64_t scale
    cdef int j, shift
    for i in range(start, stop):
        keys[i] = ranks[i]
    for j in range(job.columns):
        ranks, scale, shift = column_of(job.ranked, j + 1), job.scales[j], job.sum_bits + job.columns - 1 - j
        for i in range(start, stop):
            keys[i] |= <uint64_t>job.spread[ranks[i] * scale >> 32] << shift
    return 0


cdef int select(const Ranked* ranked, vector[int32_t]& positions, Ranked* chosen) except -1 nogil:
    """Set `chosen`, which may be `ranked` itself, to the points at these positions."""
    cdef Ranked copy
    cdef Selecting job = Selecting(ranked, positions.data(), &copy)
    copy.rows.resize(positions.size())
    copy.ranks.resize(positions.size() * ranked.columns)
    run_parallel(_select_column, &job, ranked.columns + 1, workers_for(copy.ranks.size()))
    chosen.columns = ranked.columns
    chosen.rows.swap(copy.rows)
    chosen.ranks.swap(copy.ranks)
    return 0


cdef int _select_column(void* context, Py_ssize_t column, int worker) except -1 nogil:
    """The row numbers count as a last column."""
    cdef Selecting* job = <Selecting*>context
    cdef bint last = column == job.ranked.columns
    cdef const uint32_t* source = <const uint32_t*>job.ranked.rows.data() if last else column_of(job.ranked, column)
    cdef uint32_t* target = <uint32_t*>job.chosen.rows.data() if last else column_of(job.chosen, column)
    cdef size_t i
    for i in range(job.chosen.rows.size()):
        target[i] = source[job.positions[i]]
    return 0
