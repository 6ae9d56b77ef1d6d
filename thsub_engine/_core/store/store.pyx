"""Holds each row once, in a slot: its columns as pushed, and those derived from them."""

from thsub_engine._core import limits
from thsub_engine._core.errors import InputError, short_repr

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport INT32_MAX, int64_t, uint8_t
from libcpp.algorithm cimport copy_n
from libcpp.numeric cimport iota
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, fill_slots, new_cells, same_value
from thsub_engine._core.store.derived cimport CodeColumn, Derived, NumberColumn, PairColumn, note_gaps
from thsub_engine._core.store.families cimport merged_families, without_departed_lists
from thsub_engine._core.operators.base cimport Inputs
from thsub_engine._core.util.slot_ranges cimport Piece, before, count_up, fill, is_range, next_piece
from thsub_engine._core.table.scalars cimport INT_TAG, NONE_TAG
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport NEVER, slot_t

OUTPUT_NAMES = frozenset({"_seq", "_score", "_rank", "_query", "_end", "_op"})


@cython.final
cdef class Store:
    def __init__(self, bint keyed, bint windowed, declared):
        self.facts.keyed, self.facts.windowed = keyed, windowed
        self.columns, self.names, self.stored, self.derived = {}, [], [], []
        self.families = dict.fromkeys(declared, 0)
        for name in declared:
            _add_column(self, name, -1)
        _grow(self, 1)

    def derive(self, Derived column not None, bint checked=True):
        """Fill a new derived column from the held rows, and keep it filled. It is returned."""
        column.source = self.names.index(column.name) if column.name in self.columns else -1
        if column.source >= 0:
            column.follow(self.stored[column.source])
        column.resize(self.facts.capacity)
        if isinstance(column, NumberColumn) and (<NumberColumn>column).shared:
            note_gaps(<NumberColumn>column, (<NumberColumn>column).view.values, self.facts.capacity)
        else:
            _fill(self, column, self.families if checked else None)
        self.derived.append(column)
        return column

    def forget(self, Derived column not None):
        self.derived.remove(column)

    def recheck_lists(self, name):
        """Take the kinds of list that no held row has any more out of a column's families. It reads every row."""
        cdef vector[slot_t] slots
        self.slots_in(WAITING, LIVE, slots)
        mask = without_departed_lists(self.families[name], _one_column(self, name, slots).cells.get(name))
        self.families = self.families | {name: mask}
        (<Cells>self.columns[name]).families = mask

    def inputs(self, ranked, bounded, CodeColumn grouping, CodeColumn keys):
        """What an operator reads."""
        cdef Inputs inputs = Inputs()
        cdef NumberColumn column
        inputs.facts, inputs.owners = &self.facts, (self, tuple(ranked), tuple(bounded), grouping, keys)
        for column in ranked:
            inputs.ranked.push_back(&column.view)
        for column in bounded:
            inputs.bounded.push_back(&column.view)
        inputs.grouping = &grouping.view if grouping is not None else NULL
        inputs.keys = &keys.view if keys is not None else NULL
        return inputs

    cdef dict match(self, Table batch, bint lasting):
        """What `families` will be once the batch is in: the same object if that is no change.

        A `lasting` batch is filled again and again, so where its columns go is remembered.
        """
        if batch is self.lined_up or _line_up(self, batch):
            self.lined_up = batch if lasting else None
            if not _has_new_families(self):
                return self.families
        cdef dict families = self.families.copy()
        for name, cells in batch.cells.items():
            if name not in families:
                _check_name(name, len(families))
            families[name] = merged_families(families.get(name, 0), cells)
        return families

    cdef int stage(self, Table batch, dict families) except -1:
        cdef Derived column
        for column in self.derived:
            cells = <object>self.sources[column.source] if column.source >= 0 else batch.cells.get(column.name)
            column.stage(<Cells>cells, batch, families)
        return 0

    cdef int adopt(self, Table batch, dict families, int64_t first_seq) except -1:
        """Add the matched batch's new columns, and make all ready for its cells."""
        cdef Py_ssize_t i
        if families is not self.families:
            for name, cells in batch.cells.items():
                if name not in self.columns:
                    _add_column(self, name, first_seq + (<Cells>cells).since)
            for name, mask in families.items():
                (<Cells>self.columns[name]).families = mask
            self.families = families
            _line_up(self, batch)
        for i in range(len(self.stored)):
            if not _is_like(<Cells>self.stored[i], <Cells>self.sources[i]):
                self.is_unfollowed = True
                (<Cells>self.stored[i]).accept(<Cells>self.sources[i])
        if self.is_unfollowed:
            _follow(self)
        return 0

    cdef int reserve(self, Py_ssize_t count) except -1:
        """Have this many slots free."""
        return _grow(self, count - free_count(self)) if free_count(self) < count else 0

    cdef int write(self, Py_ssize_t start, Py_ssize_t count, int64_t first_seq, vector[slot_t]& slots) except -1:
        """Copy rows of the adopted batch into free slots, which are RETIRED until the timeline takes them."""
        self.reserve(count)
        _take_free(self, count, slots)
        cdef Piece piece = before(slots.data())
        cdef Py_ssize_t i
        while next_piece(&piece, slots.data() + count):
            count_up(self.seqs.data(), piece, first_seq)
            fill[uint8_t](self.states.data(), piece, RETIRED)
            for i in range(len(self.stored)):
                fill_slots(<Cells>self.stored[i], <Cells>self.sources[i], start, piece)
            for column in self.derived:
                (<Derived>column).commit(start, piece)
            start, first_seq = start + piece.count, first_seq + piece.count
        return 0

    cdef int unstage(self, Py_ssize_t committed) except -1:
        for column in self.derived:
            if (<Derived>column).has_work_to_undo:
                (<Derived>column).unstage(committed)
        return 0

    cdef int recycle(self, vector[slot_t]& slots) except -1:
        """Free these slots, and empty the list."""
        cdef size_t count = slots.size()
        cdef const slot_t* freed = slots.data()
        cdef Piece piece = before(freed)
        if count == 1:
            self.free.push_back(freed[0])
        else:
            _sort_if_close(self, slots)
            self.free.insert(self.free.end(), slots.begin(), slots.end())
        while next_piece(&piece, freed + count):
            fill[uint8_t](self.states.data(), piece, FREE)
            self.scattered += 0 if piece.is_range else piece.count
        if min(self.scattered, free_count(self)) > self.facts.capacity // 2 + sized(1 << 14, 2):
            _order_free(self)
        for column in self.derived:
            if (<Derived>column).has_work_to_undo:
                (<Derived>column).release(freed, count)
        for stored in self.stored:
            if (<Cells>stored).objects is not None:
                (<Cells>stored).drop_objects(freed, count)
        slots.clear()
        return 0

    cdef bint same_row(self, slot_t one, slot_t other) except -1:
        if self.telling != NULL and not same_value(<Cells>self.telling, one, <Cells>self.telling, other):
            return False
        for stored in self.stored:
            if not same_value(<Cells>stored, one, <Cells>stored, other):
                self.telling = <PyObject*>stored
                return False
        return True

    cdef int slots_in(self, uint8_t first_phase, uint8_t last_phase, vector[slot_t]& slots) except -1 nogil:
        cdef Py_ssize_t slot, size, start = 0, count = 0
        cdef const uint8_t* states = self.states.data()
        cdef uint8_t wanted, span = last_phase - first_phase
        slots.resize(self.facts.capacity - free_count(self) + 1)
        cdef slot_t* found = slots.data()
        while start < self.facts.capacity:
            size, wanted = min(self.facts.capacity - start, sized(128, 2)), 0
            for slot in range(start, start + size):
                wanted += <uint8_t>((states[slot] & PHASE) - first_phase) <= span
            if wanted == size:
                iota(found + count, found + count + size, <slot_t>start)
                count += size
            elif wanted:
                for slot in range(start, start + size):
                    found[count] = slot
                    count += <uint8_t>((states[slot] & PHASE) - first_phase) <= span
            start += size
        slots.resize(count)
        return 0

    cdef int copy_out(self, dict cells, Py_ssize_t size, const slot_t* slots, Py_ssize_t count) except -1:
        """Put these rows, with `_seq`, after the first `size` rows of `cells`."""
        cdef Py_ssize_t i
        cdef Cells column
        for i in range(len(self.stored)):
            stored = self.stored[i]
            column = _cut_to(cells, self.names[i], size)
            column.since = (<Cells>stored).since
            column.gather(<Cells>stored, slots, count)
        return _copy_seqs(self, cells, size, slots, count)

    cdef Table table_of(self, vector[slot_t]& slots):
        cdef dict cells = {}
        self.copy_out(cells, 0, slots.data(), slots.size())
        return new_table(cells, 0, slots.size())


