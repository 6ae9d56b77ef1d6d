"""`Sum` and `Mean` for every group. No step rounds, so taking a row out undoes adding it.

A group's terms are kept in up to five parts. Each part takes no memory until some group has a term for it.

| term | its exact value is in | its float is in |
|---|---|---|
| an integer from 0 to 2 ** 32 | `small` | `small` |
| any other that a float holds | `wholes` | `wholes` |
| a larger one, below 2 ** 95 | `large` | `reals` |
| a larger one still | `huge` | `reals` |
| any other number | | `reals` |

A group with only integers has the sum of the exact values. Any other has the sum of the floats, as in `math.fsum`.
"""

from numbers import Integral

cimport cython
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from thsub_engine._core.operators.groupby.accumulator cimport Accumulator
from thsub_engine._core.operators.groupby.columns cimport CellColumn
from thsub_engine._core.operators.groupby.records cimport (
    CACHED_GROUPS, GroupRecord, Members, group_t, is_reaching, touch,
)
from thsub_engine._core.operators.sums.exact_sum cimport WIDE_CELLS, ExactSum, add_term, rounded
from thsub_engine._core.table.column cimport Cells, new_cells, read_cell, tag_at
from thsub_engine._core.table.scalars cimport (
    FLOAT_TAG, HUGE, INT_TAG, INTEGER, OBJECT_TAG, REAL, Reading, as_real, as_word, kinds, nearest_float, wide,
)
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport FAR_AHEAD, prefetch
from thsub_engine._core.util.sizes cimport bytes_of

cdef enum:
    SMALL_BITS = 32  # so that the terms of 2 ** 31 rows fit in 63 bits

cdef int64_t EXACT_INTEGERS = 1LL << 53  # float64 holds every integer up to this size
cdef wide LARGEST_TERM = <wide>1 << 95   # so that the terms of 2 ** 31 rows fit in 127 bits


cpdef enum SumResult:
    SUM
    MEAN
    PARTIAL  # the bytes of the group's whole state, for another accumulator to merge


cdef cppclass RealSum:
    ExactSum total
    int32_t fractional  # how many of its rows are not integers


# The start of a PARTIAL value. The limbs of `ExactSum.wide` follow, and then `huge` in hexadecimal.
cdef packed struct PartialSum:
    int64_t values, fractional, limbs
    wide whole, large
    double high, low


@cython.final
cdef class SumAccumulator(Accumulator):
    """Adds up a column. If it `merges`, the column's cells are the PARTIAL values of other accumulators."""

    cdef CellColumn column
    cdef SumResult result
    cdef bint merges
    cdef Array[int64_t] small       # by group, as are the other arrays; each is empty until it is needed
    cdef Array[wide] wholes, large
    cdef Array[RealSum] reals
    cdef Array[int64_t] missing     # its rows, less its values
    cdef dict huge                  # by group, unless that is 0

    def __init__(self, CellColumn column not None, SumResult result, bint merges=False):
        self.column, self.result, self.merges, self.huge = column, result, merges, {}
        self.clear()

    def __sizeof__(self):
        arrays = bytes_of(self.small, self.wholes, self.large, self.reals, self.missing)
        return object.__sizeof__(self) + arrays + self.huge.__sizeof__()

    cdef int resize(self) except -1:
        self.small.resize(0 if self.small.empty() else self.extent)
        self.wholes.resize(0 if self.wholes.empty() else self.extent)
        self.large.resize(0 if self.large.empty() else self.extent)
        self.reals.resize(0 if self.reals.empty() else self.extent)
        self.missing.resize(0 if self.missing.empty() else self.extent)
        return 0

    cdef int clear(self) except -1:
        self.direction = self.result == SUM and not self.merges
        self.small.release()
        self.wholes.release()
        self.large.release()
        self.reals.release()
        self.missing.release()
        self.huge.clear()
        return 0

    cdef int update(self, Members members, int sign) except -1 nogil:
        cdef Py_ssize_t i
        cdef bint is_uniform = self.column.cells.tags.empty() and not self.merges
        if members.count == 0:
            return 0
        if is_uniform and kinds[self.column.cells.tag].family == INTEGER:
            return _add_integers(self, members, sign)
        if is_uniform and kinds[self.column.cells.tag].family == REAL:
            for i in range(members.count):
                if i + FAR_AHEAD < members.count and not self.reals.empty():
                    prefetch(&self.reals[members.groups[i + FAR_AHEAD]])  # 1.1x in 300,000 groups
                _add_float(self, members.groups[i], as_real(self.column.cells.words[members.slots[i]]), sign)
            return 0
        with gil:
            for i in range(members.count):
                _add_cell(self, members.groups[i], self.column.cells, members.slots[i], sign)
        return 0

    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1:
        cdef Py_ssize_t i
        if _is_only_small(self):
            for i in range(count):
                estimates[i] = self.small[groups[i]]
        else:
            for i in range(count):
                estimates[i] = _float_value(self, groups[i])
        return 0

    cdef int touch_reaching(self, Members members, double sign, double floor) except -1:
        cdef const GroupRecord* records = self.records.by_group.data()
        cdef const int64_t* small = self.small.data()
        cdef Py_ssize_t i
        if not _is_only_small(self):
            return Accumulator.touch_reaching(self, members, sign, floor)
        for i in range(members.count):
            if is_reaching(&records[members.groups[i]], sign * small[members.groups[i]], floor):
                touch(self.records, members.groups[i])
        return 0

    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count):
        cdef Cells cells = new_cells()
        cdef Py_ssize_t i
        cdef double value
        for i in range(count):
            if self.result == PARTIAL:
                cells.append(_partial(self, groups[i]))
            elif self.result == SUM and _values(self, groups[i]) and not _is_fractional(self, groups[i]):
                _append_integer(self, groups[i], cells)
            elif isnan(value := _float_value(self, groups[i])):
                cells.pad(i + 1)
            else:
                cells.append_word(FLOAT_TAG, as_word(value))
                cells.families |= 1 << REAL
        return cells


