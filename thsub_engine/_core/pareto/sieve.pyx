"""Drops the rows that a few strong pivots dominate, in one pass over the caller's own memory.

A lone pivot is compared with each row. For more, each column is cut into cells, and each cell has a word with a
bit for every pivot that is surely no worse there. A row whose words have a bit in common is dominated.
"""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.dominance cimport MAX_WIDTH
from thsub_engine._core.pareto.bits cimport trailing_zeros
from thsub_engine._core.pareto.scales cimport CELLS, Scale, cell_of, fit_scale, nth_cell
from thsub_engine._core.pareto.views cimport fetch_ahead, gather, join, sign_of
from thsub_engine._core.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.tuning cimport sized

cdef enum:
    TILE = 64
    QUARTER = TILE // 4
    STRETCH = 8192


# How one place in a quarter of a dense tile is tested against a lone pivot.
cdef cppclass Pattern:
    vector[double] bounds
    vector[uint32_t] if_below   # the bit of the place's row if a value below the bound saves the row, and else 0
    vector[uint32_t] if_not


cdef cppclass Sieve:
    View view
    Pattern pattern             # for a lone pivot
    Scale scales[MAX_WIDTH]     # these two for several
    vector[uint64_t] words      # by column and cell
    Py_ssize_t stretch          # rows in one task
    vector[Subset] kept         # by task


