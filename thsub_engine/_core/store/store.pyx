"""`Store`: holds each row once, in a slot, with its columns as pushed and those derived from them for queries.

A push calls `match` and `stage`, which may raise and change nothing; then `adopt`, and `write` for each chunk; and in
any case `unstage`. Slots are reused in the order in which they were freed, so that the rows of an ordered stream lie in
slot ranges.
"""

from sys import getsizeof
from itertools import islice

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport INT32_MAX, INT64_MAX, int64_t, uint8_t
from libcpp.algorithm cimport copy_n
from libcpp.numeric cimport iota
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport ColumnSet, StoredColumn
from thsub_engine._core.store.copied_rows cimport CopiedRows
from thsub_engine._core.store.derived cimport CodeColumn, Derived, NumberColumn, PairColumn, note_gaps
from thsub_engine._core.store.families cimport merged_families, without_departed_lists
from thsub_engine._core.table.column cimport Cells, fill_slots, same_value
from thsub_engine._core.table.paths cimport MAPPINGS, is_path, sources_of, with_paths
from thsub_engine._core.table.sparse cimport values_of
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport NEVER, slot_t
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport Piece, before, count_up, fill, is_range, next_piece
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    LEAST_GROWTH = 64       # slots
    SCAN_BLOCK = 128        # slots whose states are counted at once; the count must fit a byte
    FEW_FREED = 32          # slots that are too few to be worth sorting
    MOST_SPREAD = 4         # freed slots are sorted if they span at most this many times their number
    FEW_SCATTERED = 1 << 14  # free slots that stay in the cache in any order


