"""The columns by which rows are put in exact order.

A value is split into three parts, which util/row_order.pxd compares in turn:

| value | float | rest | text |
|---|---|---|---|
| a float | itself | 0 | |
| an integer, or a time in nanoseconds | the nearest; seconds for a time | twice what the float lost | |
| any other number | the nearest | odd, and in order among the others | its digits |
| text | its first characters | 1 | itself |
| anything else | more than any text's | 3 | its `order_text` |

A row has a text exactly if its rest is odd. Rests and texts take no memory until some value needs them.
"""

from thsub_engine._core.store.places import distance_values

from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport (
    EXACT, KEPT_SCRATCH, LARGEST_LOSS, NumberColumn, RankColumn, refuse, stage_plainly,
)
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.table.column cimport Cells, read_cell, tag_at, value_at
from thsub_engine._core.table.paths cimport with_paths
from thsub_engine._core.table.scalars cimport (
    BEGAN_WITH_TEXT_BIT, HUGE, INTEGER, MISSING, OBJECT_TAG, REAL, TEXT, Reading, nearest_float, whole_part, wide,
)
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport RowFacts, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.memory cimport clear_and_cap, set_collected
from thsub_engine._core.util.row_order cimport OrderTerm, RowOrder, RowToSort, sort_ties
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece, fill, scatter

cdef enum:
    TEXT_REST = 1
    OTHER_REST = 3
    PREFIX_CHARACTERS = 6  # of a byte each, so that a float holds them all


cdef class OrderColumn(RankColumn):
    """A column's exact values. Unless `takes_text`, it is a score's one column, and takes only numbers and times.

    `ranker` names a query for error messages. With one, a mixture of numbers and text is refused. Without one nothing
    is, and text and other objects have the float infinity, so that they follow all numbers.
    """

    cdef bint takes_text
    cdef Py_ssize_t capacity
    cdef Array[int32_t] rests           # by slot; empty while all are 0
    cdef list texts                     # by slot; None while no rest has been odd
    cdef vector[int32_t] staged_rests   # by row of the batch; empty if all are 0
    cdef list staged_texts              # by row of the batch, or None

    def __init__(self, str name not None, bint takes_text, ranker=None):
        super().__init__(name, EXACT, ranker)
        self.takes_text = takes_text

    def __sizeof__(self):
        return RankColumn.__sizeof__(self) + bytes_of(self.rests, self.staged_rests) + self.texts.__sizeof__()

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i
        cdef Reading reading
        cdef bint refuses = families is not None and self.ranker is not None
        cdef bint is_text = refuses and self.takes_text and families.get(self.name, 0) & BEGAN_WITH_TEXT_BIT
        if stage_plainly(self, None if is_text else cells, batch.size) and not (is_text and cells is not None):
            return 0
        self.staged_rests.resize(batch.size)
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            if refuses and reading.family != MISSING:
                self._check(cells, batch, i, reading.family >= TEXT, is_text)
            if reading.family == MISSING or (reading.family >= TEXT and not self.takes_text):
                self.converted[i] = NAN
            elif reading.family >= TEXT:
                self._stage_text(i, value_at(cells, i), reading.family == TEXT)
            else:
                self._stage_number(cells, i, &reading)
        return self._make_room()

    cdef int _check(self, Cells cells, Table batch, Py_ssize_t i, bint is_text, bint should_be) except -1:
        if is_text and not should_be:
            raise refuse(batch, i, self.name, f"is not a number, and {self.ranker()} ranks by this column; "
                         "push a number, or None if it is missing")
        if should_be and not is_text:
            raise refuse(batch, i, self.name, f"is not text, and {self.ranker()} orders by this column, which began "
                         "with text; push text, or None if it is missing")
        if is_text and not isinstance(value := value_at(cells, i), str) and not _spelling().has_order(value):
            raise refuse(batch, i, self.name, f"has no order, and {self.ranker()} orders by this column; "
                         "push a number, a time or text")
        return 0

    cdef int _stage_number(self, Cells cells, Py_ssize_t i, const Reading* reading) except -1:
        cdef wide lost = 0
        cdef bint is_exact = reading.family != HUGE
        if reading.family == REAL or reading.family == HUGE:
            self.converted[i] = reading.real
            is_exact &= tag_at(cells, i) != OBJECT_TAG
        elif reading.family == INTEGER:
            self.converted[i] = nearest_float(reading.whole)
            lost = reading.whole - whole_part(self.converted[i])
            is_exact = -LARGEST_LOSS <= lost <= LARGEST_LOSS
        else:
            self.converted[i] = nearest_float(reading.whole) / 1e9
            lost = reading.whole - whole_part(self.converted[i] * 1e9)
        if is_exact:
            self.staged_rests[i] = 2 * min(max(lost, <wide>-LARGEST_LOSS), <wide>LARGEST_LOSS)
            return 0
        self.converted[i], rest, text = _spelling().split_number(value_at(cells, i), self.converted[i])
        return self._stage_rest(i, rest, text)

    cdef int _stage_text(self, Py_ssize_t i, value, bint is_str) except -1:
        if self.ranker is None:
            self.converted[i] = INFINITY
        else:
            self.converted[i] = _prefix(value) if is_str else <double>(1LL << 8 * PREFIX_CHARACTERS)
        if is_str:
            return self._stage_rest(i, TEXT_REST, value)
        return self._stage_rest(i, OTHER_REST, _spelling().order_text(value))

    cdef int _stage_rest(self, Py_ssize_t i, int32_t rest, text) except -1:
        self.staged_rests[i] = rest
        if text is not None:
            if self.staged_texts is None:
                self.staged_texts = [None] * <Py_ssize_t>self.staged_rests.size()
            self.staged_texts[i] = text
        return 0

    cdef int _make_room(self) except -1:
        """Allocate the rests and the texts, if the staged batch is the first to need them."""
        cdef int32_t rest, any_rest = 0
        for rest in self.staged_rests:
            any_rest |= rest
        if not any_rest:
            self.staged_rests.clear()
        elif self.rests.empty():
            self.rests.resize(self.capacity)
            self.view.rests = self.rests.data()
        if self.staged_texts is not None and self.texts is None:
            self.texts = [None] * self.capacity
            set_collected(self.texts, False)
            self.view.texts = PySequence_Fast_ITEMS(self.texts)
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        if not self.rests.empty():
            self.rests.resize(capacity)
            self.view.rests = self.rests.data()
        if self.texts is not None:
            self.texts.extend([None] * (capacity - len(self.texts)))
            self.view.texts = PySequence_Fast_ITEMS(self.texts)
        self.capacity = capacity
        return NumberColumn.resize(self, capacity)

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        cdef Py_ssize_t i
        NumberColumn.commit(self, start, piece)
        if not self.staged_rests.empty():
            scatter[int32_t](self.rests.data(), piece, self.staged_rests.data() + start)
        elif not self.rests.empty():
            fill[int32_t](self.rests.data(), piece, 0)
        if self.staged_texts is not None:
            for i in range(piece.count):
                self.texts[piece.slots[i]] = self.staged_texts[start + i]

    cdef int unstage(self, Py_ssize_t committed) except -1:
        clear_and_cap(self.staged_rests, KEPT_SCRATCH)
        self.staged_texts = None
        return NumberColumn.unstage(self, committed)

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        cdef Py_ssize_t i
        for i in range(0 if self.texts is None else count):
            self.texts[slots[i]], self.rests[slots[i]] = None, 0  # so that even a freed slot is safe to compare
        return 0


