"""The public face of the Hashed Multiple Lists: checked input, ids, and arrays of hits.

Each call converts its input first, and then holds the GIL and runs no Python code, so calls never overlap.
"""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int32_t, int64_t
from libcpp.algorithm cimport lower_bound
from libcpp.vector cimport vector

from thsub_engine._core.intervals.hashed_lists cimport HashedLists, check_room, insert_many, stab_many
from thsub_engine._core.intervals.interval_sweep cimport Sweep
from thsub_engine._core.util.tuning cimport sized

import numpy as np

from thsub_engine._core.errors import InputError, short_repr
from thsub_engine._core.intervals.interval_input import as_bounds, as_ids, as_numbers

cnp.import_array()

cdef enum:
    REMOVED = -1
    FEW = 16  # a list up to this long is read without NumPy


cdef class IntervalIndex:
    """A changing set of closed intervals that finds those which hold a value. Threads may share one.

    >>> index = IntervalIndex()
    >>> index.add([0, 5], [10, 6])
    array([0, 1])
    >>> index.stab([20, 2])
    (array([1]), array([0]))
    """

    cdef HashedLists lists
    cdef int64_t next_id
    cdef vector[int64_t] ids         # ascending; removed ones stay until they are half
    cdef vector[int32_t] tags        # beside `ids`: the interval's tag in `lists`, or REMOVED
    cdef vector[int64_t] id_of       # by tag
    cdef vector[int32_t] handle_of   # by tag; of a spare tag, the next spare one, or -1
    cdef int32_t first_spare
    cdef vector[int32_t] hits        # scratch for short calls

    def __cinit__(self):
        self.lists = HashedLists()
        self.first_spare = -1

    def __init__(self):
        """An empty index; `add` fills it."""

    def add(self, low, high):
        """Add [low, high] and return its id; or, given arrays, add one for each pair and return an array of ids.

        Ids count from 0 and are never used again. Bounds may be equal or infinite.
        """
        cdef double first, last
        cdef int32_t tag
        cdef cnp.ndarray lows, highs
        if not (_read_plain(low, &first) and _read_plain(high, &last) and first <= last):
            lows, highs = as_bounds(low, high)
            if lows.ndim:
                return _add_many(self, lows, highs)
            first, last = lows.item(), highs.item()
        _make_room(self, 1)
        tag = self.first_spare
        return _register(self, self.lists.insert(first, last, tag))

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

        Positions ascend; the ids of one position are in no set order. A missing value hits nothing.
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
        many = as_numbers(values, "values")
        count = cnp.PyArray_SIZE(many)
        if self.lists.tiers.size() == 1 and <size_t>count >= max(self.lists.tiers[0].tops.size(), <size_t>sized(64, 4)):
            return _sweep(self, <double*>cnp.PyArray_DATA(many), count)
        ends.resize(count)
        stab_many(self.lists, <double*>cnp.PyArray_DATA(many), count, hits, ends.data())
        return _as_arrays(self, hits, ends.data(), count)

    def __len__(self):
        return self.lists.count

    def __repr__(self):
        return f"<IntervalIndex of {self.lists.count:,} interval{'' if self.lists.count == 1 else 's'}>"

    @property
    def nbytes(self):
        """The memory held."""
        wide = self.ids.capacity() + self.id_of.capacity()
        narrow = self.tags.capacity() + self.handle_of.capacity() + self.hits.capacity()
        return self.lists.nbytes + wide * sizeof(int64_t) + narrow * sizeof(int32_t)

    def check(self):
        """Assert the invariants, for tests."""
        cdef size_t i, held = 0
        self.lists.check()
        for i in range(self.ids.size()):
            assert i == 0 or self.ids[i - 1] < self.ids[i], "the ids are out of order"
            if self.tags[i] != REMOVED:
                assert self.id_of[self.tags[i]] == self.ids[i], "a tag has another id"
                assert self.lists.intervals[self.handle_of[self.tags[i]]].tag == self.tags[i], "a handle is wrong"
                held += 1
        assert held == <size_t>self.lists.count, "an interval has no id"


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
    """How many plain numbers or ids were read, or -1 for any other input."""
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


