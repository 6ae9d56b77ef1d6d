"""Hashed Multiple Lists (Lee, Lee and Ryu), for floats, with insertion and deletion.

The number line is cut into cells. An *edge* is a list for an aligned range of 1, 2, 4, ... cells. An interval is on the
fewest edges that cover its whole cells, and in the *boundary list* of each cell that it covers in part. So a search
copies one edge of each level, and tests one short list. An interval that would overflow a boundary list goes to a
smaller *tier*, which has cells of its own, until the tiers are merged and the cells fitted again.

With n intervals, a search costs O(log n + hits) in each of O(log n) tiers. A change costs O(log n), plus its share
of refitting. A call that runs out of memory has changed nothing, except that `erase` has erased.
"""

from thsub_engine._core.errors import LimitError

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.intervals.cells cimport (
    MAX_BOUNDARY, MAX_INTERVALS, BoundaryEntry, EdgeEntry, Interval, Location, Tier, cell_of, edge_over, fit_cells,
    ordinal_t,
)
from thsub_engine._core.util.platform cimport bit_length, prefetch, trailing_zeros
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MAX_LISTS = 64      # of one interval: two edges of each level, and two boundary lists
    MAX_TIERS = 32      # since each is under half the size of the one before
    GROUP = 16          # values whose cache misses overlap; it gains 2 times on 100,000 intervals
    REFIT_COST = 16     # of one interval, in searches of a tier
    BOUNDARY_LINES = 5  # the cache lines, of 64 bytes, that a boundary list usually fills

ctypedef fused entry_t:
    EdgeEntry
    BoundaryEntry


cdef inline Py_ssize_t _bounds_in_cell() noexcept nogil:
    """How many bounds a newly fitted cell has."""
    return sized(12, 2)


@cython.final
cdef class HashedLists:
    def __cinit__(self):
        self.first_free = -1

    def __sizeof__(self):
        cdef size_t i, size = bytes_of(self.tiers, self.intervals)
        for i in range(self.tiers.size()):
            size += bytes_of(self.tiers[i].directory, self.tiers[i].tops, self.tiers[i].boundaries, self.tiers[i].edges)
            size += bytes_of(self.tiers[i].locations, self.tiers[i].spare_records)
        return object.__sizeof__(self) + size

    cdef int32_t insert(self, double low, double high, int32_t tag) except -1 nogil:
        check_room(self, 1)
        _refit_if_due(self)
        _make_handles(self, 1)
        cdef int32_t handle = self.first_free
        cdef Interval interval = Interval(key_of(low), key_of(high), handle if tag == OWN_HANDLE else tag, 0, 0)
        while not _try_to_insert(self, &interval, handle):
            interval.tier += 1
        _take_handle(self, interval)
        return handle

    cdef int erase(self, int32_t handle) except -1 nogil:
        _remove(self, handle)
        return _refit_if_due(self)

    @property
    def nbytes(self):
        """The memory held."""
        cdef size_t t, total = self.intervals.capacity() * sizeof(Interval) + self.tiers.capacity() * sizeof(Tier)
        for t in range(self.tiers.size()):
            total += _tier_bytes(&self.tiers[t])
        return total

    def check(self):
        """Assert the invariants, for tests."""
        cdef Py_ssize_t held = 0, free = 0
        cdef int32_t handle = self.first_free
        cdef size_t t
        while handle >= 0:
            assert self.intervals[handle].tier == -1, "a free handle is in a tier"
            handle = self.intervals[handle].record
            free += 1
        for t in range(self.tiers.size()):
            _check_tier(self, t)
            held += self.tiers[t].count
        assert held == self.count == <Py_ssize_t>self.intervals.size() - free, "a handle is lost"


