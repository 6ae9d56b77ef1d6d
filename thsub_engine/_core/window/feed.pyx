"""`Feed`: applies `version=`, `deleted=` and `expires=` in an engine without a window.

A batch is first read, which may raise and changes nothing. The rows that delete are taken out of it, since they need no
other column. The rest are stored like any rows, and `admit` then applies all of them in their first order.
"""

from sys import getsizeof

from thsub_engine._core.errors import InputError, short_repr

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.store.derived cimport CodeColumn, Derived, refuse
from thsub_engine._core.store.store cimport LIVE, PHASE, prefetch_for_same_row
from thsub_engine._core.table.column cimport Cells, read_cell
from thsub_engine._core.table.paths cimport with_paths
from thsub_engine._core.table.scalars cimport INSTANT, INTEGER, MISSING, REAL, ZONED, Family, Reading, kinds, wide
from thsub_engine._core.table.sparse cimport SparseCells, values_of
from thsub_engine._core.table.subset cimport subset
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NO_SLOT, code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.window.keyed cimport depart_early, live_slot_of, upsert, withdraw
from thsub_engine._core.window.marks cimport (
    LAST_MARK, NO_MARK, least_mark, mark_at, mark_of, pop_mark, push_mark, read_marks, reserve_marks, why_no_mark,
)
from thsub_engine._core.window.timeline cimport KEPT_SCRATCH, Timeline, reserve_slots
from thsub_engine._core.window.tombstones cimport GONE, KeyMarks, Tombstones

cdef enum:
    SPARE_ENTRIES = 1024  # in the schedule, beyond two for each key, before those out of date are dropped
    KEYS_AHEAD = 32       # rows, at which a key's entries are prefetched
    ROWS_AHEAD = 16       # likewise, the row that those name

cdef dict FAMILY_NAMES = {MISSING: "none", INTEGER: "number", INSTANT: "naive", ZONED: "zoned"}


