"""The columns that queries read, derived from those that were pushed.

A batch is first staged, which may raise, and then committed to slots, which cannot. A late `subscribe` takes the
held rows through the same two calls.
"""

from sys import getsizeof

from thsub_engine._core.errors import InputError, short_repr

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport NAN, fabs, isnan
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

from thsub_engine._core.store.dictionary cimport HASHED, UNKNOWN_CODE, WHOLE, Dictionary
from thsub_engine._core.table.column cimport Cells, family_bits, new_cells, read_cell, tag_at, value_at
from thsub_engine._core.table.scalars cimport (
    DURATION,
    FLOAT16_BIT,
    FLOAT16_TAG,
    FLOAT32_BIT,
    FLOAT32_TAG,
    HUGE,
    INSTANT,
    INTEGER,
    MISSING,
    REAL,
    TEXT,
    TUPLE_BIT,
    ZONED,
    Reading,
    floor_divide,
    kinds,
    nearest_float,
    read_iso_text,
    read_object,
    whole_part,
    wide,
)
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece, fill, scatter

cdef enum:
    PAIR_BLOCK = 256  # pairs that are coded at once

cdef int64_t EXACT_INTEGERS = 1LL << 53  # float64 holds every integer up to this size
# Below these many seconds, a float64 of seconds tells nanoseconds apart, and microseconds.
cdef double NANOSECOND_RANGE = 2.0**21, MICROSECOND_RANGE = 2.0**32
cdef object NARROW = object()  # starts a dictionary key that no user's tuple equals


cdef object refuse(Table batch, Py_ssize_t row, str name, str problem):
    """Return an `InputError` for one cell."""
    value = value_at(batch.column(name), row) if name in batch.cells else None
    return InputError(f"row {row}, column {short_repr(name)}: {short_repr(value)} {problem}", row, name)


