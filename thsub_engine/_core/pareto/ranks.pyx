"""Replaces values by their ranks, so that `rank_index` need not think of infinities, skew or scale."""

from libc.stdint cimport int32_t, uint8_t, uint32_t, uint64_t

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.sorting cimport Sorted, key_of, row_at, search_keys, sort_by_column, sort_by_keys
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, workers_for

from thsub_engine._core.errors import LimitError


cdef enum:
    TILE = 256                  # values looked up together
    MAX_LEVELS = 10             # bits of each column in a Z-order key
    Z_BITS = 32                 # bits of all columns there; the sum of ranks takes the rest
    MAX_VALUES = 2_000_000_000  # so that a sum of ranks fits 32 bits


cdef cppclass RankingJob:
    Points points
    double sign                    # multiplies every value
    RankedPoints* ranked           # the output
    vector[Sorted] orders          # by worker
    vector[vector[uint64_t]] cuts  # by column, for `rank_both`: its distinct keys, padded to a power of two


cdef struct ZOrderJob:
    const RankedPoints* ranked
    uint64_t* keys                      # the output: the columns' interleaved bits, above the sum of ranks
    int columns                         # that take part
    int sum_bits
    uint64_t scales[MAX_WIDTH]          # by column: rank * scale >> 32 is the rank's leading bits
    uint32_t spread[1 << MAX_LEVELS]    # by those bits: the same bits, moved `columns` apart


cdef struct SelectionJob:
    const RankedPoints* ranked
    const int32_t* positions
    RankedPoints* chosen                      # the output


cdef int rank_points(Points points, RankedPoints* ranked) except -1 nogil:
    cdef RankingJob job
    job.sign = 1
    return _rank_by_sorting(&job, points, ranked)


cdef int rank_both(
    Points first, Points second, double sign, RankedPoints* firsts, RankedPoints* seconds
) except -1 nogil:
    """Rank two sets, times `sign`, so that any point of one compares rightly with any point of the other.

    The smaller set is sorted and takes the odd ranks. The other is looked up in it, and falls on or between them.
    """
    cdef RankingJob job
    if first.count > second.count:
        return rank_both(second, first, sign, seconds, firsts)
    job.sign = sign
    job.cuts.resize(first.width)
    _rank_by_sorting(&job, first, firsts)
    job.points, job.ranked = second, seconds
    _allocate(second, seconds)
    return run_over_rows(_look_up_chunk, &job, second.count, 5 * second.count * second.width)


cdef int _rank_by_sorting(RankingJob* job, Points points, RankedPoints* ranked) except -1 nogil:
    cdef int workers = min(workers_for(10 * points.count * points.width), points.width)
    if points.count * points.width > MAX_VALUES:
        with gil:
            raise LimitError(
                f"{points.count:,} rows of {points.width} columns must be compared in full, "
                f"and the limit is {<Py_ssize_t>MAX_VALUES:,} values; use fewer rows or columns"
            )
    _allocate(points, ranked)
    job.points, job.ranked = points, ranked
    job.orders.resize(workers)
    run_parallel(_rank_column, job, points.width, workers)
    job.orders.clear()
    _fill_sums(ranked, 0, points.count)
    return 0


cdef int _allocate(Points points, RankedPoints* ranked) except -1 nogil:
    ranked.columns = points.width + 1
    ranked.ranks.resize(points.count * ranked.columns)
    ranked.rows.resize(points.count)
    return 0


cdef void _fill_sums(RankedPoints* ranked, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Fill column 0, the sums, and `rows` for these points."""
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
    cdef RankingJob* job = <RankingJob*>context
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


cdef int _look_up_chunk(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef RankingJob* job = <RankingJob*>context
    cdef Py_ssize_t tile
    cdef int j
    for j in range(job.points.width):
        tile = start
        while tile < stop:
            _look_up_tile(job, j, tile, min(TILE, stop - tile))
            tile += TILE
    _fill_sums(job.ranked, start, stop)
    return 0


cdef void _look_up_tile(RankingJob* job, int column, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    """Rank values of the larger set: odd if equal to a cut, and even if between two."""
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


cdef int sort_in_z_order(RankedPoints* ranked) except -1 nogil:
    """Sort the points in Z-order, then by sum. Neighbours are then close, and none dominates an earlier one."""
    cdef Py_ssize_t i, count = ranked.rows.size()
    cdef vector[int32_t] positions
    cdef ZOrderJob job
    cdef Sorted order
    order.keys.resize(count)
    job.ranked, job.keys = ranked, order.keys.data()
    _plan_z_keys(&job)
    run_over_rows(_make_z_keys, &job, count, count * job.columns)
    sort_by_keys(&order)
    positions.resize(count)
    for i in range(count):
        positions[i] = row_at(&order, i)
    return select_points(ranked, positions, ranked)


cdef void _plan_z_keys(ZOrderJob* job) noexcept nogil:
    cdef int j, bits
    job.columns = min(job.ranked.columns - 1, Z_BITS)
    cdef int levels = min(Z_BITS // job.columns, MAX_LEVELS, bit_length(job.ranked.rows.size()))
    job.sum_bits = bit_length(_highest(job.ranked, 0))
    for j in range(job.columns):
        job.scales[j] = (1ULL << (32 + levels)) // (_highest(job.ranked, j + 1) + 1ULL)
    job.spread[0] = 0
    for bits in range(1, 1 << levels):
        job.spread[bits] = <uint64_t>job.spread[bits >> 1] << job.columns | bits & 1


cdef uint32_t _highest(const RankedPoints* ranked, int column) noexcept nogil:
    cdef const uint32_t* ranks = column_of(ranked, column)
    cdef uint32_t highest = 0
    cdef size_t i
    for i in range(ranked.rows.size()):
        highest = max(highest, ranks[i])
    return highest


cdef int _make_z_keys(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef ZOrderJob* job = <ZOrderJob*>context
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


cdef int select_points(const RankedPoints* ranked, vector[int32_t]& positions, RankedPoints* chosen) except -1 nogil:
    """Set `chosen`, which may be `ranked` itself, to the points at these positions."""
    cdef RankedPoints copy
    cdef SelectionJob job = SelectionJob(ranked, positions.data(), &copy)
    copy.rows.resize(positions.size())
    copy.ranks.resize(positions.size() * ranked.columns)
    run_parallel(_select_column, &job, ranked.columns + 1, workers_for(copy.ranks.size()))
    chosen.columns = ranked.columns
    chosen.rows.swap(copy.rows)
    chosen.ranks.swap(copy.ranks)
    return 0


cdef int _select_column(void* context, Py_ssize_t column, int worker) except -1 nogil:
    """Copy one column of the selection. The row numbers count as a last column."""
    cdef SelectionJob* job = <SelectionJob*>context
    cdef bint last = column == job.ranked.columns
    cdef const uint32_t* source = <const uint32_t*>job.ranked.rows.data() if last else column_of(job.ranked, column)
    cdef uint32_t* target = <uint32_t*>job.chosen.rows.data() if last else column_of(job.chosen, column)
    cdef size_t i
    for i in range(job.chosen.rows.size()):
        target[i] = source[job.positions[i]]
    return 0