@cython.final
cdef class Feed:
    def __init__(self, Timeline timeline not None, str version, str deleted, str expires):
        """The store's derived columns must be just those of the key, so far."""
        self.timeline, self.key_columns = timeline, list(timeline.store.derived)
        self.version, self.deleted, self.expires = version, deleted, expires
        self.dotted = tuple([name for name in (deleted, expires) if name is not None and "." in name])
        self.families, self.now = MarkFamilies(MISSING, MISSING), NO_MARK
        if version is not None:
            self.tombstones = Tombstones(timeline.keys)
            self.tombstones.marks = &self.marks

    @property
    def version_kind(self):
        """As `expiry_kind`, of the versions."""
        return FAMILY_NAMES[self.families.version]

    @property
    def expiry_kind(self):
        """What the expiry times have been: "number", "naive", "zoned", or "none" before the first."""
        return FAMILY_NAMES[self.families.expiry]

    def advance(self, time):
        """Move the time on. `expire` must follow."""
        cdef wide mark = mark_of(time, &self.families.expiry, "advance")
        self.now = max(self.now, mark)

    def forget(self, before):
        cdef Family family = self.families.version
        self.tombstones.forget(mark_of(before, &family, "forget"))

    def state(self):
        """Return what a checkpoint needs besides the rows: JSON, and what `Tombstones.export` gives or None."""
        facts = {
            "versions": self.version_kind,
            "expiries": self.expiry_kind,
            "now": None if self.now == NO_MARK else <object>self.now,
            "stale": self.stale,
        }
        return facts, None if self.tombstones is None else self.tombstones.export()

    def restore(self, facts, tombstones):
        """Take what `state` gave, after `restore_rows`."""
        families = {name: family for family, name in FAMILY_NAMES.items()}
        saved = families[facts["versions"]], families[facts["expiries"]]
        if self.families.version not in (MISSING, saved[0]) or self.families.expiry not in (MISSING, saved[1]):
            raise ValueError("the rows' versions or expiry times are of another kind")
        self.families, self.stale = MarkFamilies(saved[0], saved[1]), facts["stale"]
        self.now = NO_MARK if facts["now"] is None else <wide>facts["now"]
        if self.now == LAST_MARK or least_mark(self.schedule) <= self.now:
            raise ValueError("a row has expired")
        if self.tombstones is not None:
            _restore_tombstones(self, tombstones[0], tombstones[1])

    def __sizeof__(self):
        scratch = bytes_of(self.actions, self.versions, self.expiries, self.codes, self.stored_rows)
        return object.__sizeof__(self) + bytes_of(self.marks, self.schedule) + scratch + getsizeof(self.tombstones)

    cdef Table read(self, Table batch, tuple add):
        """Read a batch whose keys are staged, and return its rows that do not delete. `place_keys` must follow."""
        cdef size_t i
        self.planned, self.adds, self.admitted, self.deletions = self.families, add is not None and len(add), 0, 0
        self.actions.clear()
        self.actions.resize(batch.size, PUTS)
        for name in self.dotted:
            _refuse_path(batch, name)
        if self.version is not None:
            _read_versions(self, batch)
        if self.deleted is not None:
            _read_deletions(self, batch)
        if self.deletions:
            self.stored_rows.clear()
            for i in range(self.actions.size()):
                if self.actions[i] != DELETES:
                    self.stored_rows.push_back(i)
        if self.expires is not None and not (self.adds and self.expires in add):
            _read_expiries(self, batch)
        elif self.expires is not None:
            self.expiries.clear()
            self.expiries.resize(batch.size, LAST_MARK)
        return subset(batch, self.stored_rows) if self.deletions else batch

    cdef int place_keys(self) except -1:
        """Note the whole batch's staged keys, and move those of deleting rows to the end, which is never stored."""
        if self.timeline.keys is None:
            return 0
        self.codes.clear()
        self.codes.insert(self.codes.end(), self.timeline.keys.staged.begin(), self.timeline.keys.staged.end())
        _grow(self)
        if self.codes.size() == 1:  # it arrives while the row is being stored
            _prefetch_key(self, self.codes[0])
        for column in self.key_columns if self.deletions else ():
            _move_deletions_last(self, (<CodeColumn>column).staged)
        return 0

    cdef int find_stale(self, vector[code_t]& deleted) except -1:
        """Mark the rows that will be stale, if those keys are deleted first. It applies versions and undoes them."""
        cdef vector[pair[code_t, wide]] undo
        cdef size_t i, size = self.actions.size()
        cdef code_t code
        if self.version is None:
            return 0
        undo.reserve(size + deleted.size())
        for code in deleted:
            if live_slot_of(self.timeline, code) != NO_SLOT:
                undo.push_back(pair[code_t, wide](code, self.marks[code].version))
                self.marks[code].version |= GONE
        for i in range(size):
            if i + 2 * AHEAD < size:
                prefetch(&self.marks[self.codes[i + 2 * AHEAD]])
            code = self.codes[i]
            self.actions[i] &= ~IS_STALE
            if _is_stale(self, i):
                self.actions[i] |= IS_STALE
            else:
                undo.push_back(pair[code_t, wide](code, self.marks[code].version))
                self.marks[code].version = self.versions[i] + GONE * (self.actions[i] != PUTS)
        while not undo.empty():
            self.marks[undo.back().first].version = undo.back().second
            undo.pop_back()
        return 0

    cdef bint read_summed_expiries(self, Table merged) except -1:
        """Read the expiry times that `add` has made. If one removes a key, return False: merge the batch again."""
        cdef Cells cells = merged.column(self.expires)
        cdef Py_ssize_t i, row
        cdef set removed = set()
        for i in range(merged.size):
            row = batch_row(self, i)
            if self.actions[row] == PUTS and not (removed and self.codes[row] in removed):
                self.expiries[row] = mark_at(cells, i, &self.planned.expiry)
                if self.expiries[row] == NO_MARK:
                    raise refuse(merged, i, self.expires, why_no_mark(cells, i, self.planned.expiry))
                if self.expiries[row] <= self.now:
                    self.actions[row] = EXPIRES
                    removed.add(self.codes[row])
        return not removed

    cdef Py_ssize_t held_after(self, vector[code_t]& deleted) except -1:
        """Count the rows that will be held once those keys are deleted and the batch is in."""
        cdef Py_ssize_t held = self.timeline.held
        cdef size_t i
        self.find_stale(deleted)
        cdef dict has_row = dict.fromkeys(deleted, False)
        for i in range(self.actions.size()):
            if self.timeline.keys is None:
                held += self.actions[i] == PUTS
            elif not self.actions[i] & IS_STALE:
                has_row[self.codes[i]] = self.actions[i] == PUTS
        for code, will_have in has_row.items():
            held += <bint>will_have - (live_slot_of(self.timeline, code) != NO_SLOT)
        return held

    cdef int begin(self, vector[code_t]& deleted) except -1:
        """Start the commit: take on the batch's kinds of value, and delete those keys."""
        cdef code_t code
        if not self.actions.empty():
            self.families = self.planned
        if not deleted.empty():
            _make_room(self, deleted.size())
        for code in deleted:
            if live_slot_of(self.timeline, code) != NO_SLOT:
                _remove(self, code, False)
        return 0

    cdef int admit(self, const slot_t* slots, Py_ssize_t count) except -1:
        """Apply the next rows that the store has written, and the deleting rows before and right after them."""
        cdef size_t row, size = self.actions.size()
        cdef const slot_t* end = slots + count
        cdef int64_t* pushed = &self.timeline.clock.state.pushed
        cdef slot_t slot
        _make_room(self, count + self.deletions)
        for row in range(self.admitted, min(self.admitted + KEYS_AHEAD, 0 if self.timeline.keys is None else size)):
            _prefetch_key(self, self.codes[row])
        for row in range(self.admitted, size):
            slot = NO_SLOT
            if not self.actions[row] & DELETES:
                if slots == end:
                    break
                slot, slots = slots[0], slots + 1
                self.timeline.store.seqs[slot] = pushed[0] if self.seqs == NULL else self.seqs[row]
            if self.timeline.keys is None:
                _apply_unkeyed(self, row, slot)
            else:
                if row + KEYS_AHEAD < size:
                    _prefetch_key(self, self.codes[row + KEYS_AHEAD])
                if row + ROWS_AHEAD < size:
                    _prefetch_holder(self, self.codes[row + ROWS_AHEAD])
                _apply(self, row, slot)
            pushed[0] += 1
            self.admitted = row + 1
        return 0

    cdef void unstage(self) noexcept:
        """Let go of the batch."""
        self.admitted = self.deletions = 0
        if self.actions.capacity() > KEPT_SCRATCH:
            clear_and_cap(self.actions, 0)
            clear_and_cap(self.versions, 0)
            clear_and_cap(self.expiries, 0)
            clear_and_cap(self.codes, 0)
            clear_and_cap(self.stored_rows, 0)
        self.actions.clear()

    cdef int expire(self) except -1:
        """Add the rows whose time has come to the timeline's step."""
        cdef wide due
        cdef code_t item
        cdef slot_t slot
        while least_mark(self.schedule) <= self.now:
            _make_room(self, 1)
            due, item = least_mark(self.schedule), self.schedule[0].second
            if due != self.marks[item].due:
                pop_mark(self.schedule)
                continue
            slot = _live_slot(self, item)
            due = LAST_MARK if slot == NO_SLOT else _stored_expiry(self, slot)
            pop_mark(self.schedule)
            self.marks[item].due = LAST_MARK
            if due > self.now:
                _schedule(self, item, due)
            elif self.timeline.keys is None:
                depart_early(self.timeline, slot)
            else:
                _remove(self, item, True)
        return 0

    cdef int restore_rows(self, Table rows, const slot_t* slots) except -1:
        """Note the versions and expiry times of a checkpoint's rows, which are in these slots."""
        cdef Py_ssize_t i
        cdef code_t item
        if self.read(rows, None) is not rows:
            raise ValueError("a row is held though it deletes its key")
        self.families = self.planned
        _grow(self)
        reserve_marks(self.schedule, 0 if self.expires is None else rows.size)
        for i in range(rows.size):
            item = slots[i] if self.timeline.keys is None else self.timeline.keys.codes[slots[i]]
            if self.version is not None:
                self.marks[item].version = self.versions[i]
            if self.expires is not None:
                _schedule(self, item, self.expiries[i])
        self.unstage()
        return 0


