"""Two ways to compare a batch of rows with each other, so that few of them have to meet the band."""

from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Counted, Points
from thsub_engine._core.pareto.band cimport find_skyband
from thsub_engine._core.util.slot_ranges cimport all_equal, sort_by
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.operators.dominance.culling cimport cull
from thsub_engine._core.operators.dominance.forest cimport adopt
from thsub_engine._core.operators.dominance.pointset cimport NO_POINT, PointSet, Search, add_point, fit, next_above
from thsub_engine._core.operators.dominance.sifting cimport sift
from thsub_engine._core.operators.dominance.tiles cimport Tile, load_tile, search_from_tile
from thsub_engine._core.operators.dominance.workspace cimport Workspace, gather, read_row
from thsub_engine._core.types cimport Step, slot_t


cdef bint worth_thinning(const Workspace* space, Py_ssize_t count) noexcept nogil:
    return count >= sized(16, 3) + sized(8, 1) * space.k


cdef bint thin_arrivals(Workspace* space, const Step* step, vector[slot_t]& kept) except -1 nogil:
    """A pane is the arrivals of one expiry. A row outside its pane's skyband can never be in the window's."""
    cdef const int64_t* expiry = space.facts.expiry
    cdef const slot_t* slots = step.arrivals
    cdef Py_ssize_t start = 0, end, count = step.arrived
    cdef vector[slot_t] ordered
    if space.facts.keyed or not worth_thinning(space, count):
        return False
    if step.one_expiry or all_equal[int64_t](expiry, slots, count):
        thin_pane(space, slots, count, kept)
        return True
    ordered.assign(slots, slots + count)
    sort_by(expiry, ordered)
    slots = ordered.data()
    for end in range(1, count + 1):
        if end == count or expiry[slots[end]] != expiry[slots[start]]:
            if not worth_thinning(space, end - start):
                kept.insert(kept.end(), slots + start, slots + end)
            else:
                thin_pane(space, slots + start, end - start, kept)
            start = end
    return True


cdef int thin_pane(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil:
    """A piece at a time, to bound the scratch. The one-shot kernel has a cost that only many rows repay."""
    cdef Py_ssize_t start, size, left
    cdef vector[slot_t] sifted
    while count:
        start, size = kept.size(), min(count, max(sized(1 << 16, 24), 32 * space.k))
        if sift(space, slots, size, sifted):
            cull(space, sifted.data(), sifted.size(), kept)
        else:
            cull(space, slots, size, kept)
        left = kept.size() - start
        if left > sized(1024, 8) or (left >= sized(16, 2) and left * sized(16, 2) <= size):
            _keep_skyband(space, kept, start)
        slots, count = slots + size, count - size
    return 0


cdef int _keep_skyband(Workspace* space, vector[slot_t]& slots, Py_ssize_t start) except -1 nogil:
    cdef vector[Counted] band
    cdef Points rows
    cdef size_t i
    gather(space, slots.data() + start, slots.size() - start, &rows)
    find_skyband(rows, space.k, band, &space.tests)
    for i in range(band.size()):
        slots[start + i] = slots[start + band[i].row]
    slots.resize(start + band.size())
    return 0


cdef int nest_orphans(Workspace* space, vector[slot_t]& roots) except -1 nogil:
    """As in a sample sort, so that a row is orphaned O(log n) times while its betters leave one by one."""
    cdef size_t before
    while <Py_ssize_t>roots.size() >= sized(8, 4):
        before = roots.size()
        _nest_under_sample(space, roots)
        if 8 * roots.size() > 7 * before:
            break
    return 0


cdef int _nest_under_sample(Workspace* space, vector[slot_t]& roots) except -1 nogil:
    """Each row goes under the weakest row of a sample that dominates or equals it."""
    cdef vector[pair[double, slot_t]] sample
    cdef double values[MAX_WIDTH]
    cdef PointSet pivots
    cdef Search search
    cdef Tile tile
    cdef Py_ssize_t i, done = 0, left = 0
    cdef int32_t pivot
    _draw_sample(space, roots, sample)
    pivots.width = space.width
    pivots.buckets = pivots.size = pivots.extent = pivots.fits = pivots.patience = 0
    for i in range(<Py_ssize_t>sample.size()):
        read_row(space, sample[i].second, values)
        add_point(&pivots, values)
    fit(&pivots)
    while done < <Py_ssize_t>roots.size():
        done += load_tile(&tile, space, &pivots, roots.data() + done, roots.size() - done)
        for i in range(tile.count):
            search_from_tile(&search, &tile, i, &pivots, False, &space.tests)
            pivot = next_above(&search)
            if pivot != NO_POINT:
                adopt(&space.forest, sample[pivot].second, tile.slots[i], search.equal)
            else:
                roots[left] = tile.slots[i]
                left += 1
    roots.resize(left)
    for i in range(<Py_ssize_t>sample.size()):
        roots.push_back(sample[sample.size() - 1 - i].second)
    return 0


cdef int _draw_sample(Workspace* space, vector[slot_t]& roots, vector[pair[double, slot_t]]& sample) except -1 nogil:
    """Take evenly spaced rows out of `roots`, and order them from weak to strong by their sums."""
    cdef Py_ssize_t i, at, count = roots.size(), size = min(count // sized(4, 2), 64)
    cdef double values[MAX_WIDTH]
    cdef double strength
    cdef int j
    sample.resize(size)
    for i in range(size):
        at = (size - 1 - i) * count // size
        read_row(space, roots[at], values)
        strength = 0
        for j in range(space.width):
            strength -= max(-1e300, min(1e300, values[j]))  # opposite infinities would make a NaN
        sample[i].first, sample[i].second = strength, roots[at]
        roots[at] = roots.back()
        roots.pop_back()
    sort(sample.begin(), sample.end())
    return 0