cdef class Derived:
    """A column that the store keeps filled, with a value for each slot."""

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        """Convert the batch's column `cells`, which is None if the batch has none.

        `families` says what each column has held, this batch included. If it is None, no value is refused.
        """
        raise NotImplementedError

    cdef int resize(self, Py_ssize_t capacity) except -1:
        raise NotImplementedError

    cdef int follow(self, Cells stored) except -1:
        """Catch up with the store's own column, which has moved or has been made ready for another type."""
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        """Write the staged rows from `start` on to these slots."""

    cdef int unstage(self, Py_ssize_t committed) except -1:
        """Let go of the batch, of which the first `committed` rows were taken."""
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Let go of the rows in these slots, which are being freed."""
        return 0


cdef class NumberColumn(Derived):
    """A float64 for each row, with NaN for missing."""

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.values, self.converted)

    cdef int resize(self, Py_ssize_t capacity) except -1:
        if not self.shared:
            self.values.resize(capacity)
            self.view.values = self.values.data()
        return 0

    cdef int follow(self, Cells stored) except -1:
        cdef const double* words = <const double*>stored.words
        if self.may_share and stored.tags.empty() and kinds[stored.tag].family == REAL and words != NULL:
            self.shared, self.view.values = True, words
            self.values.release()
        elif self.shared:
            self.view.values = words
            self.values.assign(words, words + stored.size)
            self.shared, self.view.values = False, self.values.data()
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        note_gaps(self, self.staged + start, piece.count)  # here, since the store's copy has just cached them
        if not self.shared:
            scatter[double](self.values.data(), piece, self.staged + start)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        clear_and_cap(self.converted, KEPT_SCRATCH)
        return 0


cdef bint stage_plainly(NumberColumn column, Cells cells, Py_ssize_t size) except -1:
    """Stage a column of floats or small integers. For any other, make room in `converted` and return False."""
    cdef Py_ssize_t i
    cdef uint64_t spread = 0
    cdef bint uniform = cells is not None and cells.tags.empty()
    if uniform and kinds[cells.tag].family == REAL:
        column.staged = <const double*>cells.words
        return True
    column.has_work_to_undo = True
    column.converted.clear()
    if size == 1:  # unlike `resize`, this is inlined
        column.converted.push_back(NAN)
    else:
        column.converted.resize(size, NAN)
    cdef double* converted = column.converted.data()
    column.staged = converted
    if cells is None:
        return True
    if not uniform or kinds[cells.tag].family != INTEGER:
        return False
    cdef const int64_t* words = cells.words
    for i in range(size):
        converted[i] = <double>words[i]
        spread |= <uint64_t>words[i] + <uint64_t>EXACT_INTEGERS
    return spread < <uint64_t>(2 * EXACT_INTEGERS)


cdef void note_gaps(NumberColumn column, const double* values, Py_ssize_t count) noexcept:
    """Set `has_gaps` if one of the values may be NaN."""
    cdef Py_ssize_t i, half = count // 2, gaps = 0
    if count and not column.view.has_gaps:
        for i in range(half):  # NaN survives a sum; opposite infinities give a false alarm, which is harmless
            gaps += isnan(values[i] + values[half + i])
        column.view.has_gaps = gaps or isnan(values[count - 1])


cdef class RankColumn(NumberColumn):
    """The float64 by which each row ranks. Date-times and durations count in seconds."""

    def __init__(self, str name not None, Precision precision=NEAREST, ranker=None):
        self.name, self.precision, self.ranker, self.may_share = name, precision, ranker, precision != IGNORED

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef bint exact, refuses = families is not None and self.ranker is not None
        if stage_plainly(self, None if self.precision == IGNORED else cells, batch.size):
            return 0
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            if refuses and reading.family >= TEXT:
                raise refuse(batch, i, self.name, f"is not a number, and {self.ranker()} ranks by this column; "
                             "push a number, or None if it is missing")
            if self.precision == MICROSECONDS:
                _cut_to_microseconds(&reading)
            exact = _read_rank(&reading, &self.converted[i])
            if refuses and not exact and self.precision != NEAREST:
                raise refuse(batch, i, self.name, f"has more digits than float64 holds, and {self.ranker()} ranks by "
                             "this column; round it, or subtract a base from it")
        return 0


cdef inline void _cut_to_microseconds(Reading* reading) noexcept:
    """Round a time down, unless it is a duration so short that its float keeps its nanoseconds."""
    if INSTANT <= reading.family <= DURATION:
        if reading.family != DURATION or fabs(nearest_float(reading.whole)) >= NANOSECOND_RANGE * 1e9:
            reading.whole = floor_divide(reading.whole, 1000) * 1000


cdef inline bint _read_rank(const Reading* reading, double* value) noexcept:
    """Write the value's float, and return whether it is exact: no other value that passes has the same float."""
    if reading.family == MISSING or reading.family >= TEXT:
        value[0] = NAN
        return True
    if reading.family == REAL or reading.family == HUGE:
        value[0] = reading.real
        return reading.family == REAL or reading.whole == 0
    if reading.family == INTEGER:
        value[0] = nearest_float(reading.whole)
        return whole_part(value[0]) == reading.whole
    value[0] = nearest_float(reading.whole) / 1e9
    if fabs(value[0]) < NANOSECOND_RANGE:
        return True
    return reading.whole % (1000 if fabs(value[0]) < MICROSECOND_RANGE else 1_000_000) == 0


cdef inline double _split(const Reading* reading, int32_t* rest) noexcept:
    """Return the nearest float64 and write the rest: the pair that conditions.pxd compares."""
    if reading.family == REAL or reading.family == HUGE:
        rest[0] = 0 if reading.family == REAL else 2 * LARGEST_LOSS * <int64_t>reading.whole
        return reading.real
    cdef double value = nearest_float(reading.whole)
    cdef wide lost = reading.whole - whole_part(value)
    if lost > LARGEST_LOSS or lost < -LARGEST_LOSS:
        lost = LARGEST_LOSS if lost > 0 else -LARGEST_LOSS
    rest[0] = 2 * lost
    return value