cdef int _read_versions(Feed feed, Table batch) except -1:
    cdef Cells cells = batch.column(feed.version)
    cdef Py_ssize_t i, read = read_marks(cells, batch.size, &feed.planned.version, feed.versions)
    for i in range(read):
        if feed.versions[i] == LAST_MARK:
            raise refuse(batch, i, feed.version, "is missing, and every row needs its version")
    if read < batch.size:
        raise refuse(batch, read, feed.version, why_no_mark(cells, read, feed.planned.version))
    return 0


cdef int _read_deletions(Feed feed, Table batch) except -1:
    cdef Py_ssize_t i, row
    cdef Reading reading
    cdef bint deletes
    if (column := batch.cells.get(feed.deleted)) is None:
        return 0
    cdef Cells cells = values_of(column)
    cdef bint is_whole = cells.tags.empty() and kinds[cells.tag].family == INTEGER
    for i in range(cells.size):
        if is_whole and cells.words[i] == 0:
            continue
        read_cell(cells, i, &reading)
        row = i if column is cells else (<SparseCells>column).rows[i]
        if reading.family == INTEGER and 0 <= reading.whole <= 1:
            deletes = reading.whole == 1
        elif reading.family == REAL and reading.real in (0, 1):
            deletes = reading.real == 1
        elif reading.family == MISSING:
            deletes = False
        else:
            raise refuse(batch, row, feed.deleted, "does not say whether the row deletes its key; give True or False")
        feed.actions[row] = DELETES if deletes else PUTS
        feed.deletions += deletes
    return 0


