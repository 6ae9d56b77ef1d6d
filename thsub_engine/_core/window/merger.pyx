"""`RowMerger`: turns the rows of an update into whole rows, which are then pushed like any others.

Each field that a row lacks comes from its key's previous row in the batch, or else from the key's live row. Merging
changes nothing in the engine. It stages the keys, so that the push need not look them up again.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from thsub_engine._core.errors import InputError, did_you_mean, is_misspelling, short_repr

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.store.columns cimport HAS_RARE, StoredColumn
from thsub_engine._core.store.derived cimport Derived, refuse
from thsub_engine._core.table.column cimport Cells, empty_like, new_cells, read_cell, tag_at, value_at
from thsub_engine._core.table.one_row cimport OneRow
from thsub_engine._core.table.scalars cimport (
    DURATION, FLOAT_TAG, INSTANT, INT_TAG, INTEGER, MISSING, NONE_TAG, NOT_A_TIME, OBJECT_TAG, REAL, TEXT, ZONED,
    Reading, as_real, as_word, kinds, read_object, wide,
)
from thsub_engine._core.table.sparse cimport SparseCells, new_sparse, rows_at, stacked_column, values_of
from thsub_engine._core.table.table cimport Table, new_table
from thsub_engine._core.types cimport NO_SLOT, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.window.clock cimport NO_WINDOW
from thsub_engine._core.window.feed cimport DELETES, IS_STALE, PUTS, Feed
from thsub_engine._core.window.timeline cimport KEPT_SCRATCH, KeyRows, Timeline

cdef enum:
    NO_ROW = NO_SLOT
    REMOVED = -2  # in place of a key's last row: an earlier row of the batch has left it with none

cdef str NOT_AN_ADDEND = "cannot be added; add= takes numbers and durations"


# A value to add: its tag is INT_TAG, FLOAT_TAG or a duration's; NONE_TAG if it is missing; or else OBJECT_TAG.
cdef struct Addend:
    uint8_t tag
    int64_t word


cdef Cells NO_VALUE = new_cells()
NO_VALUE.pad(1)


@cython.final
cdef class RowMerger:
    def __init__(self, Timeline timeline not None, tuple key not None, Feed feed):
        """The store's derived columns must be just those of the key, so far."""
        self.timeline, self.columns, self.feed = timeline, timeline.store.columns, feed
        self.key, self.key_columns, self.last_add = key, list(timeline.store.derived), object()

    cdef tuple checked_names(self, add):
        """Raise unless the engine takes updates with this `add=`, and return the names in it."""
        if add is self.last_add:
            return self.last_names
        if not self.key:
            raise InputError("rows can be updated only by key; make the engine with key=")
        if self.timeline.clock.measure != NO_WINDOW:
            raise InputError("rows can be updated only in an engine without a window; push whole rows to this one")
        cdef bint is_list = isinstance(add, Iterable) and not isinstance(add, (str, bytes, Mapping))
        cdef tuple names = tuple(add) if is_list else (add,)
        for name in names:
            if not isinstance(name, str):
                raise InputError(f"add={short_repr(add)}; give a column's name, or a list of them")
            if name in self.key:
                raise InputError(f"add: column {short_repr(name)} is in the key, which cannot change", None, name)
            if self.feed is not None and name in (self.feed.version, self.feed.deleted):
                raise InputError(f"add: column {short_repr(name)} is the engine's version= or deleted=", None, name)
            if self.columns.is_declared and name not in self.columns.by_name:
                advice = did_you_mean(name, self.columns.by_name)
                raise InputError(f"add: column {short_repr(name)} is not in columns={advice}", None, name)
        names = tuple(dict.fromkeys(names))
        if type(add) is str or type(add) is tuple:
            self.last_add, self.last_names = add, names
        return names

    cdef Table merge(self, Table batch, tuple add, OneRow one):
        """Return the merged batch. If the batch is that of `one`, it may be overwritten.

        With a feed, the batch is what `Feed.read` returned, and its stale rows have been found.
        """
        for name in add:
            if name not in batch.cells and name not in self.timeline.store.families:
                _refuse_misspelling(self, name, batch, add)
        _make_room(self, batch.size)
        if self.feed is None:
            self.stage_keys(batch)
            _find_holders(self, batch.size)
        else:
            _find_holders_in_feed(self, self.feed)
        if one is not None and batch is one.batch:
            add = _add_in_place(self, batch, add)
            if not add and (whole := _whole_row(self, one)) is not None:
                return whole
        cdef dict merged = _held_columns(self, batch, add)
        for name, given in batch.cells.items():
            if name in add or type(given) is SparseCells:
                merged[name] = _merged_column(self, batch, name, merged.get(name), name in add)
        return new_table(batch.cells | merged, 0, batch.size) if merged else batch

    cdef int check_addends(self, Table batch, tuple add) except -1:
        """Raise if the batch has a value that cannot be added to any other."""
        cdef Py_ssize_t row
        cdef Reading reading
        for name in add:
            cells = batch.column(name)
            for row in range(0 if cells is None else batch.size):
                read_cell(cells, row, &reading)
                if not _is_addend(&reading):
                    raise refuse(batch, row, name, NOT_AN_ADDEND)
        return 0

    cdef int stage_keys(self, Table batch) except -1:
        cdef Derived column
        for column in self.key_columns:
            column.stage(batch.column(column.name), batch, None)
        return 0

    cdef int unstage_keys(self) except -1:
        for column in self.key_columns:
            (<Derived>column).unstage(0)
        return 0