def split_bound(bound):
    """Return a range's bound as the pair that conditions.pxd compares."""
    cdef Reading reading
    cdef int32_t rest
    read_object(bound, &reading)
    if reading.family == TEXT:
        read_iso_text(bound, &reading)
    if reading.family == MISSING or reading.family >= TEXT:
        raise TypeError(f"{short_repr(bound)} cannot bound a range")
    cdef double value = _split(&reading, &rest)
    return value, rest


cdef class RangeColumn(NumberColumn):
    """What a `Range` tests, exactly: a column's numbers, its date-times (ISO 8601 text too) or its durations."""

    def __init__(self, str name not None, int domain, bint marks_widths):
        self.name, self.domain, self.marks_widths = name, domain, marks_widths
        self.may_share = domain & 1 << REAL and not marks_widths

    def __sizeof__(self):
        return NumberColumn.__sizeof__(self) + bytes_of(self.rests, self.staged_rests)

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef uint8_t tag
        cdef bint wants_times = self.domain & (1 << INSTANT | 1 << ZONED)
        self.staged_rests.clear()
        if (cells is None or self.may_share) and stage_plainly(self, cells, batch.size):
            return 0
        self.has_work_to_undo = True
        self.converted.clear()
        self.converted.resize(batch.size, NAN)
        self.staged_rests.resize(batch.size)
        self.staged = self.converted.data()
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            if reading.family == TEXT and wants_times:
                read_iso_text(cells.objects[i], &reading)
            if self.domain & 1 << reading.family:
                self.converted[i] = _split(&reading, &self.staged_rests[i])
                tag = tag_at(cells, i)
                if self.marks_widths and (tag == FLOAT32_TAG or tag == FLOAT16_TAG):
                    self.staged_rests[i] = FLOAT32_REST if tag == FLOAT32_TAG else FLOAT16_REST
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        self.rests.resize(capacity)
        self.view.rests = self.rests.data()
        return NumberColumn.resize(self, capacity)

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        NumberColumn.commit(self, start, piece)
        if self.staged_rests.empty():
            fill[int32_t](self.rests.data(), piece, 0)
        else:
            scatter[int32_t](self.rests.data(), piece, self.staged_rests.data() + start)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        clear_and_cap(self.staged_rests, KEPT_SCRATCH)
        return NumberColumn.unstage(self, committed)


cdef class CodeColumn(Derived):
    """A dictionary code for each row."""

    def __cinit__(self):
        self.dictionary, self.has_work_to_undo = Dictionary(), True

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.codes, self.staged) + getsizeof(self.dictionary)

    cdef code_t find(self, key) except -1:
        """Return the code of a value, or UNKNOWN_CODE."""
        raise NotImplementedError

    cdef code_t pin(self, key) except -1:
        """Return the code of a value, and reserve it until `unpin`, whether or not a row has the value."""
        raise NotImplementedError

    cdef int unpin(self, code_t code) except -1:
        return self.dictionary.release(code)

    cdef int resize(self, Py_ssize_t capacity) except -1:
        self.codes.resize(capacity)
        self.view.codes = self.codes.data()
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        scatter[int32_t](self.codes.data(), piece, self.staged.data() + start)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        while <Py_ssize_t>self.staged.size() > committed:
            self.dictionary.release(self.staged.back())
            self.staged.pop_back()
        clear_and_cap(self.staged, KEPT_SCRATCH)
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        return self.dictionary.release_all(self.codes.data(), slots, count)


cdef Cells _one_cell(value):
    cdef Cells cells = new_cells()
    cells.append(value)
    return cells


