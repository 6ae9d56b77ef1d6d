"""Two filters that drop most dominated rows in linear time. Both may keep a row in vain; neither drops one wrongly.

The *pivot filter* reads the caller's array in place. Each row is compared with the strongest pivot, at nearly the speed
of memory. The survivors meet up to 64 pivots at once: each bin of each column has a mask of the pivots that are surely
no worse there, and a row is dominated if its masks have a bit in common.

The *grid filter* counts the points in each box of a grid. Prefix sums then give each box the number of points in boxes
that are lower in all columns, which dominate the whole box. It uses every point, and costs the same for any k.
"""

from libc.math cimport INFINITY, nextafter, pow
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.numeric cimport iota
from libcpp.pair cimport pair

from thsub_engine._core.pareto.bins cimport BINS, MAX_BINNING_SAMPLE, Binning, bin_of, fit_binning, nth_bin
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, same
from thsub_engine._core.pareto.rank_index cimport count_dominated
from thsub_engine._core.pareto.views cimport (
    ArrayView, PointSubset, concatenate, draw_sample, gather, points_of, sign_of, view_of,
)
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.platform cimport prefetch, trailing_zeros
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_column
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    CHUNK = 8192            # rows in one task
    TILE = 64               # rows in one vectorised loop
    TWO_TILES = 2 * TILE
    QUARTER = TILE // 4
    LANES = 8               # rows whose masks are combined together
    PREFETCH_VALUES = 1024  # how far ahead
    MAX_PIVOTS = 64         # the bits in a mask
    MAX_TRIAL_ROWS = 256    # sampled rows on which the pivots' strength is measured
    MAX_BOXES = 1 << 17     # so that the counts stay in cache
    MAX_GRID_SAMPLE = 2048  # sampled rows from which the grid's cuts are chosen


# The test against the lead pivot, unrolled over a quarter of a tile. Each vector has an item for each value there.
cdef cppclass LeadTest:
    vector[double] bounds
    vector[uint32_t] if_below   # the bit of the value's row if a value below the bound keeps the row, and else 0
    vector[uint32_t] if_not     # the same for a value that is not below the bound


cdef cppclass PivotFilter:
    ArrayView view
    LeadTest lead                # empty if no pivot is tested on its own
    Binning binnings[MAX_WIDTH]  # by column
    vector[uint64_t] masks       # by column and bin: the pivots that are surely no worse; empty if there is one pivot
    Py_ssize_t chunk             # rows in one task
    vector[PointSubset] kept     # by task


cdef cppclass GridFilter:
    Points points
    Py_ssize_t k
    Py_ssize_t chunk                        # rows in one task
    Py_ssize_t side                         # boxes along a column
    uint32_t diagonal                       # from a box's number to that of the next higher in all columns
    Binning binnings[MAX_GRID_WIDTH]        # by column
    uint32_t offsets[MAX_GRID_WIDTH][BINS]  # by column and bin: what it adds to a box's number
    Buffer[uint32_t] boxes                  # by point
    vector[vector[uint32_t]] counts         # by worker and box; a point is counted one `diagonal` above its own box
    vector[PointSubset] kept                # by task


cdef inline void _prefetch_tile(ArrayView view, Py_ssize_t start) noexcept nogil:
    """Prefetch a later tile; the processor cannot follow one that is read out of order. Gain: 1.13x at 1M x 2."""
    cdef Py_ssize_t i, first = start * view.width + PREFETCH_VALUES
    if view.row_step == view.width and first + TILE * view.width <= view.count * view.width:
        for i in range(0, TILE * view.width, 8):  # the values in a cache line
            prefetch(view.values + first + i)