cdef Cells _cut_to(dict cells, name, Py_ssize_t size):
    cdef Cells column = <Cells>cells.get(name)
    if column is None:
        cells[name] = column = new_cells()
    if column.size > size:
        column.resize(size)
    column.pad(size)
    return column


cdef int _copy_seqs(Store store, dict cells, Py_ssize_t size, const slot_t* slots, Py_ssize_t count) except -1:
    cdef Cells seqs = new_cells()
    seqs.words, seqs.tag, seqs.size = store.seqs.data(), INT_TAG, store.facts.capacity
    cdef Cells column = _cut_to(cells, "_seq", size)
    if size:
        cells["_seq"] = cells.pop("_seq")  # after any new column
    return column.gather(seqs, slots, count)


cdef int _add_column(Store store, name, int64_t since) except -1:
    cdef Cells column = new_cells()
    column.since = since
    column.resize(store.facts.capacity)
    if free_count(store) < store.facts.capacity:
        column.tag = NONE_TAG
    store.sources.resize(len(store.stored) + 1)
    for derived in store.derived:
        if (<Derived>derived).name == name:
            (<Derived>derived).source = len(store.stored)
    store.lined_up = None
    store.families.setdefault(name, 0)
    store.columns[name] = column
    store.names.append(name)
    store.stored.append(column)
    return 0