cdef class ValueColumn(CodeColumn):
    """A code for each value of one column."""

    def __init__(self, str name not None):
        self.name = name

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        if not self.staged.empty():  # an update has staged its keys already
            return 0
        self.staged.resize(batch.size)
        if cells is None:
            return 0
        if cells.tags.empty() and kinds[cells.tag].family == INTEGER:
            return self.dictionary.acquire_words(cells.words, batch.size, self.staged.data())
        if cells.objects is not None:
            return self.dictionary.acquire_objects(cells, batch.size, self.staged.data())
        for i in range(batch.size):
            self.staged[i] = self.dictionary.code_of_cell(cells, i, True)
        return 0

    cdef code_t find(self, key) except -1:
        cdef int overflow = True
        cdef int64_t word = PyLong_AsLongLongAndOverflow(key, &overflow) if type(key) is int else 0
        if not overflow:
            return self.dictionary.code_of(WHOLE, word, None, False)
        if type(key) is str:
            return self.dictionary.code_of(HASHED, hash(key), key, False)
        return self.dictionary.code_of_cell(_one_cell(key), 0, False)

    cdef code_t pin(self, key) except -1:
        return self.dictionary.code_of_cell(_one_cell(key), 0, True)


def narrow_key(int width, double value):
    """Return what stands for a float of 32 or 16 bits in a `MixedValueColumn`."""
    return NARROW, width, value


cdef class MixedValueColumn(ValueColumn):
    """A `ValueColumn` for conditions that can keep floats of each width apart, and can code tuples as it does lists."""

    cdef int recoded  # a mask of the families that it codes in its own way

    def __init__(self, str name not None, bint marks_widths, bint tuples_are_lists):
        self.name, self.recoded = name, marks_widths * (FLOAT32_BIT | FLOAT16_BIT) | tuples_are_lists * TUPLE_BIT

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef int bits
        if cells is None or not cells.families & self.recoded:
            return ValueColumn.stage(self, cells, batch, families)
        self.staged.resize(batch.size)
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            bits = family_bits(cells, i, reading.family) & self.recoded
            if not bits:
                self.staged[i] = self.dictionary.code_of_cell(cells, i, True)
            elif bits == TUPLE_BIT:
                self.staged[i] = self.pin([])
            else:
                self.staged[i] = self.pin(narrow_key(32 if bits == FLOAT32_BIT else 16, reading.real))
        return 0


cdef inline int64_t _paired(code_t left, code_t right) noexcept:
    return <int64_t>left << 32 | right


cdef class PairColumn(CodeColumn):
    """A code for each combination of several columns: those of `left`, and one more. Both are staged before it."""

    def __init__(self, CodeColumn left not None, ValueColumn right not None):
        self.left, self.right = left, right

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef int64_t pairs[PAIR_BLOCK]
        cdef Py_ssize_t i, count, start = 0
        if not self.staged.empty():
            return 0
        self.staged.resize(batch.size)
        while start < batch.size:
            count = min(batch.size - start, <Py_ssize_t>PAIR_BLOCK)
            for i in range(count):
                pairs[i] = _paired(self.left.staged[start + i], self.right.staged[start + i])
            self.dictionary.acquire_words(pairs, count, self.staged.data() + start)
            start += count
        return 0

    cdef code_t find(self, key) except -1:
        cdef code_t left = self.left.find(_all_but_last(key)), right = self.right.find(key[len(key) - 1])
        if left == UNKNOWN_CODE or right == UNKNOWN_CODE:
            return UNKNOWN_CODE
        return self.dictionary.code_of(WHOLE, _paired(left, right), None, False)

    cdef code_t pin(self, key) except -1:
        cdef code_t left = self.left.pin(_all_but_last(key)), right = self.right.pin(key[len(key) - 1])
        return self.dictionary.code_of(WHOLE, _paired(left, right), None, True)

    cdef int unpin(self, code_t code) except -1:
        cdef int64_t both = self.dictionary.entries[code].word
        self.dictionary.release(code)
        self.left.unpin(both >> 32)
        return self.right.unpin(<code_t>both)


cdef object _all_but_last(key):
    return key[0] if len(key) == 2 else key[:len(key) - 1]


cdef class Pins:
    """Reserves the dictionary codes of some values until `release`."""

    cdef CodeColumn column
    cdef readonly list codes

    def __init__(self, CodeColumn column not None, values):
        self.column, self.codes = column, []
        for value in values:
            self.codes.append(column.pin(value))

    def release(self):
        while self.codes:
            self.column.unpin(self.codes.pop())
