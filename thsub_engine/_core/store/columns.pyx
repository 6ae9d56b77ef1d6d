"""The store's columns as they were pushed, and which of them the held rows have.

A column is stored in one of three ways:

    plain       every row has the field: a cell for each slot
    optional    some rows lack it: a cell and a flag for each slot
    rare        few rows have it: its cells lie with those rows, and it costs the others nothing

The first two are dense. Optional and rare columns count the rows that have them, and leave when none does. Counting
lags behind writing, so that the output can replay a call's steps and give each delta the columns of its own moment.
"""

from itertools import islice
from sys import getsizeof

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT64_MAX, int64_t, uint8_t

from thsub_engine._core.table.column cimport Cells, empty_like, new_cells, same_value
from thsub_engine._core.table.scalars cimport OTHER, UNHASHABLE
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse, rows_at, values_of
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.memory cimport clear_and_cap, set_collected
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    # A rare cell takes about 32 times the memory of a dense one. So a column is dense from one row in 32 slots, and
    # turns rare again only below half of that, so that it does not move to and fro.
    SLOTS_FOR_DENSE = 32
    KEPT_SCRATCH = 1 << 14
    RARE_SAMPLE = 32  # rows, from which the memory of all rare cells is estimated


@cython.final
cdef class StoredColumn:
    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.has) + getsizeof(self.cells)


