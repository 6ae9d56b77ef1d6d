"""Puts orphans under each other in the forest, so that a band has fewer of them to place."""

from libc.stdint cimport int32_t
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from thsub_engine._core.operators.dominance.bitmap_index cimport (
    NO_POINT, BitmapIndex, IndexSearch, add_point, next_dominator, rebuild_index,
)
from thsub_engine._core.operators.dominance.forest cimport attach
from thsub_engine._core.operators.dominance.tiles cimport RowTile, load_tile, search_from_tile
from thsub_engine._core.operators.dominance.workspace cimport read_row
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MIN_NESTED = 8  # orphans
    MAX_NESTING_SAMPLE = 64


cdef int nest_orphans(Workspace* space, vector[slot_t]& roots) except -1 nogil:
    """Put most of these roots under others of them, and leave in `roots` those that remain roots.

    As in a sample sort, a row is then orphaned O(log n) times while its dominators leave one by one.
    """
    cdef size_t before
    while <Py_ssize_t>roots.size() >= sized(MIN_NESTED, 4):
        before = roots.size()
        _nest_under_sample(space, roots)
        if 8 * roots.size() > 7 * before:  # under an eighth were nested
            break
    return 0


cdef int _nest_under_sample(Workspace* space, vector[slot_t]& roots) except -1 nogil:
    """Put each root under the weakest row of a sample that dominates or equals it, if there is one."""
    cdef vector[pair[double, slot_t]] sample
    cdef double values[MAX_WIDTH]
    cdef BitmapIndex pivots
    cdef IndexSearch search
    cdef RowTile tile
    cdef Py_ssize_t i, done = 0, left = 0
    cdef int32_t pivot
    _draw_sample(space, roots, sample)
    pivots.width = space.width
    pivots.buckets = pivots.size = pivots.extent = pivots.version = pivots.miss_budget = 0
    for i in range(<Py_ssize_t>sample.size()):
        read_row(space, sample[i].second, values)
        add_point(&pivots, values)
    rebuild_index(&pivots)
    while done < <Py_ssize_t>roots.size():
        done += load_tile(&tile, space, &pivots, roots.data() + done, roots.size() - done)
        for i in range(tile.count):
            search_from_tile(&search, &tile, i, &pivots, False, &space.tests)
            pivot = next_dominator(&search)
            if pivot != NO_POINT:
                attach(&space.forest, sample[pivot].second, tile.slots[i], search.equal)
            else:
                roots[left] = tile.slots[i]
                left += 1
    roots.resize(left)
    for i in range(<Py_ssize_t>sample.size()):
        roots.push_back(sample[sample.size() - 1 - i].second)
    return 0


cdef int _draw_sample(Workspace* space, vector[slot_t]& roots, vector[pair[double, slot_t]]& sample) except -1 nogil:
    """Move evenly spaced rows from `roots` to `sample`, and order them from weak to strong by their sums."""
    cdef Py_ssize_t i, at, count = roots.size(), size = min(count // sized(4, 2), MAX_NESTING_SAMPLE)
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
