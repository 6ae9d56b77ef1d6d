"""Drops the rows that a few strong pivots dominate, in one pass over the caller's own memory.

A lone pivot is compared with each row. For more, each column is cut into cells, and each cell has a word with a
bit for every pivot that is surely no worse there. A row whose words have a bit in common is dominated. Any cutting
that keeps the order is correct; a good one parts the pivots' values from each other.
"""

from libc.math cimport isfinite
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libcpp.algorithm cimport nth_element

from thsub_engine._core.dominance cimport MAX_WIDTH
from thsub_engine._core.pareto.bits cimport bit_length, float_bits, prefetch
from thsub_engine._core.pareto.views cimport sign_of
from thsub_engine._core.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.tuning cimport sized

cdef enum:
    TILE = 64
    CELLS = 256


# Cell 0 is for values under `low`. The rest follow the bits of a float, which grow as its logarithm does: a small
# `offset` crowds them at one end, for skewed values, and a large one spaces them evenly.
cdef struct Scale:
    double sign
    double low          # the pivots' least finite value
    float direction     # -1 if the cells crowd at the high end; they then run backwards
    float offset
    int32_t floor       # the bits at which cell 0 would begin
    int32_t shift


cdef cppclass Sieve:
    View view
    const double* pivot             # if there is only one
    double signs[MAX_WIDTH]
    Scale scales[MAX_WIDTH]
    vector[uint64_t] words          # by column and cell
    Py_ssize_t stretch              # rows in one task
    vector[vector[int32_t]] kept    # by task