@cython.final
cdef class ColumnSet:
    def __init__(self, declared):
        self.by_name, self.rare_cells, self.rare_given = {}, {}, []
        self.is_declared = bool(declared)
        _install(self, [_new_column(name, new_cells(), False) for name in declared], [])

    def __sizeof__(self):
        sample = list(islice(self.rare_cells.values(), RARE_SAMPLE))
        rare = sum([getsizeof(cells) + sum(map(getsizeof, cells.values())) for cells in sample])
        rare = getsizeof(self.rare_cells) + rare * len(self.rare_cells) // max(len(sample), 1)
        return bytes_of(self.marks, self.uncounted) + sum(map(getsizeof, self.by_name.values())) + rare

    cdef int match(self, Table batch) except -1:
        """Give each dense column the batch's cells."""
        cdef StoredColumn column
        cdef Py_ssize_t whole = 0
        if self.batch is not None:
            self.unmatch()
        for column in self.dense:
            column.given = batch.cells.get(column.name)
            whole += type(column.given) is Cells
        self.batch, self.is_regular = batch, whole == len(self.dense) == len(batch.cells)
        return 0

    cdef bint is_ready(self) noexcept:
        """Whether the matched batch has been adopted before, and its cells are still of the types that are stored."""
        cdef Py_ssize_t i
        for i in range(len(self.dense)):
            if not _is_ready(<StoredColumn>PySequence_Fast_ITEMS(self.dense)[i]):
                return False
        return self.is_regular and not self.varies

    cdef int adopt(self, const uint8_t* occupied, Py_ssize_t rows) except -1:
        """Allocate all that the matched batch needs. The store has `rows` rows, in the slots that are `occupied`."""
        cdef StoredColumn column
        cdef Cells source
        cdef int families
        if not self.is_declared and (not self.is_regular or (self.varies and rows == 0)):
            _rearrange(self, occupied, rows)
        for column in self.dense:
            source = column.incoming = (
                <Cells>column.given if type(column.given) is not SparseCells else self.batch.column(column.name)
            )
            if source is not None and (source.example is not None or source.frame_type is not None):
                self.has_changed |= column.cells.widen_type(source)
            if not _is_like(column.cells, source):
                self.has_changed |= source is not None and column.cells.widen_type(source)
                self.has_moved = True
                column.cells.accept(source)
            if column.cells.objects is not None:
                families = column.cells.families | (0 if source is None else source.families)
                set_collected(column.cells.objects, families & (1 << OTHER | 1 << UNHASHABLE))
        return 0

    cdef int unmatch(self) except -1:
        """Let go of the batch."""
        cdef StoredColumn column
        for column in self.dense:
            column.given = column.incoming = None
        while self.rare_given:
            (<StoredColumn>self.rare_given.pop()).given = None
        self.batch = None
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        cdef StoredColumn column
        self.has_moved = True
        for column in self.dense:
            column.cells.resize(capacity)
        for column in self.optional:
            column.has.resize(capacity)
        if self.varies:
            self.marks.resize(capacity)
        self.capacity = capacity
        return 0

    cdef int write_marks(self, Py_ssize_t start, const slot_t* slots, Py_ssize_t count) except -1:
        """Note the fields of the batch's rows from `start` on, and copy their rare cells. The slots are still free."""
        cdef StoredColumn column
        cdef SparseCells sparse
        cdef Py_ssize_t i
        for i in range(count):
            self.marks[slots[i]] = 0
        for column in self.optional:
            for i in range(count):
                column.has[slots[i]] = type(column.given) is Cells
            if type(column.given) is SparseCells:
                sparse = column.given
                for i in range(sparse.rank(start), sparse.rank(start + count)):
                    column.has[slots[sparse.rows[i] - start]] = True
        for column in self.rare_given:
            if type(column.given) is Cells:
                for i in range(count):
                    _put_rare(self, slots[i], column, column.given, start + i)
            else:
                sparse = column.given
                for i in range(sparse.rank(start), sparse.rank(start + count)):
                    _put_rare(self, slots[sparse.rows[i] - start], column, sparse.values, i)
        self.uncounted.insert(self.uncounted.end(), slots, slots + count)
        return 0

    cdef int count_written(self, const int64_t* seqs, int64_t pushed) except -1:
        """Count the written rows whose `_seq` is below `pushed`; with INT64_MAX, all of them."""
        cdef size_t stop = self.first_uncounted if pushed < INT64_MAX else self.uncounted.size()
        while stop < self.uncounted.size() and seqs[self.uncounted[stop]] < pushed:
            stop += 1
        self.count(self.uncounted.data() + self.first_uncounted, stop - self.first_uncounted, True)
        self.first_uncounted = stop
        if stop == self.uncounted.size():
            clear_and_cap(self.uncounted, KEPT_SCRATCH)
            self.first_uncounted = 0
        return 0

    cdef int count(self, const slot_t* slots, Py_ssize_t count, bint held) except -1:
        """Count these rows as held, or as gone. A row that is so already is passed over."""
        cdef Py_ssize_t i
        cdef StoredColumn column
        for i in range(count):
            if (self.marks[slots[i]] & COUNTED != 0) == held:
                continue
            if self.marks[slots[i]] & HAS_RARE:
                for column in <dict>self.rare_cells[slots[i]]:
                    _count_holder(self, column, held)
            for column in self.optional:
                if column.has[slots[i]]:
                    _count_holder(self, column, held)
            self.marks[slots[i]] ^= COUNTED
        return 0

    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Let go of the objects and rare cells of rows that have left."""
        cdef Py_ssize_t i
        for i in range(len(self.dense)):
            if (<StoredColumn>PySequence_Fast_ITEMS(self.dense)[i]).cells.objects is not None:
                (<StoredColumn>PySequence_Fast_ITEMS(self.dense)[i]).cells.drop_objects(slots, count)
        for i in range(count if self.rare_cells else 0):
            if self.marks[slots[i]] & HAS_RARE:
                del self.rare_cells[slots[i]]
                self.marks[slots[i]] = 0
        return 0

    cdef int drop_unheld(self) except -1:
        """Drop the columns that no row has. The store must hold some row, and be between pushes."""
        self.count_written(NULL, INT64_MAX)
        if unheld := [column for column in self.by_name.values() if not _is_held(column)]:
            _install(self, [], unheld)
        self.has_unheld = False
        return 0

    cdef dict held_schema(self, bint is_empty):
        """Map the name of each column that a counted row has to a column of its type with no cells.

        An empty store keeps the columns of its last rows. None stands for just the dense columns.
        """
        cdef StoredColumn column
        if not self.varies:
            return None
        if self.schema is not None and not is_empty:
            return self.schema
        cdef dict schema = {}
        for column in self.by_name.values():
            if is_empty or _is_held(column):
                schema[column.name] = new_sparse(column.cells) if column.is_rare else None
        self.schema = None if is_empty else schema
        return schema

    cdef bint same_rare_cells(self, slot_t one, slot_t other) except -1:
        cdef dict first = _rare_cells(self, one), second = _rare_cells(self, other)
        if not (first or second):
            return True
        for column in first.keys() | second.keys():
            if not same_value(first.get(column, ONE_NONE), 0, second.get(column, ONE_NONE), 0):
                return False
        return True

    cdef object column_at(self, name, const slot_t* slots, Py_ssize_t count):
        """Copy a column's cells in these slots: a `SparseCells` if some rows may lack it, and None if all do."""
        cdef StoredColumn column = self.by_name.get(name)
        cdef Py_ssize_t i
        if column is None or not (column.is_rare or column.has.size()):
            return None if column is None else rows_at(column.cells, slots, count)
        cdef SparseCells sparse = new_sparse(empty_like(column.cells))
        for i in range(count):
            if not column.is_rare:
                if column.has[slots[i]]:
                    sparse.extend(i, column.cells, slots[i])
            elif self.marks[slots[i]] & HAS_RARE and column in _rare_cells(self, slots[i]):
                sparse.extend(i, _rare_cells(self, slots[i])[column], 0)
        return sparse.values if sparse.values.size == count else sparse