cdef int sift(View view, Points pivots, Subset& rest, int64_t* tests) except -1 nogil:
    cdef Sieve sieve
    sieve.view, sieve.stretch = view, sized(STRETCH, TILE)
    if pivots.count == 1:
        _lay_pattern(&sieve.pattern, &view, pivots.values)
    else:
        _weave(&sieve, pivots)
    sieve.kept.resize((view.count + sieve.stretch - 1) // sieve.stretch)
    run_parallel(_sift_stretch, &sieve, sieve.kept.size(), workers_for(view.count * view.width // 2))
    tests[0] += view.count
    return join(sieve.kept, view.width, rest)


cdef int _lay_pattern(Pattern* pattern, const View* view, const double* pivot) except -1 nogil:
    """A row is saved by a better value. In one column an equal value saves it too, so the pivot's equals stay."""
    cdef int i, j, at, lenient = _least_tied_column(view, pivot)
    cdef double bound
    cdef bint rising
    pattern.bounds.resize(QUARTER * view.width)
    pattern.if_below.resize(QUARTER * view.width)
    pattern.if_not.resize(QUARTER * view.width)
    for j in range(view.width):
        rising, bound = sign_of(view, j) > 0, pivot[j] * sign_of(view, j)
        if rising == (j == lenient):  # x <= bound is wanted, or its opposite
            bound = nextafter(bound, INFINITY)
        for i in range(QUARTER):
            at = i * view.width + j if _by_rows(view) else j * QUARTER + i
            pattern.bounds[at] = bound
            pattern.if_below[at], pattern.if_not[at] = <int>rising << i, <int>(not rising) << i
            if j == lenient and pivot[j] == INFINITY:  # which has no next value
                pattern.if_below[at] = pattern.if_not[at] = 1 << i
    return 0


cdef inline bint _by_rows(const View* view) noexcept nogil:
    return view.row_step == view.width and view.column_step == 1


cdef int _least_tied_column(const View* view, const double* pivot) noexcept nogil:
    cdef Py_ssize_t i, ties, fewest = TILE, step = view.count // QUARTER * view.row_step
    cdef int j, best = 0
    for j in range(view.width):
        ties = QUARTER * (pivot[j] == INFINITY)
        for i in range(QUARTER):
            ties += view.values[i * step + j * view.column_step] * sign_of(view, j) == pivot[j]
        if ties < fewest:
            best, fewest = j, ties
    return best


cdef int _weave(Sieve* sieve, Points pivots) except -1 nogil:
    cdef uint64_t strict = 0  # the pivots that are surely better, in some column so far, than the rows that they pass
    cdef int j
    sieve.words.resize(pivots.width * CELLS)
    for j in range(pivots.width):
        sieve.scales[j] = fit_scale(pivots.values + j, pivots.count, pivots.width, sign_of(&sieve.view, j))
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
            words[max(cell_of(scale, value * scale.sign), 1U)] |= bit
            strict[0] |= bit
    for i in range(1, CELLS):
        cell = nth_cell(scale, i)
        words[cell], passed = passed, passed | words[cell]


cdef int _sift_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Sieve* sieve = <Sieve*>context
    cdef Py_ssize_t size, count = 0, start = task * sieve.stretch, stop = min(start + sieve.stretch, sieve.view.count)
    cdef int32_t rows[STRETCH]
    cdef uint64_t saved
    while start < stop:
        size = min(TILE, stop - start)
        saved = _sift_by_pivot(sieve, start, size) if sieve.words.empty() else _sift_by_cells(sieve, start, size)
        saved &= ~0ULL >> (TILE - size)
        while saved:
            rows[count] = start + trailing_zeros(saved)
            saved &= saved - 1
            count += 1
        start += TILE
    sieve.kept[task].rows.assign(&rows[0], &rows[0] + count)
    gather(sieve.view, sieve.kept[task])
    return check_interrupt() if task else 0


cdef uint64_t _sift_by_cells(Sieve* sieve, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    """A bit for each row that stays."""
    cdef Py_ssize_t i, lane, step = sieve.view.row_step
    cdef uint32_t cells[MAX_WIDTH][TILE]
    cdef uint64_t common[8]
    cdef uint64_t saved = 0
    cdef const uint64_t* words = sieve.words.data()
    cdef const double* values
    cdef Scale scale
    cdef int j
    fetch_ahead(sieve.view, start, TILE)
    for j in range(sieve.view.width):
        scale, values = sieve.scales[j], sieve.view.values + start * step + j * sieve.view.column_step
        for i in range(size):
            cells[j][i] = cell_of(scale, values[i * step])
        for i in range(size, TILE):
            cells[j][i] = 0
    for i in range(0, size, 8):
        for lane in range(8):
            common[lane] = words[cells[0][i + lane]]
        for j in range(1, sieve.view.width):
            for lane in range(8):
                common[lane] &= (words + j * CELLS)[cells[j][i + lane]]
        for lane in range(8):
            saved |= <uint64_t>(common[lane] == 0) << lane << i
    return saved


cdef uint64_t _sift_by_pivot(Sieve* sieve, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    """A bit for each row that stays."""
    cdef const View* view = &sieve.view
    cdef const double* values = view.values + start * view.row_step
    cdef double column[TILE]
    cdef uint64_t saved = 0
    cdef Py_ssize_t i, j
    if size < TILE:
        return ~0ULL  # the last few rows are not worth a loop of their own
    if _by_rows(view):
        fetch_ahead(view[0], start, TILE)
        return _match(&sieve.pattern, 0, QUARTER * view.width, values)
    for j in range(view.width):
        if view.row_step == 1:
            saved |= _match(&sieve.pattern, j * QUARTER, QUARTER, values + j * view.column_step)
            continue
        for i in range(TILE):
            column[i] = values[i * view.row_step + j * view.column_step]
        saved |= _match(&sieve.pattern, j * QUARTER, QUARTER, column)
    return saved


cdef inline uint64_t _match(
    const Pattern* pattern, Py_ssize_t start, Py_ssize_t size, const double* tile
) noexcept nogil:
    """One flat loop over four quarters of `size` values each, which share the pattern's loads."""
    cdef const double* bounds = pattern.bounds.data() + start
    cdef const uint32_t* if_below = pattern.if_below.data() + start
    cdef const uint32_t* if_not = pattern.if_not.data() + start
    cdef Py_ssize_t at
    cdef uint32_t first = 0, second = 0, third = 0, fourth = 0, yes, no
    for at in range(size):
        yes, no = if_below[at], if_not[at]
        first |= yes if tile[at] < bounds[at] else no
        second |= yes if tile[at + size] < bounds[at] else no
        third |= yes if tile[at + 2 * size] < bounds[at] else no
        fourth |= yes if tile[at + 3 * size] < bounds[at] else no
    return first | second << QUARTER | <uint64_t>(third | fourth << QUARTER) << (2 * QUARTER)