cdef int insert_many(
    HashedLists index, const double* lows, const double* highs, Py_ssize_t count, int32_t* handles
) except -1 nogil:
    cdef vector[int32_t] members
    cdef Py_ssize_t i, done = 0
    check_room(index, count)
    try:
        if count <= index.count or count < _bounds_in_cell():
            for i in range(count):
                handles[i] = index.insert(lows[i], highs[i], OWN_HANDLE)
                done += 1
        else:  # fitting the cells once gains 1.4 times on 50,000 intervals
            members.reserve(count + index.count)
            _make_handles(index, count)
            for i in range(count):
                handles[i] = _take_handle(index, Interval(key_of(lows[i]), key_of(highs[i]), index.first_free, -1, 0))
                members.push_back(handles[i])
                done += 1
            _refit(index, 0, members)
        done = 0
    finally:
        for i in range(done):
            _remove(index, handles[i])
    return 0


cdef int stab_many(
    HashedLists index, const double* values, Py_ssize_t count, vector[int32_t]& tags, size_t* ends
) except -1 nogil:
    cdef vector[int32_t] members
    cdef Py_ssize_t start = 0
    if index.tiers.size() > 1:
        index.extra_searches += count * (index.tiers.size() - 1)
        if index.extra_searches > REFIT_COST * index.count:
            _refit(index, 0, members)
    while start < count:
        _stab_group(index.tiers, values + start, min(count - start, <Py_ssize_t>GROUP), tags, ends + start)
        start += GROUP
    return 0


# Searching

cdef inline int _stab_group(
    vector[Tier]& tiers, const double* values, Py_ssize_t count, vector[int32_t]& tags, size_t* ends
) except -1 nogil:
    cdef int32_t[MAX_TIERS][GROUP] cells
    cdef ordinal_t[GROUP] keys
    cdef size_t t, held = tags.size(), room = 0
    cdef Py_ssize_t i
    cdef int32_t* out
    for i in range(count):
        keys[i] = key_of(values[i] if values[i] == values[i] else 0)
    for t in range(tiers.size()):
        for i in range(count):
            cells[t][i] = cell_of(&tiers[t], keys[i])
            prefetch(&tiers[t].boundaries[cells[t][i]])
            prefetch(&tiers[t].edges[edge_over(cells[t][i], 0)])
        for i in range(count):
            room += _most_hits(&tiers[t], cells[t][i])
    tags.resize(held + room)
    out = tags.data() + held
    for i in range(count):
        if values[i] == values[i]:
            for t in range(tiers.size()):
                out = _write_hits(&tiers[t], cells[t][i], keys[i], out)
        ends[i] = out - tags.data()
    tags.resize(out - tags.data())
    return 0


cdef inline size_t _most_hits(Tier* tier, int32_t cell) noexcept nogil:
    """Return a bound on the hits in a cell, and prefetch its lists."""
    cdef const char* boundary = <const char*>tier.boundaries[cell].data()
    cdef int line
    cdef size_t total = tier.boundaries[cell].size()
    cdef uint32_t levels = tier.levels
    cdef vector[EdgeEntry]* edge
    if total:
        for line in range(BOUNDARY_LINES):
            prefetch(boundary + 64 * line)
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        prefetch(edge.data())
        total += edge.size()
        levels &= levels - 1
    return total


cdef inline int32_t* _write_hits(Tier* tier, int32_t cell, ordinal_t key, int32_t* out) noexcept nogil:
    cdef const BoundaryEntry* boundary = tier.boundaries[cell].data()
    cdef const EdgeEntry* on_edges
    cdef vector[EdgeEntry]* edge
    cdef uint32_t levels = tier.levels
    cdef size_t i, count
    for i in range(tier.boundaries[cell].size()):
        out[0] = boundary[i].tag
        out += key - boundary[i].low <= boundary[i].width  # unsigned, so it tests both bounds
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        on_edges, count = edge.data(), edge.size()
        for i in range(count):
            out[i] = on_edges[i].tag
        out += count
        levels &= levels - 1
    return out


# Inserting and removing one interval

