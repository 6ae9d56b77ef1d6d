"""Converts versions and expiry times to marks. Those of one column are all numbers, or all date-times of one kind."""

from thsub_engine._core.errors import InputError, short_repr

from libc.stdint cimport INT64_MIN, int64_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, new_cells, read_cell, tag_at
from thsub_engine._core.table.scalars cimport (
    HUGE, INSTANT, INTEGER, MISSING, OBJECT_TAG, REAL, TEXT, ZONED, Family, Reading, kinds, read_iso_text, wide,
)
from thsub_engine._core.util.sorting cimport key_of

cdef int64_t SAFE_WORD = 1LL << 62          # the nearest float of a smaller integer still fits 64 bits
cdef wide LARGEST_INTEGER = <wide>1 << 112  # a float loses less than 2^60 of a smaller one
cdef dict KINDS = {INTEGER: "a number", INSTANT: "a date-time with no zone", ZONED: "a date-time with a zone"}


cdef Py_ssize_t read_marks(Cells cells, Py_ssize_t size, Family* family, vector[wide]& marks) except -1:
    """Convert a column, or None, with LAST_MARK for missing. Return the first row that has no mark, or else `size`."""
    cdef Py_ssize_t i
    marks.resize(size)
    cdef wide* into = marks.data()
    if cells is not None and cells.tags.empty() and kinds[cells.tag].family == INTEGER and _joins(family, INTEGER):
        for i in range(size):
            into[i] = _integer_mark(cells.words[i])
        return size
    for i in range(size):
        into[i] = _mark_at(cells, i, family)
        if into[i] == NO_MARK:
            return i
    return size


cdef wide mark_at(Cells cells, Py_ssize_t i, Family* family) except? -1:
    """Convert one cell: LAST_MARK if it is missing, and NO_MARK if it has no mark. The first mark sets `family`."""
    return _mark_at(cells, i, family)


cdef wide mark_of(value, Family* family, str call) except? -1:
    """Convert the argument of a call, or raise."""
    cdef Cells cells = new_cells()
    cells.append(value)
    cdef wide mark = _mark_at(cells, 0, family)
    if mark == NO_MARK or mark == LAST_MARK:
        raise InputError(f"{call}: {short_repr(value)} {why_no_mark(cells, 0, family[0])}")
    return mark


cdef str why_no_mark(Cells cells, Py_ssize_t i, Family family):
    """Return the end of the message about a cell that has no mark."""
    cdef Reading reading
    _read(cells, i, &reading)
    cdef Family own = INTEGER if REAL <= reading.family <= HUGE else reading.family
    if own not in KINDS:
        return "is not a number or a date-time; convert it to one, or to ISO 8601 text such as '2026-03-04T10:30:00'"
    if family != MISSING and own != family:
        return f"is {KINDS[own]}, and each earlier one was {KINDS[family]}; give values of one kind"
    return "has too many digits to be compared exactly; give a float, or an integer below 2**112"


cdef inline int _read(Cells cells, Py_ssize_t i, Reading* reading) except -1:
    read_cell(cells, i, reading)
    return read_iso_text(cells.objects[i], reading) if reading.family == TEXT else 0


cdef inline wide _mark_at(Cells cells, Py_ssize_t i, Family* family) except? -1:
    cdef Reading reading
    if cells is None:
        return LAST_MARK
    _read(cells, i, &reading)
    if reading.family == MISSING:
        return LAST_MARK
    if reading.family == INSTANT or reading.family == ZONED:
        return 2 * reading.whole if _joins(family, reading.family) else NO_MARK
    if reading.family == INTEGER and -LARGEST_INTEGER < reading.whole < LARGEST_INTEGER:
        return _integer_mark(reading.whole) if _joins(family, INTEGER) else NO_MARK
    if reading.family == REAL and (tag_at(cells, i) != OBJECT_TAG or _fits_a_float(cells.objects[i], reading.real)):
        return _float_mark(reading.real) if _joins(family, INTEGER) else NO_MARK
    return NO_MARK


cdef inline bint _joins(Family* family, Family own) noexcept:
    if family[0] == MISSING:
        family[0] = own
    return family[0] == own


cdef bint _fits_a_float(value, nearest) except -1:
    """Whether a Decimal or a Fraction has no more digits than its float, so that no other has the same one."""
    return value == nearest or value == type(value)(repr(nearest))


cdef inline wide _float_mark(double value) noexcept:
    return <wide><int64_t>(key_of(value) ^ <uint64_t>INT64_MIN) * (<wide>1 << 64)


cdef inline wide _integer_mark(wide value) noexcept:
    cdef double nearest
    if -SAFE_WORD < value < SAFE_WORD:  # conversions of 128 bits are calls
        nearest = <double><int64_t>value
        return _float_mark(nearest) + 2 * (<int64_t>value - <int64_t>nearest)
    nearest = <double>value
    return _float_mark(nearest) + 2 * (value - <wide>nearest)