cdef int sift(View view, Points pivots, vector[int32_t]& rows, int64_t* tests) except -1 nogil:
    cdef Sieve sieve
    cdef size_t task, total = 0
    cdef int j
    sieve.view, sieve.stretch = view, sized(1 << 15, TILE)
    sieve.pivot = pivots.values if pivots.count == 1 else NULL
    for j in range(view.width):
        sieve.signs[j] = sign_of(&view, j)
    if sieve.pivot == NULL:
        _weave(&sieve, pivots)
    sieve.kept.resize((view.count + sieve.stretch - 1) // sieve.stretch)
    run_parallel(_sift_stretch, &sieve, sieve.kept.size(), workers_for(view.count * view.width // 2))
    for task in range(sieve.kept.size()):
        total += sieve.kept[task].size()
    rows.clear()
    rows.reserve(total)
    for task in range(sieve.kept.size()):
        rows.insert(rows.end(), sieve.kept[task].begin(), sieve.kept[task].end())
    tests[0] += view.count
    return 0


cdef inline uint32_t _cell(Scale scale, double value) noexcept nogil:
    cdef float excess = <float>(value * scale.sign - scale.low)
    cdef int32_t bits = float_bits(excess * scale.direction + scale.offset)
    bits = min(max(bits, scale.floor + (1 << scale.shift)), scale.floor + ((CELLS - 1) << scale.shift))
    return ((bits - scale.floor) >> scale.shift) & ~(float_bits(excess) >> 31)


cdef Scale _fit(Points pivots, int column, double sign) noexcept nogil:
    """Choose the offset that puts the pivots' median half way between their least and greatest value."""
    cdef double values[MOST_PIVOTS]
    cdef Py_ssize_t i, count = 0
    values[0] = 0
    for i in range(pivots.count):
        if isfinite(pivots.values[i * pivots.width + column]):
            values[count] = pivots.values[i * pivots.width + column]
            count += 1
    cdef double low = values[0], high = values[0]
    for i in range(count):
        low, high = min(low, values[i]), max(high, values[i])
    nth_element(&values[0], &values[count // 2], &values[count])
    cdef double extent = min(max(high - low, 1e-24), 1e30), lower = min(values[count // 2] - low, extent) / extent
    cdef double near = min(lower, 1 - lower, 0.45), gap = extent * max(near * near / (1 - 2 * near), 1e-6)
    cdef int32_t first = float_bits(gap), last = float_bits(gap + extent)
    cdef int32_t shift = bit_length((last - first) // (CELLS - 4))
    if lower <= 0.5:
        return Scale(sign, low, 1, gap, first - (2 << shift), shift)
    return Scale(sign, low, -1, gap + extent, first - (2 << shift), shift)


cdef int _weave(Sieve* sieve, Points pivots) except -1 nogil:
    cdef uint64_t strict = 0  # the pivots that are surely better, in some column so far, than the rows that they pass
    cdef int j
    sieve.words.resize(pivots.width * CELLS)
    for j in range(pivots.width):
        sieve.scales[j] = _fit(pivots, j, sieve.signs[j])
        _weave_column(sieve.scales[j], pivots, j, &strict, &sieve.words[j * CELLS])
    return 0


cdef void _weave_column(Scale scale, Points pivots, int column, uint64_t* strict, uint64_t* words) noexcept nogil:
    """A pivot is in the words of the cells past its own. One at `low` is in all, which lets ties be dropped."""
    cdef uint64_t passed = 0, bit
    cdef Py_ssize_t i, cell
    cdef double value
    for i in range(pivots.count):
        value, bit = pivots.values[i * pivots.width + column], 1ULL << i
        if value < scale.low or (value == scale.low and (column < pivots.width - 1 or strict[0] & bit)):
            passed |= bit
        else:
            words[max(_cell(scale, value * scale.sign), 1U)] |= bit
            strict[0] |= bit
    if scale.direction > 0:
        for cell in range(1, CELLS):
            words[cell], passed = passed, passed | words[cell]
    else:
        for cell in range(CELLS - 1, 0, -1):
            words[cell], passed = passed, passed | words[cell]


cdef int _sift_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Sieve* sieve = <Sieve*>context
    cdef Py_ssize_t start = task * sieve.stretch, stop = min(start + sieve.stretch, sieve.view.count), count = 0
    cdef int32_t rows[1 << 15]
    while start < stop:
        if sieve.pivot == NULL:
            count += _sift_by_cells(sieve, start, min(TILE, stop - start), rows + count)
        else:
            count += _sift_by_pivot(sieve, start, min(TILE, stop - start), rows + count)
        start += TILE
    sieve.kept[task].assign(&rows[0], &rows[0] + count)
    return check_interrupt() if task else 0


cdef inline void _fetch_ahead(const View* view, Py_ssize_t start) noexcept nogil:
    """A tile of whole rows is read column by column, which the processor's own prefetcher does not foresee."""
    cdef Py_ssize_t i
    if view.row_step == view.width and start + 3 * TILE <= view.count:
        for i in range(0, TILE * view.width, 8):
            prefetch(view.values + (start + 2 * TILE) * view.width + i)


cdef Py_ssize_t _sift_by_cells(Sieve* sieve, Py_ssize_t start, Py_ssize_t size, int32_t* rows) noexcept nogil:
    cdef Py_ssize_t i, count = 0, step = sieve.view.row_step
    cdef uint32_t cells[TILE]
    cdef uint64_t common[TILE]
    cdef const uint64_t* words
    cdef const double* values
    cdef Scale scale
    cdef int j
    _fetch_ahead(&sieve.view, start)
    for i in range(TILE):
        common[i] = ~0ULL
    for j in range(sieve.view.width):
        scale, words = sieve.scales[j], &sieve.words[j * CELLS]
        values = sieve.view.values + start * step + j * sieve.view.column_step
        for i in range(size):
            cells[i] = _cell(scale, values[i * step])
        for i in range(size):
            common[i] &= words[cells[i]]
    for i in range(size):
        rows[count] = start + i
        count += common[i] == 0
    return count


cdef Py_ssize_t _sift_by_pivot(Sieve* sieve, Py_ssize_t start, Py_ssize_t size, int32_t* rows) noexcept nogil:
    cdef Py_ssize_t i, count = 0, step = sieve.view.row_step
    cdef int64_t below[TILE]
    cdef int64_t above[TILE]
    cdef const double* values
    cdef double sign, pivot
    cdef int j
    _fetch_ahead(&sieve.view, start)
    for i in range(TILE):
        below[i] = above[i] = 0
    for j in range(sieve.view.width):
        sign, pivot = sieve.signs[j], sieve.pivot[j]
        values = sieve.view.values + start * step + j * sieve.view.column_step
        for i in range(size):
            below[i] |= -<int64_t>(values[i * step] * sign < pivot)
            above[i] |= -<int64_t>(values[i * step] * sign > pivot)
    for i in range(size):
        rows[count] = start + i
        count += (above[i] & ~below[i]) == 0
    return count