cdef int check_room(HashedLists index, Py_ssize_t count) except -1 nogil:
    if index.count + count > MAX_INTERVALS:
        with gil:
            raise LimitError(f"an index holds at most {MAX_INTERVALS:,} intervals; this makes {index.count + count:,}")
    return 0


cdef inline int _make_handles(HashedLists index, Py_ssize_t count) except -1 nogil:
    """Make sure that so many handles are free."""
    cdef Py_ssize_t handle, known = index.intervals.size()
    if known < index.count + count:
        index.intervals.resize(index.count + count)
        for handle in range(index.count + count - 1, known - 1, -1):
            _free_handle(index, handle)
    return 0


cdef inline int32_t _take_handle(HashedLists index, Interval interval) noexcept nogil:
    cdef int32_t handle = index.first_free
    index.first_free = index.intervals[handle].record
    index.intervals[handle] = interval
    index.count += 1
    return handle


cdef inline void _free_handle(HashedLists index, int32_t handle) noexcept nogil:
    index.intervals[handle].tier = -1
    index.intervals[handle].record = index.first_free
    index.first_free = handle


cdef inline int _lists_of(const Tier* tier, const Interval* interval, int32_t* lists) noexcept nogil:
    """Write the lists in which an interval belongs, boundary lists first, and return how many they are."""
    cdef int32_t cell = cell_of(tier, interval.low), end = cell_of(tier, interval.high) + 1
    cdef int level, count = 0
    if interval.low != (tier.tops[cell - 1] + 1 if cell else key_of(-INFINITY)):
        lists[count] = ~cell
        count += 1
        cell += 1
    if cell < end and interval.high != tier.tops[end - 1]:
        end -= 1
        lists[count] = ~end
        count += 1
    while cell < end:
        level = min(trailing_zeros(cell | (1 << 30)), bit_length(end - cell) - 1)  # the widest edge that fits
        lists[count] = edge_over(cell, level)
        count += 1
        cell += 1 << level
    return count


cdef inline int _try_to_insert(HashedLists index, Interval* interval, int32_t handle) except -1 nogil:
    """Put an interval in its tier. If a boundary list is full, refit the tier, or return False if it is too new."""
    cdef int32_t[MAX_LISTS] lists
    cdef vector[int32_t] no_members
    cdef Tier* tier
    cdef int i, count
    if <size_t>interval.tier == index.tiers.size():
        _refit(index, interval.tier, no_members)
    tier = &index.tiers[interval.tier]
    count = _lists_of(tier, interval, lists)
    for i in range(count):
        if lists[i] >= 0:
            _make_room(tier.edges[lists[i]])
        elif <Py_ssize_t>tier.boundaries[~lists[i]].size() < sized(MAX_BOUNDARY, 10):
            _make_room(tier.boundaries[~lists[i]])
        else:
            index.falling |= ~lists[i] == 0
            index.rising |= <size_t>~lists[i] == tier.tops.size() - 1
            if 2 * tier.added <= tier.count:
                return False
            _refit(index, interval.tier, no_members)
            return _try_to_insert(index, interval, handle)
    interval.record = _open_record(tier, handle, lists, count)
    _attach(tier, interval, interval.record)
    tier.added += 1
    return True


cdef inline int _make_room(vector[entry_t]& entries) except -1 nogil:
    if entries.size() == entries.capacity():
        entries.reserve(2 * entries.size() + 2)
    return 0


cdef inline int32_t _open_record(Tier* tier, int32_t handle, const int32_t* lists, int count) except -1 nogil:
    cdef int32_t record
    cdef int i
    if tier.spare_records.size() <= <size_t>count:
        tier.spare_records.resize(count + 1, -1)
    record = tier.spare_records[count]
    if record < 0:
        record = tier.locations.size()
        tier.locations.resize(record + count + 1)
    else:
        tier.spare_records[count] = ~tier.locations[record].list - 1
        tier.spare_locations -= count + 1
    tier.locations[record] = Location(handle, count)
    for i in range(count):
        tier.locations[record + 1 + i].list = lists[i]
    return record