cdef inline int _refuse_path(Table batch, str name) except -1:
    """Raise if a setting's name leads into the rows' nested values. Rows may lack its column, so nothing else would."""
    if with_paths(batch, (name,)) is not batch:
        advice = "deleted= and expires= name columns, so copy the value to one"
        raise InputError(f"{short_repr(name)} is a path into these rows; {advice}", None, name)
    return 0


cdef int _read_expiries(Feed feed, Table batch) except -1:
    cdef Cells cells = batch.column(feed.expires)
    cdef Py_ssize_t i
    cdef wide now = feed.now
    # A deleting row's cell may hold anything, so it must not decide the family.
    cdef bint is_safe = not feed.deletions or feed.planned.expiry != MISSING
    cdef Py_ssize_t read = read_marks(cells, batch.size, &feed.planned.expiry, feed.expiries) if is_safe else 0
    feed.expiries.resize(batch.size)
    for i in range(batch.size):
        if feed.actions[i] == DELETES:
            continue
        if i >= read:
            feed.expiries[i] = mark_at(cells, i, &feed.planned.expiry)
            if feed.expiries[i] == NO_MARK:
                raise refuse(batch, i, feed.expires, why_no_mark(cells, i, feed.planned.expiry))
        if feed.expiries[i] <= now:
            feed.actions[i] = EXPIRES
    return 0


cdef int _move_deletions_last(Feed feed, vector[code_t]& staged) except -1:
    cdef size_t i
    for i in range(feed.stored_rows.size()):
        staged[i], staged[feed.stored_rows[i]] = staged[feed.stored_rows[i]], staged[i]
    return 0


cdef inline int _grow(Feed feed) except -1:
    """Grow the tables that have an entry for each key."""
    cdef Timeline timeline = feed.timeline
    if timeline.keys is not None and timeline.by_key.size() < timeline.keys.dictionary.entries.size():
        timeline.make_room(0)
    cdef size_t size = timeline.store.facts.capacity if timeline.keys is None else timeline.by_key.size()
    if feed.marks.size() < size and (feed.version is not None or feed.expires is not None):
        if feed.expires is not None and timeline.keys is not None:
            timeline.has_expired.resize(size)
        feed.marks.resize(size, KeyMarks(NO_MARK, LAST_MARK))
    return 0


cdef int _make_room(Feed feed, size_t count) except -1:
    """Allocate all that applying `count` rows can need, so that none is left half applied."""
    _grow(feed)
    reserve_slots(feed.timeline.arrivals, count)
    reserve_slots(feed.timeline.departures, count)
    reserve_slots(feed.timeline.retired, 2 * count)
    if feed.expires is not None:
        if feed.schedule.size() > 2 * feed.marks.size() + sized(SPARE_ENTRIES, 0):
            _compact_schedule(feed)
        reserve_marks(feed.schedule, count)
    return 0 if feed.tombstones is None else feed.tombstones.make_room(count)


