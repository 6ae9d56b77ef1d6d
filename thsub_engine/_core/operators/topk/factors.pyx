"""A batch's rows as the numbers that the screen multiplies: in float32, or coarsely, in small integers.

A processor multiplies two to four times as many small integers at once. Rounding a vector a to A and b to B moves
their product by at most (|A| + |b|) / 2, in sums of sizes, so that much is added to the lead and no row is missed.
"""

from libc.math cimport INFINITY, fabsf
from libc.stdint cimport int32_t, uint32_t
from libc.string cimport memcpy

from thsub_engine._core.operators.topk.lanes cimport (
    LANES,
    PACKED,
    PEAK,
    Sums,
    add_products,
    plus,
    sums_at,
    times,
    wholes_within,
)
from thsub_engine._core.operators.topk.query_tree cimport lanes_of
from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.screen cimport Frame, Screen, framed, is_tame, margin_of
from thsub_engine._core.operators.topk.tour cimport STRETCH
from thsub_engine._core.util.slot_ranges cimport is_range
from thsub_engine._core.types cimport slot_t

cdef enum:
    SURE = 1 << 29  # more than any product of coarse vectors

cdef float HALF = 0.51  # and room for the roundings of float32


cdef int set_rows(
    Factors* factors, const Frame* frames, const Roster* roster, const slot_t* slots, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t start = 0
    factors.rows, factors.for_leaves.count, factors.for_branches.count = count, roster.ranked, 2 * roster.ranked
    factors.for_leaves.coarse.clear()
    factors.for_branches.coarse.clear()
    factors.for_branches.fine.clear()
    factors.for_leaves.fine.resize(roster.ranked * count)
    factors.margins.resize(count)
    while start < count:
        _frame_stretch(factors, frames, roster, slots + start, start, min(count - start, <Py_ssize_t>STRETCH))
        start += STRETCH
    _measure(factors)
    return 0


cdef const Terms* terms_for(Factors* factors, bint is_leaf, bint coarse) except NULL nogil:
    cdef Terms* terms = &factors.for_leaves if is_leaf else &factors.for_branches
    if terms.fine.empty():
        _split_signs(factors)
    if coarse and terms.coarse.empty():
        _coarsen_terms(terms, factors.rows, factors.zoom)
    return terms


cdef int coarsen_lanes(const Factors* factors, Screen* screen, int32_t branch, CoarseLanes* lanes) except -1 nogil:
    """The screen keeps a line of gains, one of margins, and the words. Leads move with the bars, and are not kept."""
    cdef bint is_leaf = screen.tree.branches[branch].is_leaf
    cdef const Terms* terms = &factors.for_leaves if is_leaf else &factors.for_branches
    cdef Py_ssize_t lines = 2 + words_of(terms)
    if screen.coarse_ends.empty():
        screen.coarse.clear()
        screen.coarse_ends.resize(screen.tree.branches.size())
    if screen.coarse_ends[branch] == 0:
        screen.coarse.resize(screen.coarse.size() + lines)
        screen.coarse_ends[branch] = screen.coarse.size()
        _coarsen_features(screen, branch, terms.count, screen.coarse[screen.coarse.size() - lines].lanes)
    cdef const float* kept = screen.coarse[screen.coarse_ends[branch] - lines].lanes
    cdef Sums leads = times(sums_at(lanes_of(&screen.tree, branch, 2 * factors.for_leaves.count)), sums_at(kept))
    cdef Sums margins = plus(sums_at(kept + LANES), HALF * factors.zoom * factors.reach)
    lanes.leads = wholes_within(add_products(margins, leads, factors.zoom), SURE)
    lanes.words = <const uint32_t*>(kept + 2 * LANES)
    return 0


cdef void _coarsen_features(Screen* screen, int32_t branch, Py_ssize_t terms, float* kept) noexcept nogil:
    """Each lane is stretched by a gain, until its largest feature is PEAK."""
    cdef Py_ssize_t term, lane, count = screen.tree.branches[branch].count
    cdef Py_ssize_t step = 2 if screen.tree.branches[branch].is_leaf else 1
    cdef uint32_t words[LANES]
    cdef float sizes[LANES]
    cdef float totals[LANES]
    for lane in range(LANES):
        sizes[lane], totals[lane], words[lane] = <float>1e-3, 0, 0
    for term in range(terms):
        _note_sizes(lanes_of(&screen.tree, branch, term * step), count, sizes, totals)
    for lane in range(count):
        kept[lane] = PEAK / sizes[lane]
        kept[LANES + lane] = HALF * (kept[lane] * totals[lane] + terms + 4)
    for term in range(terms):
        for lane in range(count):
            sizes[lane] = lanes_of(&screen.tree, branch, term * step)[lane] * kept[lane]
        _pack(sizes, count, 1, term, words)
        memcpy(kept + (2 + term // PACKED) * LANES, words, sizeof(words))


cdef inline void _frame_stretch(
    Factors* factors, const Frame* frames, const Roster* roster, const slot_t* slots, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t axis, row
    cdef const double* column
    cdef float* values
    cdef Frame frame
    cdef bint gaps = not is_range(slots, count)
    for axis in range(roster.ranked):
        frame, column = frames[axis], roster.values[axis]
        values = factors.for_leaves.fine.data() + axis * factors.rows + start
        if gaps:
            for row in range(count):
                values[row] = <float>framed(&frame, column[slots[row]])
        else:
            column += slots[0]
            for row in range(count):
                values[row] = <float>framed(&frame, column[row])


cdef void _measure(Factors* factors) noexcept nogil:
    """A row that is not tame gets no values, and a margin with which it passes every test."""
    cdef Py_ssize_t axis, row, rows = factors.rows, ranked = factors.for_leaves.count
    cdef float* values = factors.for_leaves.fine.data()
    cdef float* margins = factors.margins.data()
    cdef float sizes[BATCH]
    cdef float reaches[BATCH]
    for row in range(rows):
        sizes[row] = reaches[row] = 0
    for axis in range(ranked):
        _note_sizes(values + axis * rows, rows, sizes, reaches)
    for row in range(rows):
        margins[row] = margin_of(reaches[row], ranked)
    factors.reach = _greatest(reaches, rows)
    if is_tame(factors.reach):
        factors.zoom = PEAK / max(_greatest(sizes, rows), <float>1e-10)
        return
    factors.zoom = 0
    for row in range(rows):
        if not is_tame(reaches[row]):
            margins[row] = INFINITY
            for axis in range(ranked):
                values[axis * rows + row] = 0


cdef inline void _note_sizes(const float* values, Py_ssize_t count, float* greatest, float* totals) noexcept nogil:
    cdef Py_ssize_t i
    cdef float size
    for i in range(count):
        size = fabsf(values[i])
        greatest[i] = size if size > greatest[i] else greatest[i]
        totals[i] += size


cdef inline float _greatest(const float* sizes, Py_ssize_t count) noexcept nogil:
    """Sizes order as their bits do, with NaN above all."""
    cdef uint32_t bits, greatest = 0
    cdef Py_ssize_t i
    cdef float size
    for i in range(count):
        memcpy(&bits, sizes + i, sizeof(bits))
        greatest = max(greatest, bits)
    memcpy(&size, &greatest, sizeof(size))
    return size


cdef int _split_signs(Factors* factors) except -1 nogil:
    """Rows tested together must read the same features, so each gets a zero for those that it has no use for."""
    cdef Py_ssize_t axis, row, rows = factors.rows
    factors.for_branches.fine.resize(factors.for_branches.count * rows)
    cdef const float* values = factors.for_leaves.fine.data()
    cdef float* parts = factors.for_branches.fine.data()
    cdef float part
    for axis in range(factors.for_leaves.count):
        for row in range(rows):
            part = max(values[axis * rows + row], <float>0)
            parts[2 * axis * rows + row] = part
            parts[(2 * axis + 1) * rows + row] = part - values[axis * rows + row]
    return 0


cdef int _coarsen_terms(Terms* terms, Py_ssize_t rows, float zoom) except -1 nogil:
    cdef Py_ssize_t term
    terms.coarse.resize(words_of(terms) * rows)
    for term in range(terms.count):
        _pack(&terms.fine[term * rows], rows, zoom, term, &terms.coarse[term // PACKED * rows])
    return 0


cdef inline void _pack(
    const float* values, Py_ssize_t count, float zoom, Py_ssize_t term, uint32_t* words
) noexcept nogil:
    """Round each value to the nearest integer, and put it in the term's part of its word."""
    cdef uint32_t whole, bits = 32 // PACKED, shift = term % PACKED * bits, kept = (1U << shift) - 1
    cdef Py_ssize_t i
    for i in range(count):
        whole = <int32_t>(values[i] * zoom + <float>(PEAK + 1.5)) - (PEAK + 1)
        words[i] = (words[i] & kept) | (whole & ((1U << bits) - 1)) << shift