cdef bint _line_up(Store store, Table batch) except -1:
    """Fill `sources`, and say whether the batch has only known columns."""
    cdef Py_ssize_t at, matched = 0, count = len(store.stored)
    store.lined_up = None
    for at in range(count):
        cells = batch.cells.get(store.names[at])
        store.sources[at] = <PyObject*>cells
        matched += cells is not None
    return matched == len(batch.cells)


cdef inline bint _has_new_families(Store store) noexcept:
    cdef Py_ssize_t at
    for at in range(len(store.stored)):
        if store.sources[at] != <PyObject*>None:
            if (<Cells>store.sources[at]).families & ~(<Cells>store.stored[at]).families:
                return True
    return False


cdef inline bint _is_like(Cells stored, Cells source) noexcept:
    """Whether `accept` would have nothing to do."""
    if source is None or source.tag != stored.tag or not source.tags.empty():
        return False
    return (source.words == NULL or stored.words != NULL) and (source.objects is None or stored.objects is not None)


def check_names(names):
    """Raise what pushing columns of these names would."""
    for count, name in enumerate(names):
        _check_name(name, count)


cdef int _follow(Store store) except -1:
    cdef Derived column
    for column in store.derived:
        if column.source >= 0:
            column.follow(<Cells>store.stored[column.source])
    store.is_unfollowed = False
    return 0


cdef int _check_name(name, Py_ssize_t known) except -1:
    if not isinstance(name, str):
        raise InputError(f"a column is named {short_repr(name)}; column names must be text")
    if name in OUTPUT_NAMES:
        raise InputError(f"column {name!r} has a name that the output uses; rename it or drop it", None, name)
    if known >= limits.MAX_COLUMNS:
        raise limits.too_many_columns(name)
    return 0


cdef inline int _take_free(Store store, Py_ssize_t count, vector[slot_t]& slots) except -1:
    slots.resize(count)
    copy_n(store.free.begin() + store.first_free, count, slots.begin())
    store.first_free += count
    if store.first_free >= free_count(store):
        store.free.erase(store.free.begin(), store.free.begin() + store.first_free)
        store.first_free = 0
    return 0


cdef void _sort_if_close(Store store, vector[slot_t]& slots) noexcept:
    """Rows that came a little out of order leave so. Were their slots used again in that order, runs would crumble."""
    cdef slot_t* freed = slots.data()
    cdef Py_ssize_t i, slot, count = slots.size()
    if count < sized(32, 2) or is_range(freed, count):
        return
    cdef slot_t least = freed[0], greatest = freed[0]
    for i in range(count):
        least, greatest = min(least, freed[i]), max(greatest, freed[i])
    if greatest - least > 4 * count:
        return
    cdef uint8_t* states = store.states.data()
    for i in range(count):
        states[freed[i]] = RETIRED | BEING_FREED
    i = 0
    for slot in range(least, greatest + 1):
        freed[i] = slot
        i += states[slot] == RETIRED | BEING_FREED


cdef void _order_free(Store store) noexcept:
    """After a burst, a long free list in no order would miss the cache for every cell of every row."""
    cdef Py_ssize_t slot, at = store.first_free
    for slot in range(store.facts.capacity):
        if store.states[slot] == FREE:
            store.free[at] = slot
            at += 1
    store.scattered = 0


cdef int _grow(Store store, Py_ssize_t needed) except -1:
    cdef Py_ssize_t old = store.facts.capacity, capacity = old + max(needed, sized(64, 1))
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
    store.is_unfollowed = True
    try:
        for stored in store.stored:
            (<Cells>stored).resize(capacity)
    finally:
        _follow(store)
    for column in store.derived:
        (<Derived>column).resize(capacity)
    store.free.resize(store.free.size() + capacity - old)
    iota(store.free.end() - (capacity - old), store.free.end(), <slot_t>old)
    store.facts.capacity = capacity
    return 0


cdef int _fill(Store store, Derived column, dict families) except -1:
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
    finally:
        column.unstage(committed)
    return 0


cdef Table _one_column(Store store, name, vector[slot_t]& slots):
    cdef dict cells = {}
    if name in store.columns and not slots.empty():
        _cut_to(cells, name, 0).gather(store.columns[name], slots.data(), slots.size())
    _copy_seqs(store, cells, 0, slots.data(), slots.size())
    return new_table(cells, 0, slots.size())


cdef int _stage_pair(PairColumn column, vector[slot_t]& slots) except -1:
    """Its two sides lend their codes as if they had just been staged."""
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