cdef inline bint _is_only_small(SumAccumulator sums) noexcept:
    """Whether `small` has every group's value."""
    if sums.result != SUM or sums.small.empty():
        return False
    return sums.wholes.empty() and sums.reals.empty() and sums.missing.empty()


cdef inline int64_t* _small_sums(SumAccumulator sums) except NULL nogil:
    if sums.small.empty():
        sums.small.resize(sums.extent)
    return sums.small.data()


cdef inline wide* _part(SumAccumulator sums, Array[wide]* part, group_t group) except NULL nogil:
    if part.empty():
        part.resize(sums.extent)
    return part.data() + group


cdef inline RealSum* _real_sum(SumAccumulator sums, group_t group) except NULL nogil:
    if sums.reals.empty():
        sums.reals.resize(sums.extent)
    return &sums.reals[group]


cdef inline int _add_missing(SumAccumulator sums, group_t group, int64_t change) except -1 nogil:
    if sums.missing.empty():
        sums.missing.resize(sums.extent)
    sums.missing[group] += change
    return 0


cdef int _add_integers(SumAccumulator sums, Members members, int sign) except -1 nogil:
    cdef int64_t* small = _small_sums(sums)
    cdef const int64_t* words = sums.column.cells.words
    cdef int64_t term
    cdef Py_ssize_t i, prefetched = members.count - FAR_AHEAD if sums.extent > CACHED_GROUPS else 0
    for i in range(members.count):
        if i < prefetched:
            prefetch(small + members.groups[i + FAR_AHEAD])
        term = words[members.slots[i]]
        if term >> SMALL_BITS == 0:
            small[members.groups[i]] += sign * term
        else:
            _add_integer(sums, members.groups[i], term, sign)
    return 0


cdef int _add_integer(SumAccumulator sums, group_t group, wide term, int sign) except -1 nogil:
    if term >> SMALL_BITS == 0:
        _small_sums(sums)[group] += sign * <int64_t>term
        return 0
    sums.direction = 0
    if -EXACT_INTEGERS <= term <= EXACT_INTEGERS:
        _part(sums, &sums.wholes, group)[0] += sign * term
        return 0
    _part(sums, &sums.large, group)[0] += sign * term
    return _add_real(_real_sum(sums, group), <double>term, sign)


cdef inline int _add_float(SumAccumulator sums, group_t group, double term, int sign) except -1 nogil:
    if term != term:
        return _add_missing(sums, group, sign)
    cdef RealSum* real = _real_sum(sums, group)
    sums.direction &= term >= 0
    real.fractional += sign
    return _add_real(real, term, sign)


cdef inline int _add_real(RealSum* real, double term, int sign) except -1 nogil:
    add_term(&real.total, term, sign)
    if not real.total.wide.empty():
        rounded(&real.total)  # which frees the wide part as soon as it can
    return 0


cdef int _add_huge(SumAccumulator sums, group_t group, change) except -1:
    sums.direction = 0
    if total := sums.huge.pop(group, 0) + change:
        sums.huge[group] = total
    return 0


cdef int _add_cell(SumAccumulator sums, group_t group, Cells cells, Py_ssize_t i, int sign) except -1:
    """Add a cell of any type. What is not a number counts as missing."""
    cdef Reading reading
    value = cells.objects[i] if tag_at(cells, i) == OBJECT_TAG else None
    if sums.merges:
        return _merge(sums, group, value, sign) if type(value) is bytes else _add_missing(sums, group, sign)
    read_cell(cells, i, &reading)
    if reading.family == REAL:
        return _add_float(sums, group, reading.real, sign)
    if reading.family != INTEGER and reading.family != HUGE:
        return _add_missing(sums, group, sign)
    if value is not None and not isinstance(value, Integral):  # a large Decimal is read as an integer
        return _add_float(sums, group, float(value), sign)
    if reading.family == INTEGER and -LARGEST_TERM < reading.whole < LARGEST_TERM:
        return _add_integer(sums, group, reading.whole, sign)
    _add_huge(sums, group, sign * int(value))
    return _add_real(_real_sum(sums, group), _huge_float(int(value)), sign)


