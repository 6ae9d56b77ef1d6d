"""Stabs a tier with more values than it has cells.

Searching value by value would wait on memory for every list. Here the values are grouped by cell, so each list is
read once and in order, and the hits are counted before they are written.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport prefetch, trailing_zeros
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.intervals.cells cimport Partial, Tier, Whole, cell_of, edge_over, ordinal_t

cdef enum:
    AHEAD = 8  # values between asking for memory and using it


@cython.final
cdef class Sweep:
    cdef Py_ssize_t search(self, Tier* tier, const int64_t* id_of, const double* values, size_t count) except -1 nogil:
        cdef vector[size_t] ends, order
        cdef size_t cell, at, start = 0, hits = 0
        _group_by_cell(self, tier, values, count, ends, order)
        self.masks.resize(count)
        self.digests.resize(tier.tops.size() + 1)
        self.ids.resize(_lay_out(self, tier, ends))
        for cell in range(tier.tops.size()):
            if start < ends[cell]:
                _copy_ids(tier, cell, id_of, self.ids.data() + self.digests[cell].start)
            for at in range(start, ends[cell]):
                prefetch(values + order[at + AHEAD])
                hits += self.digests[cell].wholes
                hits += _test(tier.boundaries[cell], key_of(values[order[at]]), &self.masks[order[at]])
            start = ends[cell]
        return hits

    cdef void write(self, int64_t* positions, int64_t* ids) noexcept nogil:
        cdef size_t i, j, wholes, last = self.cells.size() - 1
        cdef const int64_t* source
        cdef uint64_t mask
        for i in range(self.cells.size()):
            source = self.ids.data() + self.digests[self.cells[min(i + AHEAD, last)]].start
            prefetch(source)
            prefetch(source + 8)
            source, wholes = self.ids.data() + self.digests[self.cells[i]].start, self.digests[self.cells[i]].wholes
            for j in range(wholes):
                positions[j], ids[j] = i, source[j]
            j, mask = wholes, self.masks[i]
            while mask:
                positions[j], ids[j] = i, source[wholes + trailing_zeros(mask)]
                mask &= mask - 1
                j += 1
            positions += j
            ids += j


cdef int _group_by_cell(
    Sweep sweep, const Tier* tier, const double* values, size_t count, vector[size_t]& ends, vector[size_t]& order
) except -1 nogil:
    """A counting sort of the values' positions."""
    cdef size_t i, total = 0, nowhere = tier.tops.size()
    sweep.cells.resize(count)
    ends.resize(nowhere + 1)
    order.resize(count + AHEAD)
    for i in range(count):
        sweep.cells[i] = cell_of(tier, key_of(values[i])) if values[i] == values[i] else <int32_t>nowhere
        ends[sweep.cells[i]] += 1
    for i in range(ends.size()):
        ends[i], total = total, total + ends[i]
    for i in range(count):
        order[ends[sweep.cells[i]]] = i
        ends[sweep.cells[i]] += 1
    return 0


cdef size_t _lay_out(Sweep sweep, Tier* tier, vector[size_t]& ends) noexcept nogil:
    """Give each cell that has a value its part of `ids`, and return their total size."""
    cdef size_t cell, total = 0
    cdef uint32_t levels
    for cell in range(tier.tops.size()):
        if ends[cell] > (ends[cell - 1] if cell else 0):
            sweep.digests[cell].start, levels = total, tier.levels
            while levels:
                sweep.digests[cell].wholes += tier.edges[edge_over(cell, trailing_zeros(levels))].size()
                levels &= levels - 1
            total += sweep.digests[cell].wholes + tier.boundaries[cell].size()
    return total


cdef inline void _copy_ids(Tier* tier, int32_t cell, const int64_t* id_of, int64_t* out) noexcept nogil:
    cdef uint32_t levels = tier.levels
    cdef vector[Whole]* edge
    cdef size_t i
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        for i in range(edge.size()):
            out[i] = id_of[edge[0][i].tag]
        out += edge.size()
        levels &= levels - 1
    for i in range(tier.boundaries[cell].size()):
        out[i] = id_of[tier.boundaries[cell][i].tag]


cdef inline size_t _test(vector[Partial]& partials, ordinal_t key, uint64_t* mask) noexcept nogil:
    cdef uint64_t inside, bits = 0
    cdef size_t i, hits = 0
    for i in range(partials.size()):
        inside = key - partials[i].low <= partials[i].width
        bits |= inside << i
        hits += inside
    mask[0] = bits
    return hits