cdef inline int _attach(Tier* tier, const Interval* interval, int32_t record) except -1 nogil:
    """Put an interval into the lists that its record names, all of which have room."""
    cdef int32_t location, name
    cdef ordinal_t width
    for location in range(record + 1, record + 1 + tier.locations[record].position):
        name = tier.locations[location].list
        if name < 0:
            tier.locations[location].position = tier.boundaries[~name].size()
            width = interval.high - interval.low
            tier.boundaries[~name].push_back(BoundaryEntry(interval.low, width, interval.tag, location))
        else:
            tier.locations[location].position = tier.edges[name].size()
            tier.edges[name].push_back(EdgeEntry(interval.tag, location))
            tier.levels |= ~name & (name + 1)  # an edge's lowest zero bit is its level
    tier.count += 1
    return 0


cdef inline int _remove(HashedLists index, int32_t handle) except -1 nogil:
    cdef Interval* interval = &index.intervals[handle]
    if interval.tier >= 0:
        _detach(&index.tiers[interval.tier], interval.record)
    _free_handle(index, handle)
    index.count -= 1
    return 0


cdef inline int _detach(Tier* tier, int32_t record) except -1 nogil:
    cdef Location* locations = tier.locations.data()
    cdef int32_t location, count = locations[record].position
    for location in range(record + 1, record + 1 + count):
        if locations[location].list < 0:
            _remove_entry(tier.boundaries[~locations[location].list], locations[location].position, locations)
        else:
            _remove_entry(tier.edges[locations[location].list], locations[location].position, locations)
    locations[record].list = ~(tier.spare_records[count] + 1)
    tier.spare_records[count] = record
    tier.spare_locations += count + 1
    tier.count -= 1
    return 0


cdef inline int _remove_entry(vector[entry_t]& entries, int32_t position, Location* locations) except -1 nogil:
    entries[position] = entries.back()
    locations[entries[position].location].position = position
    entries.pop_back()
    if entries.capacity() > 4 * entries.size() + 32:
        entries.shrink_to_fit()  # keeps the old memory if there is no new
    return 0


# Refitting

cdef inline int _refit_if_due(HashedLists index) except -1 nogil:
    """Refit the first tier that has doubled, shrunk to a quarter, or been outgrown by the tiers after it."""
    cdef vector[int32_t] members
    cdef Py_ssize_t after = index.count, slack = _bounds_in_cell()
    cdef Tier* tier
    cdef size_t t
    if index.count == 0:
        index.tiers.clear()
        index.intervals.clear()
        index.intervals.shrink_to_fit()
        index.first_free = -1
    for t in range(index.tiers.size()):
        tier = &index.tiers[t]
        after -= tier.count
        if tier.count + after == 0:
            index.tiers.resize(t)
            break
        if (
            2 * after >= tier.count
            or tier.count > 2 * tier.fitted + slack
            or 4 * tier.count + slack < tier.fitted
            or 2 * tier.spare_locations > <Py_ssize_t>tier.locations.size() + 8 * slack
        ):
            return _refit(index, t, members)
    return 0


cdef int _refit(HashedLists index, size_t first, vector[int32_t]& members) except -1 nogil:
    """Replace the tiers from `first` on by one, which holds their intervals and `members`."""
    cdef Tier tier
    cdef size_t t, record = 0
    cdef int32_t handle
    for t in range(first, index.tiers.size()):
        _list_members(&index.tiers[t], members)
    fit_cells(&tier, index.intervals.data(), members, _bounds_in_cell(), index.falling, index.rising)
    _fill(&tier, index.intervals.data(), members)
    index.tiers.resize(first + 1)
    for handle in members:
        index.intervals[handle].tier, index.intervals[handle].record = first, record
        record += 1 + tier.locations[record].position
    index.tiers[first] = move(tier)
    if first == 0:
        index.extra_searches = 0
    return 0


