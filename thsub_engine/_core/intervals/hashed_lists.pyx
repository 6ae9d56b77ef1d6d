"""Hashed Multiple Lists (Lee, Lee and Ryu), for floats, with insertion and deletion.

The number line is cut into cells at quantiles of the bounds, and an order-keeping hash finds a value's cell. Eight
cells make a block, in which a list of four levels has edges of 1, 2, 4 and 8 cells; blocks of blocks go on from
there. An interval lies on the fewest edges that cover its whole cells, and in the boundary list of a cell that it
covers in part. So a search copies one edge of each level, and tests one short list.

No boundary list grows long: an interval that would crowd one goes to a smaller tier, with cells of its own. Tiers
merge as they fill, or once searching them apart has cost as much as merging. Steady bounds keep to one tier, and so
do bounds that drift evenly, for which empty cells are cut ahead.

With n intervals, a search costs O(log n + hits) in each of O(log n) tiers. A change costs O(log n), plus its share
of refitting. A call that runs out of memory has changed nothing, except that `erase` has erased.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, uint32_t
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport leading_zeros, prefetch, trailing_zeros
from thsub_engine._core.util.sorting cimport key_of
from thsub_engine._core.intervals.cells cimport (
    MAX_BOUNDARY,
    MAX_INTERVALS,
    Interval,
    Partial,
    Place,
    Tier,
    Whole,
    cell_of,
    edge_over,
    fit_cells,
    ordinal_t,
)
from thsub_engine._core.util.tuning cimport sized

from thsub_engine._core.errors import LimitError


cdef enum:
    MAX_LISTS = 64     # of one interval: two edges of each level, and two boundary lists
    MAX_TIERS = 32
    GROUP = 16         # values whose searches overlap
    REFIT_COST = 16    # of one interval, in searches of a tier

ctypedef fused Entry:
    Whole
    Partial


cdef inline Py_ssize_t _bounds_in_cell() noexcept nogil:
    return sized(12, 2)


@cython.final
cdef class HashedLists:
    def __cinit__(self):
        self.first_free = -1

    cdef int32_t insert(self, double low, double high, int32_t tag) except -1 nogil:
        cdef Interval interval = Interval(key_of(low), key_of(high), tag, 0, 0)
        cdef int32_t handle
        check_room(self, 1)
        _settle(self)
        _make_handles(self, 1)
        handle = self.first_free
        while not _try_to_file(self, &interval, handle):
            interval.tier += 1
        _take_handle(self, interval)
        return handle

    cdef int erase(self, int32_t handle) except -1 nogil:
        _withdraw(self, handle)
        return _settle(self)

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
            assert self.intervals[handle].tier == -1, "a free handle is filed"
            handle = self.intervals[handle].run
            free += 1
        for t in range(self.tiers.size()):
            _check_tier(self, t)
            held += self.tiers[t].count
        assert held == self.count == <Py_ssize_t>self.intervals.size() - free, "a handle is lost"


cdef int insert_many(
    HashedLists index, const double* lows, const double* highs, const int32_t* tags, Py_ssize_t count, int32_t* handles
) except -1 nogil:
    cdef vector[int32_t] newcomers
    cdef Py_ssize_t i, done = 0
    check_room(index, count)
    try:
        if count <= index.count or count < _bounds_in_cell():
            for i in range(count):
                handles[i] = index.insert(lows[i], highs[i], tags[i])
                done += 1
        else:
            newcomers.reserve(count + index.count)
            _make_handles(index, count)
            for i in range(count):
                handles[i] = _take_handle(index, Interval(key_of(lows[i]), key_of(highs[i]), tags[i], -1, 0))
                newcomers.push_back(handles[i])
                done += 1
            _refit(index, 0, newcomers)
        done = 0
    finally:
        for i in range(done):
            _withdraw(index, handles[i])
    return 0


cdef int stab_many(
    HashedLists index, const double* values, Py_ssize_t count, vector[int32_t]& tags, size_t* ends
) except -1 nogil:
    cdef vector[int32_t] members
    cdef Py_ssize_t start = 0
    if index.tiers.size() > 1:
        index.detours += count * (index.tiers.size() - 1)
        if index.detours > REFIT_COST * index.count:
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
    """A bound on the hits in a cell, whose lists start on their way to the cache."""
    cdef const char* boundary = <const char*>tier.boundaries[cell].data()
    cdef size_t line, total = tier.boundaries[cell].size()
    cdef uint32_t levels = tier.levels
    cdef vector[Whole]* edge
    if total:
        for line in range(5):
            prefetch(boundary + 64 * line)
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        prefetch(edge.data())
        total += edge.size()
        levels &= levels - 1
    return total


cdef inline int32_t* _write_hits(Tier* tier, int32_t cell, ordinal_t key, int32_t* out) noexcept nogil:
    cdef const Partial* partials = tier.boundaries[cell].data()
    cdef const Whole* wholes
    cdef vector[Whole]* edge
    cdef uint32_t levels = tier.levels
    cdef size_t i, count
    for i in range(tier.boundaries[cell].size()):
        out[0] = partials[i].tag
        out += key - partials[i].low <= partials[i].width
    while levels:
        edge = &tier.edges[edge_over(cell, trailing_zeros(levels))]
        wholes, count = edge.data(), edge.size()
        for i in range(count):
            out[i] = wholes[i].tag
        out += count
        levels &= levels - 1
    return out


# Filing and withdrawing one interval

cdef int check_room(HashedLists index, Py_ssize_t count) except -1 nogil:
    if index.count + count > MAX_INTERVALS:
        with gil:
            raise LimitError(f"an index holds at most {MAX_INTERVALS:,} intervals; this makes {index.count + count:,}")
    return 0


cdef inline int _make_handles(HashedLists index, Py_ssize_t count) except -1 nogil:
    """See that so many handles are free."""
    cdef Py_ssize_t handle, known = index.intervals.size()
    if known < index.count + count:
        index.intervals.resize(index.count + count)
        for handle in range(index.count + count - 1, known - 1, -1):
            _free_handle(index, handle)
    return 0


cdef inline int32_t _take_handle(HashedLists index, Interval interval) noexcept nogil:
    cdef int32_t handle = index.first_free
    index.first_free = index.intervals[handle].run
    index.intervals[handle] = interval
    index.count += 1
    return handle


cdef inline void _free_handle(HashedLists index, int32_t handle) noexcept nogil:
    index.intervals[handle].tier = -1
    index.intervals[handle].run = index.first_free
    index.first_free = handle


cdef inline int _lists_of(const Tier* tier, const Interval* interval, int32_t* lists) noexcept nogil:
    """Name the lists in which an interval belongs, boundary lists first, and return how many they are."""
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
        level = min(trailing_zeros(cell | (1 << 30)), 63 - leading_zeros(end - cell))
        lists[count] = edge_over(cell, level)
        count += 1
        cell += 1 << level
    return count


cdef inline int _try_to_file(HashedLists index, Interval* interval, int32_t handle) except -1 nogil:
    """File an interval in its tier, unless that would crowd a boundary list of a tier too new to refit."""
    cdef int32_t[MAX_LISTS] lists
    cdef vector[int32_t] nobody
    cdef Tier* tier
    cdef int i, count
    if <size_t>interval.tier == index.tiers.size():
        _refit(index, interval.tier, nobody)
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
            if 2 * tier.filed <= tier.count:
                return False
            _refit(index, interval.tier, nobody)
            return _try_to_file(index, interval, handle)
    interval.run = _open_run(tier, handle, lists, count)
    _attach(tier, interval, interval.run)
    tier.filed += 1
    return True


cdef inline int _make_room(vector[Entry]& entries) except -1 nogil:
    if entries.size() == entries.capacity():
        entries.reserve(2 * entries.size() + 2)
    return 0


cdef inline int32_t _open_run(Tier* tier, int32_t handle, const int32_t* lists, int count) except -1 nogil:
    cdef int32_t run
    cdef int i
    if tier.spare_runs.size() <= <size_t>count:
        tier.spare_runs.resize(count + 1, -1)
    run = tier.spare_runs[count]
    if run < 0:
        run = tier.places.size()
        tier.places.resize(run + count + 1)
    else:
        tier.spare_runs[count] = ~tier.places[run].list - 1
        tier.spare_places -= count + 1
    tier.places[run] = Place(handle, count)
    for i in range(count):
        tier.places[run + 1 + i].list = lists[i]
    return run


cdef inline int _attach(Tier* tier, const Interval* interval, int32_t run) except -1 nogil:
    """Put an interval into the lists that its run names, all of which have room."""
    cdef int32_t place, name
    for place in range(run + 1, run + 1 + tier.places[run].position):
        name = tier.places[place].list
        if name < 0:
            tier.places[place].position = tier.boundaries[~name].size()
            tier.boundaries[~name].push_back(Partial(interval.low, interval.high - interval.low, interval.tag, place))
        else:
            tier.places[place].position = tier.edges[name].size()
            tier.edges[name].push_back(Whole(interval.tag, place))
            tier.levels |= ~name & (name + 1)
    tier.count += 1
    return 0


cdef inline int _withdraw(HashedLists index, int32_t handle) except -1 nogil:
    cdef Interval* interval = &index.intervals[handle]
    if interval.tier >= 0:
        _detach(&index.tiers[interval.tier], interval.run)
    _free_handle(index, handle)
    index.count -= 1
    return 0


cdef inline int _detach(Tier* tier, int32_t run) except -1 nogil:
    cdef Place* places = tier.places.data()
    cdef int32_t place, count = places[run].position
    for place in range(run + 1, run + 1 + count):
        if places[place].list < 0:
            _take_out(tier.boundaries[~places[place].list], places[place].position, places)
        else:
            _take_out(tier.edges[places[place].list], places[place].position, places)
    places[run].list = ~(tier.spare_runs[count] + 1)
    tier.spare_runs[count] = run
    tier.spare_places += count + 1
    tier.count -= 1
    return 0


cdef inline int _take_out(vector[Entry]& entries, int32_t position, Place* places) except -1 nogil:
    entries[position] = entries.back()
    places[entries[position].place].position = position
    entries.pop_back()
    if entries.capacity() > 4 * entries.size() + 32:
        entries.shrink_to_fit()  # keeps the old memory if there is no new
    return 0


# Refitting

cdef inline int _settle(HashedLists index) except -1 nogil:
    """Refit the first tier that has doubled, dwindled or overflowed, with all after it."""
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
            or 2 * tier.spare_places > <Py_ssize_t>tier.places.size() + 8 * slack
        ):
            return _refit(index, t, members)
    return 0


cdef int _refit(HashedLists index, size_t first, vector[int32_t]& members) except -1 nogil:
    """Replace the tiers from `first` on by one, which holds their intervals and `members`."""
    cdef Tier tier
    cdef size_t t, run = 0
    cdef int32_t handle
    for t in range(first, index.tiers.size()):
        _list_members(&index.tiers[t], members)
    fit_cells(&tier, index.intervals.data(), members, _bounds_in_cell(), index.falling, index.rising)
    _fill(&tier, index.intervals.data(), members)
    index.tiers.resize(first + 1)
    for handle in members:
        index.intervals[handle].tier, index.intervals[handle].run = first, run
        run += 1 + tier.places[run].position
    index.tiers[first] = move(tier)
    if first == 0:
        index.detours = 0
    return 0


cdef int _list_members(const Tier* tier, vector[int32_t]& members) except -1 nogil:
    cdef size_t run = 0
    while run < tier.places.size():
        if tier.places[run].list >= 0:
            members.push_back(tier.places[run].list)
        run += 1 + tier.places[run].position
    return 0


cdef int _fill(Tier* tier, const Interval* intervals, vector[int32_t]& members) except -1 nogil:
    """File the members in a new tier. Each list is allocated once, next to its neighbours."""
    cdef int32_t[MAX_LISTS] lists
    cdef int32_t handle, name, run = 0, cells = tier.tops.size()
    cdef vector[int32_t] sizes
    cdef int i, count
    tier.levels = tier.spare_places = tier.count = tier.filed = 0
    tier.fitted = members.size()
    sizes.resize(3 * cells)
    for handle in members:
        count = _lists_of(tier, &intervals[handle], lists)
        _open_run(tier, handle, lists, count)
        for i in range(count):
            sizes[cells + lists[i]] += 1
    tier.boundaries.resize(cells)
    for name in range(cells):
        tier.boundaries[name].reserve(sizes[cells + ~name] * 3 // 2)
    tier.edges.resize(<size_t>4 << (63 - leading_zeros(cells)))
    for name in range(2 * cells):
        tier.edges[name].reserve(sizes[cells + name] * 3 // 2)
    for handle in members:
        _attach(tier, &intervals[handle], run)
        run += 1 + tier.places[run].position
    return 0


# For tests and benchmarks

cdef size_t _tier_bytes(const Tier* tier) noexcept:
    cdef size_t i, total = tier.tops.capacity() * sizeof(ordinal_t) + tier.places.capacity() * sizeof(Place)
    total += (tier.directory.capacity() + tier.spare_runs.capacity()) * sizeof(int32_t)
    for i in range(tier.boundaries.size()):
        total += sizeof(vector[Partial]) + tier.boundaries[i].capacity() * sizeof(Partial)
    for i in range(tier.edges.size()):
        total += sizeof(vector[Whole]) + tier.edges[i].capacity() * sizeof(Whole)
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
        assert <Py_ssize_t>tier.boundaries[i].size() <= sized(MAX_BOUNDARY, 10), "a boundary list is crowded"
        entries += tier.boundaries[i].size()
    for i in range(tier.edges.size()):
        entries += tier.edges[i].size()
    assert entries + tier.count + tier.spare_places == tier.places.size(), "an entry has no place"
    for handle in members:
        assert index.intervals[handle].tier == number, "an interval is in another tier"
        _check_entries(tier, &index.intervals[handle])
    return 0


cdef int _check_entries(const Tier* tier, const Interval* interval) except -1:
    cdef int32_t[MAX_LISTS] lists
    cdef int32_t i, at, count = _lists_of(tier, interval, lists)
    cdef Place place
    assert tier.places[interval.run].position == count, "a run has the wrong length"
    for i in range(count):
        at = interval.run + 1 + i
        place = tier.places[at]
        assert place.list == lists[i], "an interval is in the wrong list"
        if place.list < 0:
            assert tier.boundaries[~place.list][place.position].place == at, "a boundary entry has moved"
        else:
            assert tier.edges[place.list][place.position].place == at, "an edge's entry has moved"
    return 0