cdef object _spelling():
    """The module `order_text`, which is imported on first use because it imports `decimal` and `uuid`."""
    from thsub_engine._core.store import order_text
    return order_text


cdef double _prefix(text) except -1:
    """The first characters as a number that never falls as the text rises. One past a byte ends the prefix."""
    cdef uint64_t prefix = 0
    cdef int used = 0
    cdef Py_UCS4 character
    for character in <str>text:
        prefix, used = prefix << 8 | min(<uint64_t>character, <uint64_t>255), used + 1
        if used == PREFIX_CHARACTERS or <uint64_t>character >= 255:
            break
    return <double>(prefix << 8 * (PREFIX_CHARACTERS - used))


cdef class SeqColumn(NumberColumn):
    """Each row's `_seq`, which a float holds exactly."""

    cdef Array[int64_t]* seqs   # the store's, which outlives this

    def __init__(self, Store store not None):
        self.name, self.seqs = "_seq", &store.seqs

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        cdef Py_ssize_t i
        for i in range(piece.count):
            self.values[piece.slots[i]] = <double>self.seqs[0][piece.slots[i]]


def sorted_positions(Table rows not None, order, const int64_t[::1] tie_breaks not None):
    """List a table's positions as an engine would rank its rows: by `order`'s (operand, descends), then tie-break."""
    cdef RowFacts facts
    cdef RowOrder row_order
    cdef vector[RowToSort] sorted_rows
    cdef OrderColumn column
    cdef Py_ssize_t i
    if rows.size == 0:
        return []
    facts.tie_break, row_order.facts, columns = &tie_breaks[0], &facts, []
    for name, descends in order:
        rows = with_paths(rows, [name])
        if name in rows.cells or not isinstance(name, str):
            column = OrderColumn("", True)
            cells = rows.column(name) if isinstance(name, str) else _distance_cells(rows, name)
            columns.append((column, cells))  # the comparisons read them
            column.stage(cells, rows, None)
            column.view.values = column.staged
            if not column.staged_rests.empty():
                column.view.rests = column.staged_rests.data()
            if column.staged_texts is not None:
                column.view.texts = PySequence_Fast_ITEMS(column.staged_texts)
            row_order.terms.push_back(OrderTerm(&column.view, -1 if descends else 1, NULL))
    for i in range(rows.size):
        sorted_rows.push_back(RowToSort(i, &row_order))
    sort_ties(sorted_rows)
    return [sorted_rows[i].slot for i in range(rows.size)]


cdef Cells _distance_cells(Table rows, distance):
    return (<Table>Table.from_columns({"distance": distance_values(rows, distance)})).column("distance")