@cython.final
cdef class Store:
    def __init__(self, bint keyed, bint windowed, declared):
        self.facts.keyed, self.facts.windowed = keyed, windowed
        self.columns, self.derived, self.staged_cells = ColumnSet(declared), [], []
        self.families, self.paths = dict.fromkeys(declared, 0), {}
        _grow(self, 1)

    def derive(self, Derived column not None, bint checked=True):
        """Fill a new derived column from the held rows, keep it filled until `forget`, and return it."""
        _follow(self, column)
        column.resize(self.facts.capacity)
        if isinstance(column, NumberColumn) and (<NumberColumn>column).shared:
            note_gaps(<NumberColumn>column, (<NumberColumn>column).view.values, self.facts.capacity)
        else:
            _fill(self, column, self.families if checked else None)
        self.derived.append(column)
        self.count_readers([column.name], 1)
        return column

    def forget(self, Derived column not None):
        self.derived.remove(column)
        self.count_readers([column.name], -1)

    def follow_paths(self, names):
        """Add to `families` what the held rows have at each name that is a path, unless that is up to date."""
        if self.columns.is_declared or any([mask & MAPPINGS for mask in self.families.values()]):
            for name in names:
                if name not in self.paths and is_path(name):
                    _note_path(self, name)
                    self.paths[name] = 0

    def count_readers(self, names, int change):
        """Count one more (1) or one less (-1) reader of the paths among these names, as a derived column is.

        While a path has a reader, what pushed rows have there goes into `families`.
        """
        for name in names:
            if is_path(name):
                self.paths[name] = self.paths.get(name, 0) + change

    def recheck_lists(self, name):
        """Take the kinds of list that no held row has any more out of a column's families. It reads every row."""
        cdef vector[slot_t] slots
        self.slots_in(WAITING, LIVE, slots)
        mask = without_departed_lists(self.families[name], _one_column(self, name, slots).cells.get(name))
        self.families = self.families | {name: mask}
        if name in self.columns.by_name:
            (<StoredColumn>self.columns.by_name[name]).cells.families = mask

    def __sizeof__(self):
        arrays = bytes_of(self.seqs, self.tie_breaks, self.stamps, self.states, self.free)
        return object.__sizeof__(self) + arrays + getsizeof(self.columns) + sum(map(getsizeof, self.derived))

    cdef dict match(self, Table batch, bint reusable):
        """Pair the batch's columns with the store's, and return what `families` will be: itself, if that is no change.

        A `reusable` batch is filled again and again, so its pairing is kept, which gains 15% on `push_one`.
        """
        _drop_unheld(self)
        if batch is not self.columns.batch:
            self.columns.match(batch)
        self.is_reusable, self.is_ready = reusable, reusable and self.columns.is_ready()
        cdef dict families = self.families if self.is_ready or _adds_nothing(self) else _families_after(self, batch)
        return _match_paths(self, batch, families) if self.paths else families

    cdef int stage(self, Table batch, dict families) except -1:
        """Have each derived column convert the matched batch, and raise whatever is wrong with it."""
        cdef Derived column
        if self.followed is not None:
            batch = self.followed
        for column in self.derived:
            cells = None if column.source is None else (<StoredColumn>column.source).given
            if type(cells) is not Cells and (cells := batch.column(column.name)) is not None:
                self.staged_cells.append(cells)
            column.stage(<Cells>cells, batch, families)
        return 0

    cdef int adopt(self, Table batch, dict families) except -1:
        """Take on the matched batch's columns and families, and allocate all that its cells need."""
        cdef StoredColumn column
        cdef bint is_new = families is not self.families or not self.columns.is_regular
        self.is_writing = True
        if self.is_ready and not is_new:
            return 0
        self.families = families
        try:
            self.columns.adopt(self.states.data(), _row_count(self))
        finally:
            _follow_all(self)
        if is_new:
            for column in self.columns.dense:
                column.cells.families = families[column.name]
        return 0

    cdef int reserve(self, Py_ssize_t count) except -1:
        """Grow until this many slots are free."""
        return _grow(self, count - free_count(self)) if free_count(self) < count else 0

    cdef int write(self, Py_ssize_t start, Py_ssize_t count, int64_t first_seq, vector[slot_t]& slots) except -1:
        """Copy rows of the adopted batch into free slots, which are RETIRED until the timeline takes them."""
        self.reserve(count)
        slots.resize(count)
        if count == 1:
            slots[0] = self.free[self.first_free]
        else:
            copy_n(self.free.begin() + self.first_free, count, slots.begin())
        if self.columns.varies:
            self.columns.write_marks(start, slots.data(), count)
        _take_free(self, count)  # nothing below can fail
        if count == 1:  # the compiler then drops the loops over rows
            return _write_piece(self, start, Piece(slots.data(), 1, False), first_seq)
        cdef Piece piece = before(slots.data())
        while next_piece(&piece, slots.data() + count):
            _write_piece(self, start, piece, first_seq)
            start, first_seq = start + piece.count, first_seq + piece.count
        return 0

    cdef int unstage(self, Py_ssize_t committed) except -1:
        """Let go of the batch, of which the first `committed` rows were written."""
        cdef Py_ssize_t i
        self.is_writing, self.followed = False, None
        if not self.is_reusable:
            self.columns.unmatch()
        if self.staged_cells:
            self.staged_cells.clear()
        for i in range(len(self.derived)):
            if (<Derived>_derived(self, i)).has_work_to_undo:
                (<Derived>_derived(self, i)).unstage(committed)
        return 0

    cdef int recycle(self, vector[slot_t]& slots) except -1:
        """Free these slots, and empty the list."""
        cdef size_t count = slots.size()
        cdef const slot_t* freed = slots.data()
        cdef Py_ssize_t i
        if self.columns.varies:
            self.columns.count_written(NULL, INT64_MAX)
            self.columns.count(freed, count, False)
        if count == 1:
            self.free.push_back(freed[0])
            self.states[freed[0]] = FREE
            self.scattered += 1
        else:
            _free_many(self, slots)
        if min(self.scattered, free_count(self)) > self.facts.capacity // 2 + sized(FEW_SCATTERED, 2):
            _sort_free(self)
        for i in range(len(self.derived)):
            if (<Derived>_derived(self, i)).has_work_to_undo:
                (<Derived>_derived(self, i)).release(freed, count)
        self.columns.release(freed, count)
        slots.clear()
        return _drop_unheld(self)

    cdef bint same_row(self, slot_t one, slot_t other) except -1:
        """Whether two rows are equal in every column. A field that a row lacks counts as missing."""
        cdef StoredColumn column
        # Trying the last column that differed first, prefetched, makes scattered upserts 2.4 times as fast.
        if self.last_differing is not None and not same_value(self.last_differing, one, self.last_differing, other):
            return False
        for column in self.columns.dense:
            if not same_value(column.cells, one, column.cells, other):
                self.last_differing = column.cells
                return False
        return not self.columns.varies or self.columns.same_rare_cells(one, other)

    cdef int slots_in(self, uint8_t first_phase, uint8_t last_phase, vector[slot_t]& slots) except -1 nogil:
        """List, rising, the slots whose phase is one of these two or between them."""
        cdef Py_ssize_t slot, size, start = 0, count = 0
        cdef const uint8_t* states = self.states.data()
        cdef uint8_t wanted, span = last_phase - first_phase
        slots.resize(self.facts.capacity - free_count(self) + 1)
        cdef slot_t* found = slots.data()
        while start < self.facts.capacity:
            size, wanted = min(self.facts.capacity - start, sized(SCAN_BLOCK, 2)), 0
            for slot in range(start, start + size):
                wanted += <uint8_t>((states[slot] & PHASE) - first_phase) <= span
            if wanted == size:  # gains 16% on subscribing to a million rows
                iota(found + count, found + count + size, <slot_t>start)
                count += size
            elif wanted:
                for slot in range(start, start + size):
                    found[count] = slot
                    count += <uint8_t>((states[slot] & PHASE) - first_phase) <= span
            start += size
        slots.resize(count)
        return 0

    cdef dict schema(self):
        """Return the columns that the held rows have, as `ColumnSet.held_schema` does."""
        if not self.columns.varies:
            return None
        self.columns.count_written(NULL, INT64_MAX)
        return self.columns.held_schema(_row_count(self) == 0)

    cdef Table table_of(self, vector[slot_t]& slots):
        """Copy these rows out, with `_seq`."""
        cdef CopiedRows rows = CopiedRows.__new__(CopiedRows)
        rows.write(0, self.columns, self.seqs.data(), slots.data(), slots.size())
        return new_table(rows.columns(self.schema(), True), 0, slots.size())


