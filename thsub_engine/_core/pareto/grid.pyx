"""Thins out points of a few columns by counting them in the boxes of a grid.

Running sums along each column give, for every box, how many points are in boxes that are lower in all columns. Those
dominate the whole box. Unlike pivots from a sample, this uses every point, and costs the same for any k.
"""

from libc.math cimport pow
from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.pareto.scales cimport CELLS, MOST_MARKS, Scale, cell_of, fit_scale, nth_cell
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_column
from thsub_engine._core.pareto.views cimport draw_sample, fetch_ahead, gather, join, points_of, view_of
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    TILE = 64
    STRETCH = 8192      # rows in one task
    MOST_BOXES = 1 << 17
    MOST_SAMPLED = 2048


cdef cppclass Grid:
    Points points
    Py_ssize_t k
    Py_ssize_t stretch
    Py_ssize_t side                     # boxes along a column
    uint32_t diagonal                   # from a box to the next higher in all columns
    Scale scales[WIDEST_GRID]
    uint32_t offsets[WIDEST_GRID][CELLS]  # what a cell adds to the number of a box
    Buffer[uint32_t] boxes              # by point
    vector[vector[uint32_t]] counts     # by worker and box; a point is counted one `diagonal` above its own
    vector[Subset] kept                 # by task


cdef int thin_by_grid(Points points, Py_ssize_t k, Subset& rest, int64_t* tests) except -1 nogil:
    cdef int worker, workers = workers_for(2 * points.count * points.width)
    cdef Grid grid
    grid.points, grid.k, grid.stretch = points, k, sized(STRETCH, 16)
    cdef Py_ssize_t boxes = _lay_out(&grid)
    grid.counts.resize(workers)
    for worker in range(workers):
        grid.counts[worker].resize(boxes)
    grid.boxes.resize(points.count)
    grid.kept.resize((points.count + grid.stretch - 1) // grid.stretch)
    run_parallel(_count_stretch, &grid, grid.kept.size(), workers)
    _accumulate(&grid)
    run_parallel(_keep_stretch, &grid, grid.kept.size(), workers)
    tests[0] += points.count
    return join(grid.kept, points.width, rest)


cdef Py_ssize_t _lay_out(Grid* grid) except -1 nogil:
    """Returns the number of boxes."""
    cdef Py_ssize_t stride = 1, wanted = min(2 * grid.points.count, MOST_BOXES)
    cdef int j, width = grid.points.width
    cdef Subset sample
    draw_sample(view_of(grid.points), min(grid.points.count // 32 + 8, grid.points.count, MOST_SAMPLED), sample)
    grid.side, grid.diagonal = max(3, min(<Py_ssize_t>pow(wanted, 1.0 / width), MOST_MARKS)), 0
    for j in range(width):
        _cut_column(grid, points_of(sample, width), j, stride)
        grid.diagonal += stride
        stride *= grid.side
    return stride


cdef int _cut_column(Grid* grid, Points sample, int column, uint32_t stride) except -1 nogil:
    """Cut at quantiles that crowd towards the best values, since that is where the band's edge is hardest to see."""
    cdef Py_ssize_t i, cell, cuts = grid.side - 2
    cdef uint32_t* offsets = grid.offsets[column]
    cdef double marks[MOST_MARKS]
    cdef uint32_t offset = 0
    cdef Sorted order
    sort_by_column(sample.values + column, sample.count, sample.width, 1, &order)
    for i in range(cuts):
        cell = <Py_ssize_t>(sample.count * pow((i + 1.0) / (cuts + 1), 3))
        marks[i] = sample.values[row_at(&order, cell) * sample.width + column]
    grid.scales[column] = fit_scale(marks, cuts, 1, 1)
    for cell in range(CELLS):
        offsets[cell] = 0
    for i in range(cuts):
        offsets[cell_of(grid.scales[column], marks[i])] = stride
    offsets[0] = 0
    for i in range(1, CELLS):
        cell = nth_cell(grid.scales[column], i)
        offsets[cell], offset = offset, offset + offsets[cell]
    return 0


cdef int _count_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Grid* grid = <Grid*>context
    cdef Py_ssize_t i, start = task * grid.stretch, stop = min(start + grid.stretch, grid.points.count)
    cdef uint32_t* counts = grid.counts[worker].data() + grid.diagonal
    cdef uint32_t* boxes = grid.boxes.data()
    i = start
    while i < stop:
        _place_tile(grid, i, min(TILE, stop - i), boxes + i)
        i += TILE
    for i in range(start, stop):
        counts[boxes[i]] += 1
    return check_interrupt() if task else 0


cdef inline void _place_tile(const Grid* grid, Py_ssize_t start, Py_ssize_t size, uint32_t* boxes) noexcept nogil:
    cdef Py_ssize_t i, width = grid.points.width
    cdef const double* values = grid.points.values + start * width
    cdef uint32_t cells[TILE]
    cdef Scale scale
    cdef int j
    fetch_ahead(view_of(grid.points), start, TILE)
    for i in range(size):
        boxes[i] = 0
    for j in range(width):
        scale = grid.scales[j]
        scale.sign = 1
        for i in range(size):
            cells[i] = cell_of(scale, values[i * width + j])
        for i in range(size):
            boxes[i] += grid.offsets[j][cells[i]]


cdef void _accumulate(Grid* grid) noexcept nogil:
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


cdef int _keep_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Grid* grid = <Grid*>context
    cdef Py_ssize_t i, count = 0, start = task * grid.stretch, k = grid.k
    cdef const uint32_t* counts = grid.counts[0].data()
    cdef const uint32_t* boxes = grid.boxes.data()
    cdef int32_t rows[STRETCH]
    for i in range(start, min(start + grid.stretch, grid.points.count)):
        rows[count] = i
        count += counts[boxes[i]] < k
    grid.kept[task].rows.assign(&rows[0], &rows[0] + count)
    return gather(view_of(grid.points), grid.kept[task])
