"""The columns that queries need, derived from those that were pushed.

A batch is first staged, which may raise, and then committed to slots, which cannot. A late `subscribe` takes the
held rows through the same two calls.
"""

from thsub_engine._core.table import scalars
from thsub_engine._core.errors import InputError, short_repr

from libc.math cimport NAN, fabs, isnan
from libc.stdint cimport int32_t, int64_t, uint64_t

from thsub_engine._core.store.dictionary cimport UNKNOWN_CODE, WHOLE, Dictionary
from thsub_engine._core.table.column cimport Cells, new_cells, read_cell, value_at
from thsub_engine._core.util.slot_ranges cimport Piece, fill, scatter
from thsub_engine._core.table.scalars cimport (
    HUGE,
    INSTANT,
    INTEGER,
    MISSING,
    REAL,
    TEXT,
    ZONED,
    Reading,
    kinds,
    read_iso_text,
    read_object,
    wide,
)
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t, slot_t

RANKABLE = scalars.NUMBERS | scalars.INSTANTS | scalars.ZONED_INSTANTS | scalars.DURATIONS

cdef size_t KEPT_SCRATCH = 1 << 14
cdef int64_t EXACT_INTEGERS = 1LL << 53
cdef int64_t LARGEST_REST = 1 << 29


cdef object refuse(Table batch, Py_ssize_t row, str name, str problem):
    """An `InputError` for one cell. Rows that are already held are named by `_seq`."""
    value = value_at(batch.cells[name], row) if name in batch.cells else None
    label = f"row {row}"
    if "_seq" in batch.cells:
        row = value_at(batch.cells["_seq"], row)
        label = f"the held row with _seq {row}"
    return InputError(f"{label}, column {short_repr(name)}: {short_repr(value)} {problem}", row, name)


cdef class Derived:
    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        """`cells` is the batch's column, or None if it has none.

        `families` says what each column has held, this batch included; None accepts any value.
        """
        raise NotImplementedError

    cdef int resize(self, Py_ssize_t capacity) except -1:
        raise NotImplementedError

    cdef int follow(self, Cells stored) except -1:
        """The store's own column has moved, or has been made ready for cells of another type."""
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        """Write the staged rows from `start` on to these slots."""

    cdef int unstage(self, Py_ssize_t committed) except -1:
        """Let go of the batch, of which the first `committed` rows were taken."""
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        return 0


cdef class NumberColumn(Derived):
    cdef int resize(self, Py_ssize_t capacity) except -1:
        if not self.shared:
            self.values.resize(capacity)
            self.view.values = self.values.data()
        return 0

    cdef int follow(self, Cells stored) except -1:
        cdef const double* words = <const double*>stored.words
        if self.may_share and stored.tags.empty() and kinds[stored.tag].family == REAL and words != NULL:
            self.shared, self.view.values = True, words
            clear_and_cap(self.values, 0)
        elif self.shared:
            self.view.values = words
            self.values.assign(words, words + stored.size)
            self.shared, self.view.values = False, self.values.data()
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        note_gaps(self, self.staged + start, piece.count)  # now that the store's copy has brought them into the cache
        if not self.shared:
            scatter[double](self.values.data(), piece, self.staged + start)

    cdef int unstage(self, Py_ssize_t committed) except -1:
        clear_and_cap(self.converted, KEPT_SCRATCH)
        return 0


cdef inline bint _stage_plainly(NumberColumn column, Cells cells, Py_ssize_t size) except -1:
    """Stage a column of floats or small integers. For any other, make room in `converted` and say no."""
    cdef Py_ssize_t i
    cdef uint64_t spread = 0
    cdef bint uniform = cells is not None and cells.tags.empty()
    if uniform and kinds[cells.tag].family == REAL:
        column.staged = <const double*>cells.words
        return True
    column.has_work_to_undo = True
    column.converted.clear()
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
    cdef Py_ssize_t i, half = count // 2, gaps = 0
    if count and not column.view.has_gaps:
        for i in range(half):  # NaN survives a sum, and opposite infinities only cost a closer look at each row
            gaps += isnan(values[i] + values[half + i])
        column.view.has_gaps = gaps or isnan(values[count - 1])