cdef int _refuse_misspelling(RowMerger merger, str name, Table batch, tuple add) except -1:
    """Raise if a name in `add=` that no row has had is meant for a field of the batch, which would be overwritten."""
    for given in () if merger.columns.is_declared else batch.cells:
        if given not in add and given not in merger.key and is_misspelling(name, given):
            advice = f"did you mean {short_repr(given)}? If not, name both in columns="
            raise InputError(f"add: no row has had the column {short_repr(name)}; {advice}", None, name)
    return 0


cdef inline int _make_room(RowMerger merger, Py_ssize_t size) except -1:
    if merger.previous.capacity() > KEPT_SCRATCH:
        clear_and_cap(merger.previous, 0)
        clear_and_cap(merger.held_rows, 0)
        clear_and_cap(merger.holders, 0)
    merger.previous.resize(size)
    merger.held_rows.resize(size)
    merger.holders.resize(size)
    return 0


cdef int _find_holders(RowMerger merger, Py_ssize_t size) except -1:
    """Fill `previous`, `held_rows` and `holders` from the staged keys."""
    cdef const code_t* codes = merger.timeline.keys.staged.data()
    cdef Py_ssize_t i, found = 0
    merger.timeline.make_room(0)
    cdef KeyRows* by_key = merger.timeline.by_key.data()
    # No row waits in an engine without a window, so `waiting` is free to hold each key's last row for a moment.
    for i in range(size):
        if i + 2 * AHEAD < size:
            prefetch(&by_key[codes[i + 2 * AHEAD]])
        merger.previous[i], by_key[codes[i]].waiting = by_key[codes[i]].waiting, i
        merger.held_rows[found], merger.holders[found] = i, by_key[codes[i]].live
        found += by_key[codes[i]].live != NO_SLOT
    for i in range(size):
        by_key[codes[i]].waiting = NO_SLOT
    merger.held_rows.resize(found)
    merger.holders.resize(found)
    return 0


cdef int _find_holders_in_feed(RowMerger merger, Feed feed) except -1:
    """Do as `_find_holders`. No row builds on a stale one, nor on any from before its key was deleted or expired."""
    cdef KeyRows* by_key = merger.timeline.by_key.data()
    cdef KeyRows* rows
    cdef size_t i, size = feed.actions.size(), row = 0, found = 0
    cdef slot_t last
    for i in range(size):
        if i + 2 * AHEAD < size:
            prefetch(&by_key[feed.codes[i + 2 * AHEAD]])
        rows = &by_key[feed.codes[i]]
        last = rows.waiting
        if not feed.actions[i] & IS_STALE:
            rows.waiting = <slot_t>row if feed.actions[i] == PUTS else <slot_t>REMOVED
        if not feed.actions[i] & DELETES:
            merger.previous[row] = max(last, <slot_t>NO_ROW)
            merger.holders[row] = rows.live if last == NO_ROW else NO_SLOT if last == REMOVED else merger.holders[last]
            row += 1
    for i in range(size):
        by_key[feed.codes[i]].waiting = NO_SLOT
    for i in range(row):
        merger.held_rows[found], merger.holders[found] = i, merger.holders[i]
        found += merger.holders[i] != NO_SLOT
    merger.held_rows.resize(found)
    merger.holders.resize(found)
    return 0