cdef void _compact_schedule(Feed feed) noexcept:
    cdef size_t item
    feed.schedule.clear()
    for item in range(feed.marks.size()):
        if feed.marks[item].due != LAST_MARK:
            push_mark(feed.schedule, feed.marks[item].due, item)


cdef inline void _prefetch_key(Feed feed, code_t code) noexcept:
    prefetch(&feed.timeline.by_key[code])
    if not feed.marks.empty():
        prefetch(&feed.marks[code].version)
        prefetch(&feed.marks[code].due)  # which may be in the next cache line


cdef inline void _prefetch_holder(Feed feed, code_t code) noexcept:
    cdef slot_t holder = feed.timeline.by_key[code].live
    if holder != NO_SLOT:
        prefetch(&feed.timeline.store.states[holder])
        prefetch(&feed.timeline.store.tie_breaks[holder])
        if feed.version is None:  # a new version spares the comparison
            prefetch_for_same_row(feed.timeline.store, holder)


cdef inline bint _is_stale(Feed feed, size_t row) noexcept:
    return feed.versions[row] < feed.marks[feed.codes[row]].version + feed.adds


cdef inline int _apply(Feed feed, size_t row, slot_t slot) except -1:
    """Apply one row of the batch, which is in `slot` unless it deletes."""
    cdef code_t code = feed.codes[row]
    cdef slot_t holder = feed.timeline.by_key[code].live
    cdef uint8_t action = feed.actions[row] & ~IS_STALE
    cdef bint may_repeat = holder != NO_SLOT
    if feed.version is not None:
        if _is_stale(feed, row):
            feed.stale += 1
            return _discard(feed, slot)
        may_repeat &= feed.versions[row] == feed.marks[code].version
        feed.marks[code].version = feed.versions[row]
    if action != PUTS:
        _remove(feed, code, action == EXPIRES)
        return _discard(feed, slot)
    if may_repeat and feed.timeline.store.same_row(holder, slot):
        return _discard(feed, slot)
    feed.timeline.held += 1
    upsert(feed.timeline, slot, holder)
    if feed.expires is not None:
        _schedule(feed, code, feed.expiries[row])
    return 0


cdef inline int _apply_unkeyed(Feed feed, size_t row, slot_t slot) except -1:
    if feed.actions[row] == EXPIRES:
        return _discard(feed, slot)
    feed.timeline.store.states[slot] = LIVE
    feed.timeline.store.tie_breaks[slot] = feed.timeline.store.seqs[slot]
    feed.timeline.arrivals.push_back(slot)
    feed.timeline.held += 1
    _schedule(feed, slot, feed.expiries[row])
    return 0


cdef inline int _discard(Feed feed, slot_t slot) except -1:
    if slot != NO_SLOT:
        feed.timeline.retired.push_back(slot)
    return 0


cdef inline void _remove(Feed feed, code_t code, bint has_expired) noexcept:
    """Leave a key with no row."""
    withdraw(feed.timeline, code)
    if feed.expires is not None:
        feed.timeline.has_expired[code] = has_expired
    if feed.tombstones is not None:
        feed.tombstones.add(code)


cdef inline void _schedule(Feed feed, code_t item, wide expiry) noexcept:
    """See that a key is looked at by `expiry`. A row that only puts its expiry off costs nothing until then."""
    if expiry < feed.marks[item].due:
        feed.marks[item].due = expiry
        push_mark(feed.schedule, expiry, item)


cdef inline slot_t _live_slot(Feed feed, code_t item) noexcept:
    if feed.timeline.keys is None:
        return item if feed.timeline.store.states[item] & PHASE == LIVE else NO_SLOT
    return live_slot_of(feed.timeline, item)


cdef wide _stored_expiry(Feed feed, slot_t slot) except? -1:
    column = feed.timeline.store.columns.column_at(feed.expires, &slot, 1)
    return mark_at(column, 0, &feed.families.expiry) if type(column) is Cells else LAST_MARK


cdef int _restore_tombstones(Feed feed, Table keys, versions) except -1:
    cdef Derived column
    try:
        for column in feed.key_columns:
            if column.name is not None and column.name not in keys.cells:
                raise ValueError("the deleted keys lack a column")
            column.stage(keys.column(column.name), keys, None)
        _grow(feed)
        return feed.tombstones.restore(keys, versions)
    finally:
        for column in feed.key_columns:
            column.unstage(0)