cdef int _list_members(const Tier* tier, vector[int32_t]& members) except -1 nogil:
    cdef size_t record = 0
    while record < tier.locations.size():
        if tier.locations[record].list >= 0:
            members.push_back(tier.locations[record].list)
        record += 1 + tier.locations[record].position
    return 0


cdef int _fill(Tier* tier, const Interval* intervals, vector[int32_t]& members) except -1 nogil:
    """Put the members in a new tier. Each list is allocated once, next to its neighbours."""
    cdef int32_t[MAX_LISTS] lists
    cdef int32_t handle, name, record = 0, cells = tier.tops.size()
    cdef vector[int32_t] sizes
    cdef int i, count
    tier.levels = tier.spare_locations = tier.count = tier.added = 0
    tier.fitted = members.size()
    sizes.resize(3 * cells)
    for handle in members:
        count = _lists_of(tier, &intervals[handle], lists)
        _open_record(tier, handle, lists, count)
        for i in range(count):
            sizes[cells + lists[i]] += 1
    tier.boundaries.resize(cells)
    for name in range(cells):
        tier.boundaries[name].reserve(sizes[cells + ~name] * 3 // 2)
    tier.edges.resize(<size_t>2 << bit_length(cells))
    for name in range(2 * cells):
        tier.edges[name].reserve(sizes[cells + name] * 3 // 2)
    for handle in members:
        _attach(tier, &intervals[handle], record)
        record += 1 + tier.locations[record].position
    return 0


# For tests and benchmarks

cdef size_t _tier_bytes(const Tier* tier) noexcept:
    cdef size_t i, total = tier.tops.capacity() * sizeof(ordinal_t) + tier.locations.capacity() * sizeof(Location)
    total += (tier.directory.capacity() + tier.spare_records.capacity()) * sizeof(int32_t)
    for i in range(tier.boundaries.size()):
        total += sizeof(vector[BoundaryEntry]) + tier.boundaries[i].capacity() * sizeof(BoundaryEntry)
    for i in range(tier.edges.size()):
        total += sizeof(vector[EdgeEntry]) + tier.edges[i].capacity() * sizeof(EdgeEntry)
    return total


cdef int _check_tier(HashedLists index, int32_t number) except -1:
    cdef Tier* tier = &index.tiers[number]
    cdef vector[int32_t] members
    cdef size_t i, entries = 0
    cdef int32_t handle
    _list_members(tier, members)
    assert <Py_ssize_t>members.size() == tier.count, "a tier's count is wrong"
    for i in range(tier.tops.size()):
        assert <size_t>cell_of(tier, tier.tops[i]) == i, "the hash misses a cell"
        assert <Py_ssize_t>tier.boundaries[i].size() <= sized(MAX_BOUNDARY, 10), "a boundary list is too long"
        entries += tier.boundaries[i].size()
    for i in range(tier.edges.size()):
        entries += tier.edges[i].size()
    assert entries + tier.count + tier.spare_locations == tier.locations.size(), "an entry has no location"
    for handle in members:
        assert index.intervals[handle].tier == number, "an interval is in another tier"
        _check_entries(tier, &index.intervals[handle])
    return 0


cdef int _check_entries(const Tier* tier, const Interval* interval) except -1:
    cdef int32_t[MAX_LISTS] lists
    cdef int32_t i, at, count = _lists_of(tier, interval, lists)
    cdef Location location
    assert tier.locations[interval.record].position == count, "a record has the wrong length"
    for i in range(count):
        at = interval.record + 1 + i
        location = tier.locations[at]
        assert location.list == lists[i], "an interval is in the wrong list"
        if location.list < 0:
            assert tier.boundaries[~location.list][location.position].location == at, "a boundary entry has moved"
        else:
            assert tier.edges[location.list][location.position].location == at, "an edge's entry has moved"
    return 0
