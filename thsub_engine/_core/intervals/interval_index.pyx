"""`IntervalIndex`: the Hashed Multiple Lists with checked input, lasting ids, and arrays of hits.

Each call converts its input first, and then holds the GIL and runs no Python code, so calls never overlap.
"""

import numpy as np

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.intervals.interval_input import as_bounds, as_ids, as_values

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.algorithm cimport lower_bound
from libcpp.vector cimport vector

from thsub_engine._core.intervals.cells cimport BoundaryEntry, EdgeEntry, Tier, cell_of, edge_over, ordinal_t, value_of
from thsub_engine._core.intervals.hashed_lists cimport OWN_HANDLE, HashedLists, check_room, insert_many, stab_many
from thsub_engine._core.store.conditions cimport rounded_to
from thsub_engine._core.util.platform cimport AHEAD, prefetch, trailing_zeros
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.util.tuning cimport sized

cnp.import_array()

cdef enum:
    REMOVED = -1
    FEW = 16  # a list up to this long is read without NumPy, which gains 2 times on one stab and 30 on one add


cdef class IntervalIndex:
    """A changing set of closed intervals that finds those which hold a value. Threads may share one.

    >>> index = IntervalIndex()
    >>> index.add([0, 5], [10, 6])
    array([0, 1])
    >>> index.stab([20, 2])
    (array([1]), array([0]))
    """

    cdef HashedLists lists           # each interval is tagged with its handle
    cdef dict rounded                # 32 or 16 -> RoundedIntervals, once floats of that width have been searched for
    cdef int64_t next_id
    cdef vector[int64_t] ids         # ascending; removed ones stay until they are half
    cdef vector[int32_t] handles     # beside `ids`; or REMOVED
    cdef vector[int64_t] id_of       # by handle
    cdef vector[int32_t] hits        # scratch for short calls

    def __cinit__(self):
        self.lists, self.rounded = HashedLists(), {}

    def __init__(self):
        """An empty index; `add` fills it."""

    def add(self, low, high):
        """Add [low, high] and return its id; or, given arrays, add one for each pair and return an array of ids.

        Ids count from 0 and are never used again. Bounds may be equal or infinite.
        """
        cdef double first, last
        cdef cnp.ndarray lows, highs
        if not (_read_plain(low, &first) and _read_plain(high, &last) and first <= last):
            lows, highs = as_bounds(low, high)
            if lows.ndim:
                return _add_many(self, lows, highs)
            first, last = lows.item(), highs.item()
        _make_room(self, 1)
        return _register(self, self.lists.insert(first, last, OWN_HANDLE))

    def remove(self, ids):
        """Remove the intervals with these ids. An id that is not held is an `InputError`, and none is removed."""
        cdef int64_t[FEW] few
        cdef cnp.ndarray many
        cdef Py_ssize_t count = _read_few(ids, &few[0])
        if count >= 0:
            _remove(self, few, count)
        else:
            many = as_ids(ids)
            _remove(self, <int64_t*>cnp.PyArray_DATA(many), cnp.PyArray_SIZE(many))

    def stab(self, values):
        """Return `(positions, ids)`: for each hit, a position in `values` and the id of an interval that holds it.

        Positions ascend; the ids of one position are in no set order. A missing value hits nothing. A float32
        or float16 is compared with the bounds rounded to its type.
        """
        cdef double[FEW] few
        cdef size_t[FEW] few_ends
        cdef vector[size_t] ends
        cdef vector[int32_t] hits
        cdef cnp.ndarray many
        cdef Py_ssize_t count = _read_few(values, &few[0])
        if count >= 0:
            self.hits.clear()
            stab_many(self.lists, few, count, self.hits, few_ends)
            return _as_arrays(self, self.hits, few_ends, count)
        many, width = as_values(values)
        count = cnp.PyArray_SIZE(many)
        cdef HashedLists lists = self.lists if width == 64 else _rounded(self, width).lists
        if lists.tiers.size() == 1 and <size_t>count >= max(lists.tiers[0].tops.size(), <size_t>sized(64, 4)):
            return _search_batch(self, &lists.tiers[0], <double*>cnp.PyArray_DATA(many), count)
        ends.resize(count)
        stab_many(lists, <double*>cnp.PyArray_DATA(many), count, hits, ends.data())
        return _as_arrays(self, hits, ends.data(), count)

    def __len__(self):
        return self.lists.count

    def __repr__(self):
        return f"<IntervalIndex of {self.lists.count:,} interval{'' if self.lists.count == 1 else 's'}>"

    @property
    def nbytes(self):
        """The memory held."""
        total = self.lists.nbytes + (self.ids.capacity() + self.id_of.capacity()) * sizeof(int64_t)
        for copy in self.rounded.values():
            total += (<RoundedIntervals>copy).lists.nbytes + (<RoundedIntervals>copy).handles.size() * sizeof(int32_t)
        return total + (self.handles.capacity() + self.hits.capacity()) * sizeof(int32_t)

    def check(self):
        """Assert the invariants, for tests."""
        cdef size_t i, held = 0
        self.lists.check()
        for i in range(self.ids.size()):
            assert i == 0 or self.ids[i - 1] < self.ids[i], "the ids are out of order"
            if self.handles[i] != REMOVED:
                assert self.id_of[self.handles[i]] == self.ids[i], "a handle has another id"
                held += 1
        assert held == <size_t>self.lists.count, "an interval has no id"