cdef double _huge_float(value) except? -1:
    try:
        return float(value)
    except OverflowError:
        return INFINITY if value > 0 else -INFINITY


cdef inline wide _read(Array[wide]* part, group_t group) noexcept:
    return 0 if part.empty() else part.data()[group]


cdef inline wide _whole(SumAccumulator sums, group_t group) noexcept:
    """Return the sum of the integers that a float holds."""
    return _read(&sums.wholes, group) + (0 if sums.small.empty() else sums.small[group])


cdef inline int64_t _values(SumAccumulator sums, group_t group) noexcept:
    return sums.records.by_group[group].rows - (0 if sums.missing.empty() else sums.missing[group])


cdef inline bint _is_fractional(SumAccumulator sums, group_t group) noexcept:
    return not sums.reals.empty() and sums.reals[group].fractional


cdef int _append_integer(SumAccumulator sums, group_t group, Cells cells) except -1:
    cdef wide total = _whole(sums, group) + _read(&sums.large, group)
    if sums.huge or total != <int64_t>total:
        return cells.append(sums.huge.get(group, 0) + <object>total)
    cells.families |= 1 << INTEGER
    return cells.append_word(INT_TAG, <int64_t>total)


cdef inline double _float_value(SumAccumulator sums, group_t group) except? -1:
    """Return the group's sum or mean as a float, or NaN if it has none."""
    cdef int64_t values = _values(sums, group)
    cdef wide whole = _whole(sums, group)
    cdef double total
    if values == 0:
        return NAN
    if _is_fractional(sums, group):
        total = _rounded_with(&sums.reals[group].total, whole) if whole else rounded(&sums.reals[group].total)
    else:
        whole += _read(&sums.large, group)
        total = _huge_float(sums.huge.get(group, 0) + <object>whole) if sums.huge else nearest_float(whole)
    return total / values if sums.result == MEAN else total


cdef double _rounded_with(const ExactSum* floats, wide whole) except? -1:
    """Round the sum of some floats and an integer, once."""
    cdef ExactSum total
    cdef double part
    total.high, total.low = floats.high, floats.low
    total.wide.assign(floats.wide.data(), floats.wide.data() + floats.wide.size())
    while whole:
        part = nearest_float(whole)
        add_term(&total, part, 1)
        whole -= <wide>part
    return rounded(&total)


cdef bytes _partial(SumAccumulator sums, group_t group):
    cdef PartialSum state
    cdef ExactSum* total
    cdef bytes limbs = b""
    memset(&state, 0, sizeof(state))
    state.values, state.whole, state.large = _values(sums, group), _whole(sums, group), _read(&sums.large, group)
    if not sums.reals.empty():
        total = &sums.reals[group].total
        state.fractional, state.high, state.low = sums.reals[group].fractional, total.high, total.low
        state.limbs = total.wide.size()
        if state.limbs:
            limbs = (<char*>total.wide.data())[:state.limbs * sizeof(int64_t)]
    return (<char*>&state)[:sizeof(state)] + limbs + (b"%x" % sums.huge[group] if group in sums.huge else b"")


cdef int _merge(SumAccumulator sums, group_t group, bytes partial, int sign) except -1:
    """Add what `_partial` returned."""
    cdef PartialSum state
    cdef int64_t i, limb, size = len(partial) - <int64_t>sizeof(state)
    cdef const char* start = partial
    if size >= 0:
        memcpy(&state, start, sizeof(state))
    if size < 0 or (state.limbs != 0 and state.limbs != WIDE_CELLS) or state.limbs * <int64_t>sizeof(limb) > size:
        return _add_missing(sums, group, sign)
    _add_missing(sums, group, sign * (1 - state.values))
    _part(sums, &sums.wholes, group)[0] += sign * state.whole
    if state.large:
        _part(sums, &sums.large, group)[0] += sign * state.large
    if digits := partial[sizeof(state) + state.limbs * sizeof(limb):]:
        _add_huge(sums, group, sign * int(digits, 16))
    cdef RealSum* real = _real_sum(sums, group)
    real.fractional += sign * (state.fractional != 0)
    if state.limbs:
        real.total.wide.resize(state.limbs)
    for i in range(state.limbs):
        memcpy(&limb, start + sizeof(state) + i * sizeof(limb), sizeof(limb))
        real.total.wide[i] += sign * limb
    _add_real(real, state.high, sign)
    return _add_real(real, state.low, sign)