cdef Cells ONE_NONE = new_cells()
ONE_NONE.pad(1)
cdef dict NO_RARE_CELLS = {}


cdef StoredColumn _new_column(name, Cells cells, bint is_rare):
    cdef StoredColumn column = StoredColumn.__new__(StoredColumn)
    column.name, column.cells, column.is_rare = name, cells, is_rare
    return column


cdef inline bint _is_held(StoredColumn column) except -1:
    return column.holders or not (column.is_rare or column.has.size())


cdef inline bint _is_ready(StoredColumn column) noexcept nogil:
    return (
        _is_like(column.cells, column.incoming) and not column.incoming.families & ~column.cells.families
        and column.incoming.example is None and column.incoming.frame_type is None
    )


cdef inline bint _is_like(Cells stored, Cells source) noexcept nogil:
    """Whether `stored.accept(source)` would have nothing to do."""
    if source is None or source.tag != stored.tag or not source.tags.empty():
        return False
    return (source.words == NULL or stored.words != NULL) and (source.objects is None or stored.objects is not None)


cdef inline dict _rare_cells(ColumnSet columns, slot_t slot):
    return columns.rare_cells[slot] if columns.marks[slot] & HAS_RARE else NO_RARE_CELLS


cdef int _put_rare(ColumnSet columns, slot_t slot, StoredColumn column, Cells source, slot_t row) except -1:
    if not columns.marks[slot] & HAS_RARE:
        columns.rare_cells[slot] = {}
        columns.marks[slot] |= HAS_RARE
    _rare_cells(columns, slot)[column] = rows_at(source, &row, 1)
    return 0


cdef inline void _count_holder(ColumnSet columns, StoredColumn column, bint held) noexcept:
    column.holders += 1 if held else -1
    if column.holders == held:  # its first holder has come, or its last has gone
        columns.schema, columns.has_changed = None, True
        columns.has_unheld |= not held