cdef dict _held_columns(RowMerger merger, Table batch, tuple add):
    """Copy the live rows' fields, by row of the batch, except those that every row overwrites."""
    cdef dict held = {}
    cdef StoredColumn column
    cdef SparseCells sparse
    cdef size_t i, count = merger.holders.size()
    for column in merger.columns.dense if count else ():
        if type(batch.cells.get(column.name)) is not Cells or column.name in add:
            cells = merger.columns.column_at(column.name, merger.holders.data(), count)
            if values_of(cells).size:
                held[column.name] = cells if <Py_ssize_t>count == batch.size else _in_rows(cells, merger.held_rows)
    for i in range(count if merger.columns.rare_cells else 0):
        if merger.columns.marks[merger.holders[i]] & HAS_RARE:
            for column, cell in (<dict>merger.columns.rare_cells[merger.holders[i]]).items():
                if type(batch.cells.get(column.name)) is not Cells or column.name in add:
                    if (sparse := held.get(column.name)) is None:
                        held[column.name] = sparse = new_sparse(empty_like(column.cells))
                    sparse.extend(merger.held_rows[i], cell, 0)
    return held


cdef SparseCells _in_rows(column, vector[slot_t]& rows):
    """Return a column whose row `rows[i]` is row `i` of this one."""
    cdef SparseCells sparse = new_sparse(values_of(column))
    cdef Py_ssize_t i
    sparse.rows.resize(sparse.values.size)
    for i in range(sparse.values.size):
        sparse.rows[i] = rows[i if type(column) is Cells else (<SparseCells>column).rows[i]]
    return sparse


cdef inline bint _is_at(column, Py_ssize_t i, Py_ssize_t row) noexcept:
    """Whether a column's value number `i` is that of this row."""
    if type(column) is SparseCells:
        return <size_t>i < (<SparseCells>column).rows.size() and (<SparseCells>column).rows[i] == row
    return column is not None


cdef object _merged_column(RowMerger merger, Table batch, name, held, bint adds):
    """Merge one of the batch's columns with what `_held_columns` has of it, which may be None."""
    given = batch.cells[name]
    cdef Cells old = new_cells() if held is None else values_of(held), terms = values_of(given)
    cdef Cells new = new_cells() if adds else terms
    cdef vector[slot_t] sources  # by row: which of `old` and then `new` is its value, or NO_ROW
    cdef vector[slot_t] rows     # that have one
    cdef Py_ssize_t row, source, olds = 0, news = 0
    sources.resize(batch.size)
    for row in range(batch.size):
        source = olds if _is_at(held, olds, row) else NO_ROW
        olds += source != NO_ROW
        if merger.previous[row] != NO_ROW:
            source = sources[merger.previous[row]]
        if _is_at(given, news, row):
            if adds:
                base = NO_VALUE if source == NO_ROW else old if source < old.size else new
                source = max(source if source < old.size else source - old.size, 0)
                if not _append_word_sum(new, _addend(base, source), _addend(terms, news)):
                    new.append(_object_sum(merger, batch, name, row, base, source, news))
            source, news = old.size + news, news + 1
        sources[row] = source
    if type(given) is Cells:
        return new
    for row in range(batch.size):
        if sources[row] != NO_ROW:
            sources[rows.size()] = sources[row]
            rows.push_back(row)
    both = stacked_column([(0, old), (old.size, new)], old.size + new.size)
    cells = rows_at(both, sources.data(), rows.size()) if rows.size() else new
    return cells if <Py_ssize_t>rows.size() == batch.size else _in_rows(cells, rows)


cdef Table _whole_row(RowMerger merger, OneRow one):
    """Complete a single row in a reused batch, which is 1.6x on `update_one` of some fields.

    Return None unless the key's live row has every dense column that the row lacks, and no rare one.
    """
    cdef StoredColumn column
    cdef Cells cells
    cdef Py_ssize_t i
    if merger.holders.empty():
        return one.batch
    cdef slot_t slot = merger.holders[0]
    if merger.columns.varies and merger.columns.marks[slot] & HAS_RARE:
        return None
    if one.dense is not merger.columns.dense:
        one.kept = [column for column in merger.columns.dense if column.name not in one.batch.cells]
        added = {column.name: new_cells() for column in one.kept}
        one.cells[len(one.names):] = added.values()
        one.whole = new_table(one.batch.cells | added, 0, 1) if added else one.batch
        one.dense = merger.columns.dense
    for i in range(len(one.kept)):
        column, cells = <StoredColumn>one.kept[i], <Cells>one.cells[len(one.names) + i]
        if not column.has.empty() and not column.has[slot]:
            return None
        cells.size = cells.families = 0
        one.has_objects |= column.cells.objects is not None
        cells.gather(column.cells, &slot, 1)
    return one.whole