def check_names(names):
    """Raise what pushing columns of these names into an empty store would."""
    for count, name in enumerate(names):
        _check_name(name, count)


cdef int _check_name(name, Py_ssize_t others) except -1:
    if not isinstance(name, str):
        raise InputError(f"a column is named {short_repr(name)}; column names must be text")
    if name in limits.OUTPUT_NAMES:
        raise InputError(f"column {name!r} has a name that the output uses; rename it or drop it", None, name)
    if others >= limits.MAX_COLUMNS:
        raise limits.too_many_columns(name)
    return 0


cdef inline bint _adds_nothing(Store store) except -1:
    """Whether the matched batch has only the dense columns, and only families that they have had."""
    cdef StoredColumn column
    if not store.columns.is_regular:
        return False
    for column in store.columns.dense:
        if (<Cells>column.given).families & ~column.cells.families:
            return False
    return True


cdef dict _match_paths(Store store, Table batch, dict families):
    """Follow the paths into the batch, and add what they lead to to the families, in a copy if any is new."""
    if 0 in store.paths.values():
        store.paths = {name: readers for name, readers in store.paths.items() if readers}
    store.followed = with_paths(batch, store.paths)
    for name in () if store.followed is batch else store.paths:
        if (column := store.followed.cells.get(name)) is not None:
            mask = merged_families(families.get(name, 0), values_of(column))
            families = families if mask == families.get(name) else families | {name: mask}
    return families


cdef int _note_path(Store store, str name) except -1:
    """Make a path known if a held row has it, if its column is declared, or if the mappings there have all left."""
    cdef vector[slot_t] slots
    roots = [root for root in sources_of(name) if root != name and root in store.families]
    if not roots:
        return 0
    store.slots_in(WAITING, LIVE, slots)
    cdef Table held = _held_columns(store, sources_of(name), slots)
    cdef int has_had = 0, has_now = 0, mask = store.families.get(name, 0)
    for root in roots:
        has_had |= store.families[root]
        has_now |= values_of(held.cells[root]).families if root in held.cells else 0
    if (column := with_paths(held, [name]).cells.get(name)) is not None:
        store.families = store.families | {name: merged_families(mask, values_of(column))}
    elif store.columns.is_declared or has_had & ~has_now & MAPPINGS:
        store.families = store.families | {name: mask}
    return 0