cdef class RankColumn(NumberColumn):
    """The float64 by which a column ranks. Date-times and durations count in seconds."""

    def __init__(self, str name not None):
        self.name, self.may_share = name, True

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef double value
        cdef bint exact
        if _stage_plainly(self, cells, batch.size):
            return 0
        cdef bint among_numbers = families is not None and families[self.name] & RANKABLE
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            value, exact = NAN, True
            if reading.family == REAL or reading.family == HUGE:
                value, exact = reading.real, reading.family == REAL or reading.whole == 0
            elif reading.family == INTEGER:
                value = <double>reading.whole
                exact = <wide>value == reading.whole
            elif reading.family >= TEXT and among_numbers:
                raise refuse(batch, i, self.name, "is not a number, and a query ranks by this column; "
                             "push a number, or None if it is missing")
            elif reading.family != MISSING and reading.family < TEXT:
                value = <double>reading.whole / 1e9
                exact = _tells_apart(reading.whole, value)
            if not exact and families is not None:
                raise refuse(batch, i, self.name, "has more digits than float64 holds, and a query ranks by this "
                             "column; round it, or subtract a base from it")
            self.converted[i] = value
        return 0


cdef inline bint _tells_apart(wide nanoseconds, double seconds) noexcept:
    """Whether no other time that passes this test has the same float."""
    if fabs(seconds) < 2.0**21:
        return True
    return nanoseconds % (1000 if fabs(seconds) < 2.0**32 else 1_000_000) == 0


cdef inline double _split(const Reading* reading, int32_t* rest) noexcept:
    """The nearest float64 and twice the rest, as conditions.pxd compares them."""
    if reading.family == REAL or reading.family == HUGE:
        rest[0] = 0 if reading.family == REAL else 2 * LARGEST_REST * <int64_t>reading.whole
        return reading.real
    cdef double value = <double>reading.whole
    cdef wide lost = reading.whole - <wide>value
    if lost > LARGEST_REST or lost < -LARGEST_REST:
        lost = LARGEST_REST if lost > 0 else -LARGEST_REST
    rest[0] = 2 * lost
    return value


def split_bound(bound):
    """A range's bound as the pair that conditions.pxd compares."""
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
    """A column's numbers, or its date-times (ISO 8601 text among them), or its durations, exactly."""

    def __init__(self, str name not None, int domain):
        self.name, self.domain, self.may_share = name, domain, domain & 1 << REAL

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef bint wants_times = self.domain & (1 << INSTANT | 1 << ZONED)
        self.staged_rests.clear()
        if (cells is None or self.domain & 1 << REAL) and _stage_plainly(self, cells, batch.size):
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
    def __cinit__(self):
        self.dictionary, self.has_work_to_undo = Dictionary(), True

    cdef code_t find(self, key) except -1:
        """The code of a value, or UNKNOWN_CODE."""
        raise NotImplementedError

    cdef code_t pin(self, key) except -1:
        """The code of a value, which it keeps until `unpin`, whether or not a row has it."""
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
        return self.dictionary.code_of_cell(_one_cell(key), 0, False)

    cdef code_t pin(self, key) except -1:
        return self.dictionary.code_of_cell(_one_cell(key), 0, True)


cdef inline int64_t _paired(code_t left, code_t right) noexcept:
    return <int64_t>left << 32 | right


cdef class PairColumn(CodeColumn):
    """A code for each combination of several columns: those of `left`, and one more. Both are staged before it."""

    def __init__(self, CodeColumn left not None, ValueColumn right not None):
        self.left, self.right = left, right

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        self.staged.resize(batch.size)
        for i in range(batch.size):
            self.staged[i] = self.dictionary.code_of(WHOLE, _paired(self.left.staged[i], self.right.staged[i]), None, True)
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
    """Keeps the codes of some values until `release`."""

    cdef CodeColumn column
    cdef readonly list codes

    def __init__(self, CodeColumn column not None, values):
        self.column, self.codes = column, []
        for value in values:
            self.codes.append(column.pin(value))

    def release(self):
        while self.codes:
            self.column.unpin(self.codes.pop())