cdef tuple _add_in_place(RowMerger merger, Table batch, tuple add):
    """Add the live row's ints and floats to those of a batch of one row. Return the names that are left to add."""
    cdef Py_ssize_t i
    cdef Cells given
    cdef StoredColumn column
    cdef Addend total
    for i in range(len(add)):
        if (given := <Cells>batch.cells.get(add[i])) is None:
            continue
        column, total = <StoredColumn>merger.columns.by_name.get(add[i]), Addend(NONE_TAG, 0)
        if column is not None and not merger.holders.empty():
            total = Addend(OBJECT_TAG, 0) if column.is_rare else _addend(column.cells, merger.holders[0])
        if not (given.families and _add_word(&total, _addend(given, 0)) and total.tag == given.tag):
            return add[i:]
        given.words[0] = total.word
    return ()


cdef inline bint _is_addend(const Reading* reading) noexcept:
    return reading.family not in (INSTANT, ZONED) and reading.family < TEXT


cdef inline Addend _addend(Cells cells, Py_ssize_t i) noexcept:
    """Read a cell. Narrow numbers are widened, so that no sum overflows or is rounded to a column's type."""
    cdef uint8_t tag = tag_at(cells, i)
    if kinds[tag].family == INTEGER:
        return Addend(INT_TAG, cells.words[i])
    if kinds[tag].family == REAL and as_real(cells.words[i]) == as_real(cells.words[i]):
        return Addend(FLOAT_TAG, cells.words[i])
    if kinds[tag].family == DURATION and cells.words[i] != NOT_A_TIME:
        return Addend(tag, cells.words[i])
    return Addend(NONE_TAG if kinds[tag].family in (MISSING, REAL, DURATION) else OBJECT_TAG, 0)


cdef inline bint _add_word(Addend* total, Addend term) noexcept:
    """Add to `total`, if a word of the same tag holds the sum. If not, return False."""
    if total.tag == NONE_TAG:
        total.tag = term.tag
    if total.tag == NONE_TAG or total.tag == OBJECT_TAG or term.tag not in (NONE_TAG, total.tag):
        return False
    if total.tag == FLOAT_TAG:
        total.word = as_word(as_real(total.word) + as_real(term.word))
        return True
    cdef wide exact = <wide>total.word + term.word
    total.word = <int64_t>exact
    return total.word == exact and exact != NOT_A_TIME


cdef inline bint _append_word_sum(Cells sums, Addend total, Addend term) except -1:
    if not _add_word(&total, term):
        return False
    sums.append_word(total.tag, total.word)
    sums.families |= 1 << kinds[total.tag].family
    return True


cdef object _object_sum(
    RowMerger merger, Table batch, name, Py_ssize_t row, Cells base, Py_ssize_t i, Py_ssize_t j
):
    """Add value `j` of the batch's column, which is that of this row, to cell `i` of `base`, as Python does."""
    cdef Cells terms = values_of(batch.cells[name])
    cdef Reading first, second, result
    read_cell(base, i, &first)
    read_cell(terms, j, &second)
    if not _is_addend(&second):
        raise refuse(batch, row, name, NOT_AN_ADDEND)
    if first.family == MISSING and second.family == MISSING:
        return timedelta(0) if (merger.timeline.store.families.get(name, 0) | terms.families) & 1 << DURATION else 0
    held, term = value_at(base, i), value_at(terms, j)
    if first.family == MISSING:
        return term if second.family == DURATION else 0 + term
    if first.family < TEXT and second.family == MISSING:
        return held
    if first.family < TEXT and (first.family >= INSTANT) == (second.family == DURATION):
        try:
            total = held + term
        except (TypeError, ArithmeticError):
            total = None
        read_object(total, &result)
        # NumPy's times wrap around, or turn into integers, where Python's raise.
        is_exact = first.family != DURATION or result.whole == first.whole + second.whole
        if total is not None and (first.family < INSTANT or (result.family == first.family and is_exact)):
            return total
    raise refuse(batch, row, name, f"cannot be added to {short_repr(held)}, which its key has there")