cdef dict _families_after(Store store, Table batch):
    """Check the batch's new names, and add its families to the store's, in a copy if any is new."""
    cdef dict families = store.families, stored = store.columns.by_name
    cdef Py_ssize_t count = len(stored) if _row_count(store) else len(stored.keys() & batch.cells.keys())
    for name, column in batch.cells.items():
        if name not in stored:
            _check_name(name, count)
            count += 1
        mask = merged_families(families.get(name, 0), values_of(column))
        if mask != families.get(name):
            families = families.copy() if families is store.families else families
            families[name] = mask
    if len(families) > limits.MAX_KNOWN_COLUMNS and families is not store.families:
        _forget_oldest(families, {*stored, *batch.cells, *[column.name for column in store.derived]})
    return families


cdef int _forget_oldest(dict families, set in_use) except -1:
    excess = len(families) - limits.MAX_KNOWN_COLUMNS
    for name in [name for name in islice(families, len(in_use) + excess) if name not in in_use][:excess]:
        del families[name]
    return 0


cdef inline Py_ssize_t _row_count(Store store) noexcept:
    return store.facts.capacity - free_count(store)


cdef inline int _drop_unheld(Store store) except -1:
    if store.columns.has_unheld and not store.is_writing and _row_count(store):
        store.columns.drop_unheld()
    return _follow_all(store)


cdef inline int _follow_all(Store store) except -1:
    if store.columns.has_moved:
        store.last_differing = None
        for column in store.derived:
            _follow(store, <Derived>column)
        store.columns.has_moved = False
    return 0


cdef int _follow(Store store, Derived column) except -1:
    """Point a derived column at its dense column, whose floats it may be reading in place."""
    cdef StoredColumn old = <StoredColumn>column.source, current = store.columns.by_name.get(column.name)
    if current is not None and (current.is_rare or is_path(column.name)):  # a path has values that are not there
        current = None
    if old is not None and (current is None or current.cells is not old.cells):
        old.cells.accept(None)  # so that it takes a copy
        column.follow(old.cells)
    column.source = current
    return 0 if current is None else column.follow(current.cells)


cdef inline PyObject* _derived(Store store, Py_ssize_t i) noexcept:
    """A derived column, with no reference counted."""
    return PySequence_Fast_ITEMS(store.derived)[i]


cdef inline int _write_piece(Store store, Py_ssize_t start, Piece piece, int64_t first_seq) except -1:
    cdef PyObject** dense = PySequence_Fast_ITEMS(store.columns.dense)
    cdef Py_ssize_t i
    count_up(store.seqs.data(), piece, first_seq)
    fill[uint8_t](store.states.data(), piece, RETIRED)
    for i in range(len(store.columns.dense)):
        fill_slots((<StoredColumn>dense[i]).cells, (<StoredColumn>dense[i]).incoming, start, piece)
    for i in range(len(store.derived)):
        (<Derived>_derived(store, i)).commit(start, piece)
    return 0


cdef inline void _take_free(Store store, Py_ssize_t count) noexcept:
    store.first_free += count
    if store.first_free >= free_count(store):
        store.free.drop_front(store.first_free)
        store.first_free = 0


cdef int _free_many(Store store, vector[slot_t]& slots) except -1:
    cdef Piece piece = before(slots.data())
    _sort_if_close(store, slots)
    store.free.append(slots.data(), slots.data() + slots.size())
    while next_piece(&piece, slots.data() + slots.size()):
        fill[uint8_t](store.states.data(), piece, FREE)
        store.scattered += 0 if piece.is_range else piece.count
    return 0