cdef int _install(ColumnSet columns, list added, list dropped) except -1:
    """Add, replace and drop columns, all or none."""
    cdef StoredColumn column
    cdef dict by_name = columns.by_name.copy()
    for column in dropped:
        del by_name[column.name]
    for column in added:
        by_name[column.name] = column
    dense = [column for column in by_name.values() if not column.is_rare]
    optional = [column for column in dense if column.has.size()]
    columns.by_name, columns.dense, columns.optional = by_name, dense, optional
    columns.varies = len(optional) or len(dense) < len(by_name)
    if not columns.varies:
        columns.rare_cells.clear()
    columns.unmatch()
    columns.schema = None
    columns.has_changed = columns.has_moved = columns.has_unheld = True
    return 0


cdef int _rearrange(ColumnSet columns, const uint8_t* occupied, Py_ssize_t rows) except -1:
    """Add the matched batch's new columns, and change how others are stored if their share of the rows calls for it."""
    cdef Table batch = columns.batch
    cdef Py_ssize_t slot, slots = max(columns.capacity, batch.size), ratio = sized(SLOTS_FOR_DENSE, 3)
    cdef list added = [], dropped = [], promoted = []
    cdef StoredColumn column
    columns.count_written(NULL, INT64_MAX)
    if not columns.varies:
        columns.marks.resize(columns.capacity)
        for slot in range(columns.capacity):
            columns.marks[slot] = COUNTED if occupied[slot] else 0
    if rows == 0:
        dropped = [column for column in columns.by_name.values() if column.name not in batch.cells]
    for column in columns.dense:
        if column.has.empty() and type(column.given) is Cells or (rows == 0 and column.given is None):
            continue
        if column.has.empty():
            added.append(column := _as_optional(columns, column, rows))
        if 2 * ratio * (column.holders + _count_values(column.given)) < slots:
            added.append(_as_rare(columns, column))
    for name, given in batch.cells.items():
        column = columns.by_name.get(name)
        if column is None and rows == 0 and type(given) is Cells:
            added.append(column := _new_column(name, new_cells(), False))
            column.cells.resize(columns.capacity)
        elif column is None:
            added.append(column := _new_column(name, new_cells(), True))
        if column.is_rare and ratio * (column.holders + _count_values(given)) >= slots:
            added.append(_as_dense(columns, column))
            if column.holders:
                promoted.append(column)
    if added or dropped:
        _install(columns, added, dropped)
        columns.match(batch)
    for column in promoted:
        for cells in columns.rare_cells.values():
            (<dict>cells).pop(column, None)
    columns.rare_given.clear()
    for name, given in batch.cells.items():
        column = columns.by_name[name]
        if column.is_rare:
            column.given = given
            columns.rare_given.append(column)
            columns.has_changed |= column.cells.widen_type(values_of(given))
    return 0


cdef inline Py_ssize_t _count_values(given) except -1:
    return 0 if given is None else values_of(given).size


cdef StoredColumn _as_optional(ColumnSet columns, StoredColumn plain, Py_ssize_t rows):
    cdef StoredColumn column = _new_column(plain.name, plain.cells, False)
    column.has.resize(columns.capacity, True)
    column.holders, column.given = rows, plain.given
    return column


cdef StoredColumn _as_rare(ColumnSet columns, StoredColumn optional):
    cdef StoredColumn column = _new_column(optional.name, empty_like(optional.cells), True)
    cdef slot_t slot
    for slot in range(columns.capacity):
        if optional.has[slot] and columns.marks[slot] & COUNTED:
            _put_rare(columns, slot, column, optional.cells, slot)
    column.holders = optional.holders
    return column


cdef StoredColumn _as_dense(ColumnSet columns, StoredColumn rare):
    cdef StoredColumn column = _new_column(rare.name, empty_like(rare.cells), False)
    column.cells.pad(columns.capacity)
    column.has.resize(columns.capacity)
    column.holders = rare.holders
    if not rare.holders:
        return column
    for slot, cells in columns.rare_cells.items():
        if rare in <dict>cells:
            column.cells.copy_cell(slot, cells[rare], 0)
            column.has[slot] = True
    return column