@cython.final
@cython.internal
cdef class RoundedIntervals:
    """A copy of an index's intervals, with the same tags, whose bounds are rounded to floats of `width` bits."""

    cdef HashedLists lists
    cdef vector[int32_t] handles  # by the index's handle
    cdef int width

    cdef int copy(self, HashedLists source, int32_t handle) except -1:
        cdef double low = value_of(source.intervals[handle].low), high = value_of(source.intervals[handle].high)
        self.handles.resize(source.intervals.size())
        self.handles[handle] = self.lists.insert(rounded_to(self.width, low), rounded_to(self.width, high), handle)
        return 0


cdef RoundedIntervals _rounded(IntervalIndex index, int width):
    cdef RoundedIntervals rounded = index.rounded.get(width)
    if rounded is None:
        rounded = RoundedIntervals()
        rounded.lists, rounded.width = HashedLists(), width
        for handle in index.handles:
            if handle != REMOVED:
                rounded.copy(index.lists, handle)
        index.rounded[width] = rounded
    return rounded


cdef inline bint _read_plain(value, double* number) noexcept:
    """Read a float, or an int that is surely exact."""
    cdef int64_t whole
    if isinstance(value, float):
        number[0] = PyFloat_AS_DOUBLE(value)
        return True
    if not _read_integer(value, &whole):
        return False
    number[0] = <double>whole
    return -(1LL << 53) <= whole <= (1LL << 53)


