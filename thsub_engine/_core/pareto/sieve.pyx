"""Drops the rows that a few strong pivots dominate, in one pass over the caller's own memory.

A leading pivot is compared with each row, which is nearly as quick as reading it. For the rest, each column is cut
into cells, and each cell has a word with a bit for every pivot that is surely no worse there. A row whose words have
a bit in common is dominated.
"""

from libc.math cimport INFINITY, nextafter
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.numeric cimport iota
from libcpp.pair cimport pair

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, same
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.pareto.counts cimport count_dominated
from thsub_engine._core.pareto.scales cimport CELLS, Scale, cell_of, fit_scale, nth_cell
from thsub_engine._core.pareto.views cimport draw_sample, fetch_ahead, gather, join, points_of, sign_of, view_of
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MOST_PIVOTS = 64
    MOST_JUDGES = 256   # rows of a sample on which pivots are tried
    TILE = 64
    TWO_TILES = 2 * TILE
    QUARTER = TILE // 4
    STRETCH = 8192
    LANES = 8


# How one place in a quarter of a dense tile is tested against the leading pivot.
cdef cppclass Pattern:
    vector[double] bounds
    vector[uint32_t] if_below   # the bit of the place's row if a value below the bound saves the row, and else 0
    vector[uint32_t] if_not


cdef cppclass Sieve:
    View view
    Pattern pattern             # for the leading pivot
    Scale scales[MAX_WIDTH]     # these two for all of them
    vector[uint64_t] words      # by column and cell
    Py_ssize_t stretch          # rows in one task
    vector[Subset] kept         # by task


cdef int keep_strongest(Pivots& pivots, Points sample, int64_t* tests) except -1 nogil:
    cdef Points candidates = Points(pivots.values.data(), pivots.count, sample.width)
    cdef vector[pair[int32_t, int32_t]] order
    cdef vector[int32_t] counts
    cdef vector[double] kept
    cdef Subset judges
    cdef Py_ssize_t i
    pivots.lead = True
    if candidates.count == 1:
        return 0
    draw_sample(view_of(sample), min(sample.count // 4 + 1, MOST_JUDGES), judges)
    counts.resize(candidates.count)
    count_dominated(candidates, points_of(judges, sample.width), counts.data(), tests)
    for i in range(candidates.count):
        order.push_back(pair[int32_t, int32_t](-counts[i], i))
    sort(order.begin(), order.end())
    cdef double share = -order[0].first / <double>judges.rows.size()
    cdef size_t wanted = sample.width * (1 if share > 0.97 else MOST_PIVOTS)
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


cdef int sift(View view, Pivots& pivots, Subset& rest, int64_t* tests) except -1 nogil:
    cdef Sieve sieve
    sieve.view, sieve.stretch = view, sized(STRETCH, TILE)
    if pivots.lead or pivots.count == 1:
        _lay_pattern(&sieve.pattern, &view, pivots.values.data())
    if pivots.count > 1:
        _weave(&sieve, Points(pivots.values.data(), pivots.count, view.width))
    sieve.kept.resize((view.count + sieve.stretch - 1) // sieve.stretch)
    cdef int workers = workers_for(view.count * view.width // (3 if pivots.count == 1 else 1))
    run_parallel(_sift_stretch, &sieve, sieve.kept.size(), workers)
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
    cdef Py_ssize_t size, start = task * sieve.stretch, stop = min(start + sieve.stretch, sieve.view.count)
    cdef Py_ssize_t count = 0, passed = 0  # rows[passed:count] have yet to meet the cells
    cdef int32_t rows[STRETCH]
    while start < stop:
        size = min(TILE, stop - start)
        fetch_ahead(sieve.view, start, TILE)
        if size == TILE and not sieve.pattern.bounds.empty():
            count += _list_rows(_sift_by_pivot(sieve, start), start, rows + count)
        else:
            iota(rows + count, rows + count + size, <int32_t>start)
            count += size
        start += size
        if not sieve.words.empty() and (count - passed >= TILE or start == stop):
            passed = count = passed + _sift_by_cells(sieve, rows + passed, count - passed)
    sieve.kept[task].rows.assign(&rows[0], &rows[0] + count)
    gather(sieve.view, sieve.kept[task])
    return check_interrupt() if task else 0


cdef inline Py_ssize_t _list_rows(uint64_t bits, Py_ssize_t start, int32_t* rows) noexcept nogil:
    cdef Py_ssize_t count = 0
    while bits:
        rows[count] = start + trailing_zeros(bits)
        bits &= bits - 1
        count += 1
    return count


cdef Py_ssize_t _sift_by_cells(Sieve* sieve, int32_t* rows, Py_ssize_t size) noexcept nogil:
    """Move those of up to two tiles of rows that stay to the front, and say how many they are."""
    cdef Py_ssize_t i, lane, count = 0, padded = (size + LANES - 1) & -LANES
    cdef Py_ssize_t offsets[TWO_TILES]
    cdef uint32_t cells[MAX_WIDTH][TWO_TILES]
    cdef uint64_t common[LANES]
    cdef const uint64_t* words = sieve.words.data()
    cdef const double* values
    cdef Scale scale
    cdef int j
    for i in range(padded):
        offsets[i] = rows[min(i, size - 1)] * sieve.view.row_step
    for j in range(sieve.view.width):
        scale, values = sieve.scales[j], sieve.view.values + j * sieve.view.column_step
        for i in range(padded):
            cells[j][i] = cell_of(scale, values[offsets[i]])
    for i in range(0, size, 8):
        for lane in range(LANES):
            common[lane] = words[cells[0][i + lane]]
        for j in range(1, sieve.view.width):
            for lane in range(LANES):
                common[lane] &= (words + j * CELLS)[cells[j][i + lane]]
        for lane in range(LANES):
            if i + lane < size:
                rows[count] = rows[i + lane]
                count += common[lane] == 0
    return count


cdef uint64_t _sift_by_pivot(Sieve* sieve, Py_ssize_t start) noexcept nogil:
    """A bit for each row of the tile that stays."""
    cdef const View* view = &sieve.view
    cdef const double* values = view.values + start * view.row_step
    cdef double column[TILE]
    cdef uint64_t saved = 0
    cdef Py_ssize_t i, j
    if _by_rows(view):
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