cdef int keep_strongest(PivotSet& pivots, Points sample, int64_t* tests) except -1 nogil:
    """Keep at most MAX_PIVOTS distinct pivots, ordered by how much of the sample they dominate."""
    cdef Points candidates = Points(pivots.values.data(), pivots.count, sample.width)
    cdef vector[pair[int32_t, int32_t]] order
    cdef vector[int32_t] counts
    cdef vector[double] kept
    cdef PointSubset trial
    cdef Py_ssize_t i
    pivots.lead = True
    if candidates.count == 1:
        return 0
    draw_sample(view_of(sample), min(sample.count // 4 + 1, MAX_TRIAL_ROWS), trial)
    counts.resize(candidates.count)
    count_dominated(candidates, points_of(trial, sample.width), counts.data(), tests)
    for i in range(candidates.count):
        order.push_back(pair[int32_t, int32_t](-counts[i], i))
    sort(order.begin(), order.end())
    cdef double share = -order[0].first / <double>trial.rows.size()
    # One pivot is enough if it drops 97% of the rows, and is worth a pass of its own if it drops half.
    cdef size_t wanted = sample.width * (1 if share > 0.97 else MAX_PIVOTS)
    for i in range(candidates.count):
        if kept.size() < wanted:
            _add_once(kept, candidates.values + <Py_ssize_t>order[i].second * sample.width, sample.width)
    pivots.values.swap(kept)
    pivots.count, pivots.lead = pivots.values.size() // sample.width, share > 0.5
    return 0


cdef int _add_once(vector[double]& values, const double* point, int width) except -1 nogil:
    cdef size_t i
    for i in range(values.size() // width):
        if same(&values[i * width], point, width):
            return 0
    values.insert(values.end(), point, point + width)
    return 0


cdef int filter_by_pivots(ArrayView view, PivotSet& pivots, PointSubset& rest, int64_t* tests) except -1 nogil:
    """Set `rest` to the view's rows that have no NaN, in order, less most of those that a pivot dominates."""
    cdef PivotFilter job
    job.view, job.chunk = view, sized(CHUNK, TILE)
    if pivots.lead or pivots.count == 1:  # gain: 3.7x for the skyline of 1M x 2 independent values
        _build_lead_test(&job.lead, &view, pivots.values.data())
    if pivots.count > 1:  # gain: 5x for the skyline of 300K x 3 anticorrelated values
        _build_masks(&job, Points(pivots.values.data(), pivots.count, view.width))
    job.kept.resize((view.count + job.chunk - 1) // job.chunk)
    cdef int workers = workers_for(view.count * view.width // (3 if pivots.count == 1 else 1))
    run_parallel(_filter_chunk, &job, job.kept.size(), workers)
    tests[0] += view.count
    return concatenate(job.kept, view.width, rest)


cdef int _build_lead_test(LeadTest* test, const ArrayView* view, const double* pivot) except -1 nogil:
    """Build the test that keeps a row if it is better than the pivot in some column.

    In one column, `lenient`, an equal value keeps the row too, so that the pivot's equals are not dropped.
    """
    cdef int i, j, at, lenient = _least_tied_column(view, pivot)
    cdef double bound
    cdef bint rising
    test.bounds.resize(QUARTER * view.width)
    test.if_below.resize(QUARTER * view.width)
    test.if_not.resize(QUARTER * view.width)
    for j in range(view.width):
        rising, bound = sign_of(view, j) > 0, pivot[j] * sign_of(view, j)
        if rising == (j == lenient):  # x <= bound is wanted, or its opposite
            bound = nextafter(bound, INFINITY)
        for i in range(QUARTER):
            at = i * view.width + j if _is_row_major(view) else j * QUARTER + i
            test.bounds[at] = bound
            test.if_below[at], test.if_not[at] = <int>rising << i, <int>(not rising) << i
            if j == lenient and pivot[j] == INFINITY:  # which has no next value
                test.if_below[at] = test.if_not[at] = 1 << i
    return 0


cdef inline bint _is_row_major(const ArrayView* view) noexcept nogil:
    return view.row_step == view.width and view.column_step == 1


cdef int _least_tied_column(const ArrayView* view, const double* pivot) noexcept nogil:
    """Return the column in which the fewest of some sampled rows equal the pivot."""
    cdef Py_ssize_t i, ties, fewest = TILE, step = view.count // QUARTER * view.row_step
    cdef int j, best = 0
    for j in range(view.width):
        ties = QUARTER * (pivot[j] == INFINITY)
        for i in range(QUARTER):
            ties += view.values[i * step + j * view.column_step] * sign_of(view, j) == pivot[j]
        if ties < fewest:
            best, fewest = j, ties
    return best


cdef int _build_masks(PivotFilter* job, Points pivots) except -1 nogil:
    cdef uint64_t strict = 0  # the pivots whose bit, in some column so far, proves a strictly better value
    cdef int j
    job.masks.resize(pivots.width * BINS)
    for j in range(pivots.width):
        job.binnings[j] = fit_binning(pivots.values + j, pivots.count, pivots.width, sign_of(&job.view, j))
        _build_column_masks(job.binnings[j], pivots, j, &strict, &job.masks[j * BINS])
    return 0


cdef void _build_column_masks(
    Binning binning, Points pivots, int column, uint64_t* strict, uint64_t* masks
) noexcept nogil:
    """Fill one column's masks: a pivot's bit is set in the bins after its own.

    A pivot whose value is `low` is no worse than its own bin too, so its bit is set there and tied rows can be dropped.
    The last column allows that only if an earlier one proves the pivot strictly better.
    """
    cdef uint64_t passed = 0, bit
    cdef Py_ssize_t i, bin_
    cdef double value
    for i in range(pivots.count):
        value, bit = pivots.values[i * pivots.width + column], 1ULL << i
        if value < binning.low or (value == binning.low and (column < pivots.width - 1 or strict[0] & bit)):
            passed |= bit
        else:
            masks[max(bin_of(binning, value * binning.sign), 1U)] |= bit
            strict[0] |= bit
    for i in range(1, BINS):
        bin_ = nth_bin(binning, i)
        masks[bin_], passed = passed, passed | masks[bin_]


cdef int _filter_chunk(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef PivotFilter* job = <PivotFilter*>context
    cdef Py_ssize_t size, start = task * job.chunk, stop = min(start + job.chunk, job.view.count)
    cdef Py_ssize_t count = 0, passed = 0  # rows[passed:count] have yet to be tested against the masks
    cdef int32_t rows[CHUNK]
    while start < stop:
        size = min(TILE, stop - start)
        _prefetch_tile(job.view, start)
        if size == TILE and not job.lead.bounds.empty():
            count += _list_rows(_filter_by_lead(job, start), start, rows + count)
        else:
            iota(rows + count, rows + count + size, <int32_t>start)
            count += size
        start += size
        if not job.masks.empty() and (count - passed >= TILE or start == stop):
            passed = count = passed + _filter_by_masks(job, rows + passed, count - passed)
    job.kept[task].rows.assign(&rows[0], &rows[0] + count)
    gather(job.view, job.kept[task])
    return check_interrupt() if task else 0


cdef inline Py_ssize_t _list_rows(uint64_t bits, Py_ssize_t start, int32_t* rows) noexcept nogil:
    cdef Py_ssize_t count = 0
    while bits:
        rows[count] = start + trailing_zeros(bits)
        bits &= bits - 1
        count += 1
    return count


cdef Py_ssize_t _filter_by_masks(PivotFilter* job, int32_t* rows, Py_ssize_t size) noexcept nogil:
    """Test up to two tiles of rows against the masks. Move the survivors to the front, and return their number."""
    cdef Py_ssize_t i, lane, count = 0, padded = (size + LANES - 1) & -LANES
    cdef Py_ssize_t offsets[TWO_TILES]
    cdef uint32_t bins[MAX_WIDTH][TWO_TILES]
    cdef uint64_t common[LANES]
    cdef const uint64_t* masks = job.masks.data()
    cdef const double* values
    cdef Binning binning
    cdef int j
    for i in range(padded):
        offsets[i] = rows[min(i, size - 1)] * job.view.row_step
    for j in range(job.view.width):
        binning, values = job.binnings[j], job.view.values + j * job.view.column_step
        for i in range(padded):
            bins[j][i] = bin_of(binning, values[offsets[i]])
    for i in range(0, size, 8):  # LANES; Cython needs a literal step
        for lane in range(LANES):
            common[lane] = masks[bins[0][i + lane]]
        for j in range(1, job.view.width):
            for lane in range(LANES):
                common[lane] &= (masks + j * BINS)[bins[j][i + lane]]
        for lane in range(LANES):
            if i + lane < size:
                rows[count] = rows[i + lane]
                count += common[lane] == 0
    return count


cdef uint64_t _filter_by_lead(PivotFilter* job, Py_ssize_t start) noexcept nogil:
    """Test a tile against the lead pivot, and return a bit for each row that survives."""
    cdef const ArrayView* view = &job.view
    cdef const double* values = view.values + start * view.row_step
    cdef double column[TILE]
    cdef uint64_t survivors = 0
    cdef Py_ssize_t i, j
    if _is_row_major(view):  # gain: 1.5x over the general loop
        return _apply_test(&job.lead, 0, QUARTER * view.width, values)
    for j in range(view.width):
        if view.row_step == 1:  # column-major; gain: 1.2x
            survivors |= _apply_test(&job.lead, j * QUARTER, QUARTER, values + j * view.column_step)
            continue
        for i in range(TILE):
            column[i] = values[i * view.row_step + j * view.column_step]
        survivors |= _apply_test(&job.lead, j * QUARTER, QUARTER, column)
    return survivors


cdef inline uint64_t _apply_test(
    const LeadTest* test, Py_ssize_t start, Py_ssize_t size, const double* tile
) noexcept nogil:
    """Apply the test to four quarters of `size` values each, in one loop so that they share its loads."""
    cdef const double* bounds = test.bounds.data() + start
    cdef const uint32_t* if_below = test.if_below.data() + start
    cdef const uint32_t* if_not = test.if_not.data() + start
    cdef Py_ssize_t at
    cdef uint32_t first = 0, second = 0, third = 0, fourth = 0, yes, no
    for at in range(size):
        yes, no = if_below[at], if_not[at]
        first |= yes if tile[at] < bounds[at] else no
        second |= yes if tile[at + size] < bounds[at] else no
        third |= yes if tile[at + 2 * size] < bounds[at] else no
        fourth |= yes if tile[at + 3 * size] < bounds[at] else no
    return first | second << QUARTER | <uint64_t>(third | fourth << QUARTER) << (2 * QUARTER)


cdef int filter_by_grid(Points points, Py_ssize_t k, PointSubset& rest, int64_t* tests) except -1 nogil:
    """Set `rest` to the points, in order, less many of those that k or more dominate."""
    cdef int worker, workers = workers_for(2 * points.count * points.width)
    cdef GridFilter grid
    grid.points, grid.k, grid.chunk = points, k, sized(CHUNK, 16)
    cdef Py_ssize_t boxes = _plan_grid(&grid)
    grid.counts.resize(workers)
    for worker in range(workers):
        grid.counts[worker].resize(boxes)
    grid.boxes.resize(points.count)
    grid.kept.resize((points.count + grid.chunk - 1) // grid.chunk)
    run_parallel(_count_chunk, &grid, grid.kept.size(), workers)
    _accumulate(&grid)
    run_parallel(_keep_chunk, &grid, grid.kept.size(), workers)
    tests[0] += points.count
    return concatenate(grid.kept, points.width, rest)


cdef Py_ssize_t _plan_grid(GridFilter* grid) except -1 nogil:
    """Choose the cuts along each column, and return the number of boxes."""
    cdef Py_ssize_t stride = 1, wanted = min(2 * grid.points.count, MAX_BOXES)
    cdef int j, width = grid.points.width
    cdef PointSubset sample
    draw_sample(view_of(grid.points), min(grid.points.count // 32 + 8, grid.points.count, MAX_GRID_SAMPLE), sample)
    grid.side, grid.diagonal = max(3, min(<Py_ssize_t>pow(wanted, 1.0 / width), MAX_BINNING_SAMPLE)), 0
    for j in range(width):
        _cut_column(grid, points_of(sample, width), j, stride)
        grid.diagonal += stride
        stride *= grid.side
    return stride


cdef int _cut_column(GridFilter* grid, Points sample, int column, uint32_t stride) except -1 nogil:
    """Cut a column at sample quantiles. Cubing crowds them towards the best values, where the band's edge lies."""
    cdef Py_ssize_t i, bin_, cuts = grid.side - 2
    cdef uint32_t* offsets = grid.offsets[column]
    cdef double quantiles[MAX_BINNING_SAMPLE]
    cdef uint32_t offset = 0
    cdef Sorted order
    sort_by_column(sample.values + column, sample.count, sample.width, 1, &order)
    for i in range(cuts):
        bin_ = <Py_ssize_t>(sample.count * pow((i + 1.0) / (cuts + 1), 3))
        quantiles[i] = sample.values[row_at(&order, bin_) * sample.width + column]
    grid.binnings[column] = fit_binning(quantiles, cuts, 1, 1)
    for bin_ in range(BINS):
        offsets[bin_] = 0
    for i in range(cuts):
        offsets[bin_of(grid.binnings[column], quantiles[i])] = stride
    offsets[0] = 0
    for i in range(1, BINS):
        bin_ = nth_bin(grid.binnings[column], i)
        offsets[bin_], offset = offset, offset + offsets[bin_]
    return 0


cdef int _count_chunk(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef GridFilter* grid = <GridFilter*>context
    cdef Py_ssize_t i, start = task * grid.chunk, stop = min(start + grid.chunk, grid.points.count)
    cdef uint32_t* counts = grid.counts[worker].data() + grid.diagonal
    cdef uint32_t* boxes = grid.boxes.data()
    i = start
    while i < stop:
        _find_boxes(grid, i, min(TILE, stop - i), boxes + i)
        i += TILE
    for i in range(start, stop):
        counts[boxes[i]] += 1
    return check_interrupt() if task else 0


cdef inline void _find_boxes(const GridFilter* grid, Py_ssize_t start, Py_ssize_t size, uint32_t* boxes) noexcept nogil:
    """Find the box of each of these points."""
    cdef Py_ssize_t i, width = grid.points.width
    cdef const double* values = grid.points.values + start * width
    cdef uint32_t bins[TILE]
    cdef Binning binning
    cdef int j
    for i in range(size):
        boxes[i] = 0
    for j in range(width):
        binning = grid.binnings[j]
        binning.sign = 1
        for i in range(size):
            bins[i] = bin_of(binning, values[i * width + j])
        for i in range(size):
            boxes[i] += grid.offsets[j][bins[i]]


cdef void _accumulate(GridFilter* grid) noexcept nogil:
    """Add up the workers' counts, and take prefix sums along each column."""
    cdef size_t i, worker, start, stride = 1, boxes = grid.counts[0].size()
    cdef uint32_t* counts = grid.counts[0].data()
    for worker in range(1, grid.counts.size()):
        for i in range(boxes):
            counts[i] += grid.counts[worker][i]
    while stride < boxes:
        start = 0
        while start < boxes:
            for i in range(start + stride, start + stride * grid.side):
                counts[i] += counts[i - stride]
            start += stride * grid.side
        stride *= grid.side


cdef int _keep_chunk(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef GridFilter* grid = <GridFilter*>context
    cdef Py_ssize_t i, count = 0, start = task * grid.chunk, k = grid.k
    cdef const uint32_t* counts = grid.counts[0].data()
    cdef const uint32_t* boxes = grid.boxes.data()
    cdef int32_t rows[CHUNK]
    for i in range(start, min(start + grid.chunk, grid.points.count)):
        rows[count] = i
        count += counts[boxes[i]] < k
    grid.kept[task].rows.assign(&rows[0], &rows[0] + count)
    return gather(view_of(grid.points), grid.kept[task])