cdef void _sort_if_close(Store store, vector[slot_t]& slots) noexcept:
    """Sort freed slots that lie close together, so that rows a little out of order do not break up the slot ranges.

    It gains 10% on a window of 300,000 such rows.
    """
    cdef slot_t* freed = slots.data()
    cdef Py_ssize_t i, slot, count = slots.size()
    if count < sized(FEW_FREED, 2) or is_range(freed, count):
        return
    cdef slot_t least = freed[0], greatest = freed[0]
    for i in range(count):
        least, greatest = min(least, freed[i]), max(greatest, freed[i])
    if greatest - least > MOST_SPREAD * count:
        return
    cdef uint8_t* states = store.states.data()
    for i in range(count):
        states[freed[i]] = RETIRED | BEING_FREED
    i = 0
    for slot in range(least, greatest + 1):
        freed[i] = slot
        i += states[slot] == RETIRED | BEING_FREED


cdef void _sort_free(Store store) noexcept:
    """Sort the free list. After many deletions, a long one in no order makes pushes 3 times as slow."""
    cdef const uint8_t* states = store.states.data()
    cdef slot_t* at = store.free.data() + store.first_free
    cdef slot_t* end = store.free.end()
    cdef slot_t slot = 0
    while at != end:
        at[0] = slot
        at += states[slot] == FREE
        slot += 1
    store.scattered = 0


cdef int _grow(Store store, Py_ssize_t needed) except -1:
    cdef Py_ssize_t old = store.facts.capacity, capacity = old + max(needed, sized(LEAST_GROWTH, 1))
    if capacity > INT32_MAX:
        raise MemoryError("the store has no slot numbers left")
    store.free.reserve(store.free.size() + capacity - old)
    store.seqs.resize(capacity)
    if store.facts.keyed:
        store.tie_breaks.resize(capacity)
    store.facts.tie_break = store.tie_breaks.data() if store.facts.keyed else store.seqs.data()
    store.stamps.resize(capacity, NEVER)
    store.facts.expiry = store.stamps.data()
    store.states.resize(capacity)
    try:
        store.columns.resize(capacity)
    finally:
        _follow_all(store)
    for column in store.derived:
        (<Derived>column).resize(capacity)
    store.free.resize(store.free.size() + capacity - old)
    iota(store.free.end() - (capacity - old), store.free.end(), <slot_t>old)
    store.facts.capacity = capacity
    return 0


cdef int _fill(Store store, Derived column, dict families) except -1:
    """Stage and commit the held rows, as if they were a batch."""
    cdef vector[slot_t] slots
    cdef Py_ssize_t committed = 0
    cdef Table held
    cdef Piece piece
    store.slots_in(WAITING, RETIRED, slots)
    try:
        if isinstance(column, PairColumn):
            _stage_pair(column, slots)
        else:
            held = _one_column(store, column.name, slots)  # staging may borrow from it
            column.stage(held.cells.get(column.name), held, families)
        piece = before(slots.data())
        while next_piece(&piece, slots.data() + slots.size()):
            column.commit(piece.slots - slots.data(), piece)
        committed = slots.size()
    except InputError as error:
        if error.row is None:
            raise
        seq = store.seqs[slots[error.row]]
        message = str(error).replace(f"row {error.row}", f"the held row with _seq {seq}", 1)
        raise InputError(message, seq, error.column) from None
    finally:
        column.unstage(committed)
    return 0


cdef Table _one_column(Store store, name, vector[slot_t]& slots):
    """Copy out one column or path, if the store has it, with a cell for each of these slots."""
    return with_paths(_held_columns(store, sources_of(name) if is_path(name) else [name], slots), [name]).filled()


cdef Table _held_columns(Store store, list names, vector[slot_t]& slots):
    cdef dict cells = {}
    for name in names:
        if name in store.columns.by_name and not slots.empty():
            cells[name] = store.columns.column_at(name, slots.data(), slots.size())
    return new_table(cells, 0, slots.size())


cdef int _stage_pair(PairColumn column, vector[slot_t]& slots) except -1:
    """Stage a pair from the codes that its two sides hold, as if those had just been staged."""
    cdef CodeColumn side
    try:
        for side in column.left, column.right:
            side.staged.clear()
            for slot in slots:
                side.staged.push_back(side.codes[slot])
        column.stage(None, new_table({}, 0, slots.size()), None)
    finally:
        for side in column.left, column.right:
            side.unstage(slots.size())
    return 0