cdef inline bint _read_integer(value, int64_t* whole) noexcept:
    cdef int overflow = 0
    if type(value) is int:
        whole[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    elif type(value) is _INT64:
        cnp.PyArray_ScalarAsCtype(value, whole)
    else:
        return False
    return not overflow


cdef object _INT64 = np.int64


ctypedef fused plain_t:
    double
    int64_t


cdef inline bint _read_one(value, plain_t* into) noexcept:
    if plain_t is double:
        return _read_plain(value, into)
    else:
        return _read_integer(value, into)


cdef inline Py_ssize_t _read_few(values, plain_t* into) except -2:
    """Read a plain number or id, or a short list of them. Return how many, or -1 for any other input."""
    cdef Py_ssize_t i
    if type(values) is not list:
        return 1 if _read_one(values, into) else -1
    for i in range(len(<list>values)):
        if i == FEW or not _read_one((<list>values)[i], into + i):
            return -1
    return len(<list>values)


cdef inline cnp.ndarray _new_array(cnp.npy_intp size):
    return cnp.PyArray_SimpleNew(1, &size, cnp.NPY_INT64)


cdef inline tuple _as_arrays(IntervalIndex index, vector[int32_t]& hits, const size_t* ends, Py_ssize_t count):
    cdef cnp.ndarray position_array = _new_array(hits.size()), id_array = _new_array(hits.size())
    cdef int64_t* positions = <int64_t*>cnp.PyArray_DATA(position_array)
    cdef int64_t* ids = <int64_t*>cnp.PyArray_DATA(id_array)
    cdef const int64_t* id_of = index.id_of.data()
    cdef const int32_t* tags = hits.data()
    cdef size_t hit, start = 0
    cdef Py_ssize_t i
    for hit in range(hits.size()):
        ids[hit] = id_of[tags[hit]]
    for i in range(count):
        for hit in range(start, ends[i]):
            positions[hit] = i
        start = ends[i]
    return position_array, id_array


cdef inline int _make_room(IntervalIndex index, size_t count) except -1:
    """Allocate all that `_register` needs for so many intervals."""
    if index.ids.size() + count > index.handles.capacity():
        index.ids.reserve(2 * index.ids.size() + count)
        index.handles.reserve(2 * index.ids.size() + count)
    if index.id_of.size() < index.lists.count + count:
        index.id_of.resize(index.lists.count + count)
    return 0


cdef inline int64_t _register(IntervalIndex index, int32_t handle) except -1:
    """Give the next id to an interval that has just been inserted."""
    index.id_of[handle] = index.next_id
    index.ids.push_back(index.next_id)
    index.handles.push_back(handle)
    index.next_id += 1
    try:
        for rounded in index.rounded.values():
            (<RoundedIntervals>rounded).copy(index.lists, handle)
    except MemoryError:
        index.rounded.clear()  # they are made again when they are next needed
    return index.next_id - 1


cdef cnp.ndarray _add_many(IntervalIndex index, cnp.ndarray lows, cnp.ndarray highs):
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(lows)
    cdef cnp.ndarray ids = _new_array(count)
    cdef vector[int32_t] handles
    check_room(index.lists, count)
    handles.resize(count)
    _make_room(index, count)
    insert_many(index.lists, <double*>cnp.PyArray_DATA(lows), <double*>cnp.PyArray_DATA(highs), count, handles.data())
    for i in range(count):
        (<int64_t*>cnp.PyArray_DATA(ids))[i] = _register(index, handles[i])
    return ids


cdef inline Py_ssize_t _find(IntervalIndex index, int64_t wanted) noexcept:
    """Return a held id's position in `ids`, or -1. Ids differ by at least one, which narrows the search."""
    cdef int64_t* ids = index.ids.data()
    cdef int64_t at, last = <int64_t>index.ids.size() - 1
    if last < 0 or not ids[0] <= wanted <= ids[last]:
        return -1
    at = lower_bound(ids + max(0, last - (ids[last] - wanted)), ids + min(last, wanted - ids[0]), wanted) - ids
    return at if ids[at] == wanted and index.handles[at] != REMOVED else -1


cdef inline int _remove(IntervalIndex index, const int64_t* ids, Py_ssize_t count) except -1:
    cdef Py_ssize_t i, at
    cdef int32_t handle
    for i in range(count):
        if _find(index, ids[i]) < 0:
            reason = "has been removed" if 0 <= ids[i] < index.next_id else "was never given out by add()"
            raise InputError(f"id {short_repr(ids[i])} {reason}; nothing was removed", i, "ids")
    for i in range(count):
        at = _find(index, ids[i])
        if at >= 0:  # an id may be named twice
            handle, index.handles[at] = index.handles[at], REMOVED
            try:
                for rounded in index.rounded.values():
                    (<RoundedIntervals>rounded).lists.erase((<RoundedIntervals>rounded).handles[handle])
            except MemoryError:
                index.rounded.clear()
            index.lists.erase(handle)
    if <Py_ssize_t>index.ids.size() > 2 * index.lists.count + sized(64, 0):
        _forget_removed(index)
    return 0


cdef int _forget_removed(IntervalIndex index) except -1:
    cdef size_t i, kept = 0
    for i in range(index.ids.size()):
        index.ids[kept], index.handles[kept] = index.ids[i], index.handles[i]
        kept += index.handles[i] != REMOVED
    index.ids.resize(kept)
    index.handles.resize(kept)
    return 0


# Searching for more values than there are cells

cdef tuple _search_batch(IntervalIndex index, Tier* tier, const double* values, Py_ssize_t count):
    cdef BatchSearch batch = BatchSearch()
    cdef Py_ssize_t hits = batch.search(tier, index.id_of.data(), values, count)
    cdef cnp.ndarray positions = _new_array(hits), ids = _new_array(hits)
    batch.write(<int64_t*>cnp.PyArray_DATA(positions), <int64_t*>cnp.PyArray_DATA(ids))
    return positions, ids


# A cell's part of `BatchSearch.ids`: the intervals on the edges over it, and then those of its boundary list.
cdef struct CellPart:
    size_t start
    size_t on_edges


@cython.final
@cython.internal
cdef class BatchSearch:
    """Groups the values by cell, so that each list is read once. It gains 2 times on 100,000 intervals."""

    cdef vector[int32_t] cells     # by value; NaN has a cell of its own, after the tier's
    cdef vector[uint64_t] masks    # by value: a bit for each interval of the boundary list that holds it
    cdef vector[CellPart] parts    # by cell
    cdef vector[int64_t] ids

    cdef Py_ssize_t search(self, Tier* tier, const int64_t* id_of, const double* values, size_t count) except -1:
        """Return the number of hits. `id_of` is by tag."""
        cdef vector[size_t] ends, order
        cdef size_t cell, at, start = 0, hits = 0
        _group_by_cell(self, tier, values, count, ends, order)
        self.masks.resize(count)
        self.parts.resize(tier.tops.size() + 1)
        self.ids.resize(_lay_out(self, tier, ends))
        for cell in range(tier.tops.size()):
            if start < ends[cell]:
                _copy_ids(tier, cell, id_of, self.ids.data() + self.parts[cell].start)
            for at in range(start, ends[cell]):
                prefetch(values + order[at + AHEAD])
                hits += self.parts[cell].on_edges
                hits += _test(tier.boundaries[cell], key_of(values[order[at]]), &self.masks[order[at]])
            start = ends[cell]
        return hits

    cdef void write(self, int64_t* positions, int64_t* ids) noexcept nogil:
        cdef size_t i, j, on_edges, last = self.cells.size() - 1
        cdef const int64_t* source
        cdef uint64_t mask
        for i in range(self.cells.size()):
            source = self.ids.data() + self.parts[self.cells[min(i + AHEAD, last)]].start
            prefetch(source)
            prefetch(source + 8)  # the next cache line
            source, on_edges = self.ids.data() + self.parts[self.cells[i]].start, self.parts[self.cells[i]].on_edges
            for j in range(on_edges):
                positions[j], ids[j] = i, source[j]
            j, mask = on_edges, self.masks[i]
            while mask:
                positions[j], ids[j] = i, source[on_edges + trailing_zeros(mask)]
                mask &= mask - 1
                j += 1
            positions += j
            ids += j


cdef int _group_by_cell(
    BatchSearch batch, const Tier* tier, const double* values, size_t count, vector[size_t]& ends, vector[size_t]& order
) except -1 nogil:
    """Sort the values' positions by cell, with a counting sort."""
    cdef size_t i, total = 0, nowhere = tier.tops.size()
    batch.cells.resize(count)
    ends.resize(nowhere + 1)
    order.resize(count + AHEAD)
    for i in range(count):
        batch.cells[i] = cell_of(tier, key_of(values[i])) if values[i] == values[i] else <int32_t>nowhere
        ends[batch.cells[i]] += 1
    for i in range(ends.size()):
        ends[i], total = total, total + ends[i]
    for i in range(count):
        order[ends[batch.cells[i]]] = i
        ends[batch.cells[i]] += 1
    return 0


cdef size_t _lay_out(BatchSearch batch, Tier* tier, vector[size_t]& ends) noexcept nogil:
    """Give each cell that has a value its part of `ids`, and return their total size."""
    cdef size_t cell, total = 0
    cdef uint32_t levels
    for cell in range(tier.tops.size()):
        if ends[cell] > (ends[cell - 1] if cell else 0):
            batch.parts[cell].start, levels = total, tier.levels
            while levels:
                batch.parts[cell].on_edges += tier.edges[edge_over(cell, trailing_zeros(levels))].size()
                levels &= levels - 1
            total += batch.parts[cell].on_edges + tier.boundaries[cell].size()
    return total


cdef inline void _copy_ids(Tier* tier, int32_t cell, const int64_t* id_of, int64_t* out) noexcept nogil:
    cdef uint32_t levels = tier.levels
    cdef vector[EdgeEntry]* edge
    cdef size_t i
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        for i in range(edge.size()):
            out[i] = id_of[edge[0][i].tag]
        out += edge.size()
        levels &= levels - 1
    for i in range(tier.boundaries[cell].size()):
        out[i] = id_of[tier.boundaries[cell][i].tag]


cdef inline size_t _test(vector[BoundaryEntry]& boundary, ordinal_t key, uint64_t* mask) noexcept nogil:
    """Set a bit for each interval of a boundary list that holds the key, and return how many do."""
    cdef uint64_t inside, bits = 0
    cdef size_t i, hits = 0
    for i in range(boundary.size()):
        inside = key - boundary[i].low <= boundary[i].width
        bits |= inside << i
        hits += inside
    mask[0] = bits
    return hits