cdef tuple _sweep(IntervalIndex index, const double* values, Py_ssize_t count):
    cdef Sweep sweep = Sweep()
    cdef Py_ssize_t hits = sweep.search(&index.lists.tiers[0], index.id_of.data(), values, count)
    cdef cnp.ndarray positions = _new_array(hits), ids = _new_array(hits)
    sweep.write(<int64_t*>cnp.PyArray_DATA(positions), <int64_t*>cnp.PyArray_DATA(ids))
    return positions, ids


cdef inline int _make_room(IntervalIndex index, size_t count) except -1:
    """Allocate all that `_register` needs for so many intervals."""
    cdef Py_ssize_t tag, known = index.handle_of.size(), needed = index.lists.count + count
    if index.ids.size() + count > index.tags.capacity():
        index.ids.reserve(2 * index.ids.size() + count)
        index.tags.reserve(2 * index.ids.size() + count)
    if known < needed:
        index.id_of.resize(needed)
        index.handle_of.resize(needed)
        for tag in range(needed - 1, known - 1, -1):
            index.handle_of[tag], index.first_spare = index.first_spare, tag
    return 0


cdef inline int64_t _register(IntervalIndex index, int32_t handle) except -1:
    """Give the next id to an interval that was inserted with the first spare tag."""
    cdef int32_t tag = index.first_spare
    index.first_spare = index.handle_of[tag]
    index.handle_of[tag], index.id_of[tag] = handle, index.next_id
    index.ids.push_back(index.next_id)
    index.tags.push_back(tag)
    index.next_id += 1
    return index.next_id - 1


cdef cnp.ndarray _add_many(IntervalIndex index, cnp.ndarray lows, cnp.ndarray highs):
    cdef Py_ssize_t i, count = cnp.PyArray_SIZE(lows)
    cdef cnp.ndarray ids = _new_array(count)
    cdef vector[int32_t] tags, handles
    cdef int32_t tag
    check_room(index.lists, count)
    tags.resize(count)
    handles.resize(count)
    _make_room(index, count)
    tag = index.first_spare
    for i in range(count):
        tags[i] = tag
        tag = index.handle_of[tag]
    insert_many(
        index.lists, <double*>cnp.PyArray_DATA(lows), <double*>cnp.PyArray_DATA(highs), tags.data(), count,
        handles.data(),
    )
    for i in range(count):
        (<int64_t*>cnp.PyArray_DATA(ids))[i] = _register(index, handles[i])
    return ids


cdef inline Py_ssize_t _find(IntervalIndex index, int64_t wanted) noexcept:
    """Where a held id is in `ids`, or -1. Ids differ by at least one, which leaves little to search."""
    cdef int64_t* ids = index.ids.data()
    cdef int64_t at, last = <int64_t>index.ids.size() - 1
    if last < 0 or not ids[0] <= wanted <= ids[last]:
        return -1
    at = lower_bound(ids + max(0, last - (ids[last] - wanted)), ids + min(last, wanted - ids[0]), wanted) - ids
    return at if ids[at] == wanted and index.tags[at] != REMOVED else -1


cdef inline int _remove(IntervalIndex index, const int64_t* ids, Py_ssize_t count) except -1:
    cdef Py_ssize_t i, at
    cdef int32_t tag, handle
    for i in range(count):
        if _find(index, ids[i]) < 0:
            reason = "has been removed" if 0 <= ids[i] < index.next_id else "was never given out by add()"
            raise InputError(f"id {short_repr(ids[i])} {reason}; nothing was removed", i, "ids")
    for i in range(count):
        at = _find(index, ids[i])
        if at >= 0:  # an id may be named twice
            tag, index.tags[at] = index.tags[at], REMOVED
            handle = index.handle_of[tag]
            index.handle_of[tag], index.first_spare = index.first_spare, tag
            index.lists.erase(handle)
    if <Py_ssize_t>index.ids.size() > 2 * index.lists.count + sized(64, 0):
        _forget_removed(index)
    return 0


cdef int _forget_removed(IntervalIndex index) except -1:
    cdef size_t i, kept = 0
    for i in range(index.ids.size()):
        index.ids[kept], index.tags[kept] = index.ids[i], index.tags[i]
        kept += index.tags[i] != REMOVED
    index.ids.resize(kept)
    index.tags.resize(kept)
    return 0
