from libc.stdint cimport INT64_MIN, int32_t, int64_t
from libcpp.algorithm cimport reverse, swap
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates, same
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.slot_map cimport erase, fetch, list_present
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.operators.dominance.forest cimport (
    Node, add_siblings, adopt, cut_out, fetch_neighbours, first_child, hand_over, may_have_twins, node_of, plant,
    release,
)
from thsub_engine._core.operators.dominance.pointset cimport (
    NO_POINT, Search, add_point, check_points, is_alive, is_marked, next_above, next_below, pack, remove_point,
    set_mark, start_search, values_at,
)
from thsub_engine._core.operators.dominance.thinning cimport nest_orphans, thin_arrivals
from thsub_engine._core.operators.dominance.tiles cimport TILE, Tile, load_tile, search_from_tile, take_dominated
from thsub_engine._core.operators.dominance.workspace cimport Workspace, read_row
from thsub_engine._core.types cimport NEVER, NO_SLOT, Step, slot_t


cdef int step_band(Band* band, Workspace* space, const Step* step, Py_ssize_t rows) except -1 nogil:
    # Counts only fall and then only rise, so a row that is withdrawn cannot return within the step.
    band.index.width = space.width
    _fetch_band(band)
    space.stirred = False
    space.orphans.clear()
    space.withdrawn.clear()
    space.touched.clear()
    _take_departures(band, space, step.departures, step.departed)
    _take_arrivals(band, space, step)
    band.retests = max(-2 * rows, min(rows, band.retests - sized(2, 0) * step.arrived))
    if not space.orphans.empty():
        _take_orphans(band, space)
    return 0


cdef int tidy_band(Band* band, Workspace* space) except -1 nogil:
    cdef vector[int32_t] moves
    cdef size_t i
    cdef Point* point
    cdef slot_t slot
    if band.index.extent <= sized(4, 2) * <Py_ssize_t>band.index.size + sized(64, 0):
        return 0
    pack(&band.index, moves)
    for i in range(0, moves.size(), 2):
        point = &band.points[moves[i + 1]]
        swap[Point](point[0], band.points[moves[i]])
        for slot in point.rows:
            node_of(&space.forest, slot).before = -2 - moves[i + 1]
    band.points.resize(band.index.extent)
    band.points.shrink_to_fit()
    return 0


cdef inline void _fetch_band(Band* band) noexcept nogil:
    """One band among many is out of the cache; its misses may as well overlap."""
    prefetch(band.index.marked.data())
    prefetch(band.index.alive.data())
    prefetch(band.index.values.data())
    prefetch(band.index.cuts.data())
    prefetch(band.points.data())


cdef int _take_departures(Band* band, Workspace* space, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """The points' rows go last, so that no row that departs is an orphan."""
    cdef size_t i, of_points = 0
    cdef slot_t slot
    space.leaving.clear()
    list_present(&space.forest, slots, count, space.leaving)
    for i in range(space.leaving.size()):
        if i + 2 * AHEAD < space.leaving.size():
            prefetch(node_of(&space.forest, space.leaving[i + 2 * AHEAD]))
            fetch_neighbours(&space.forest, space.leaving[i + AHEAD])
        slot = space.leaving[i]
        if node_of(&space.forest, slot).before < 0:
            space.leaving[of_points] = slot
            of_points += 1
        else:
            cut_out(&space.forest, slot)
            erase(&space.forest, slot)
    for i in range(of_points):
        _leave_point(band, space, space.leaving[i])
    return 0


cdef int _take_arrivals(Band* band, Workspace* space, const Step* step) except -1 nogil:
    cdef vector[slot_t] kept
    if step.arrived > 1 and thin_arrivals(space, step, kept):
        reverse(kept.begin(), kept.end())  # a row that stays long is the better witness
        return _offer(band, space, kept.data(), kept.size(), False)
    return _offer(band, space, step.arrivals, step.arrived, False)


cdef int _take_orphans(Band* band, Workspace* space) except -1 nogil:
    """Where the same rows are orphaned again and again, as on a worsening trend, they first go under each other."""
    cdef vector[slot_t] batch
    while not space.orphans.empty():
        batch.clear()
        batch.swap(space.orphans)
        add_siblings(&space.forest, batch)
        band.retests += batch.size()
        if band.retests > 0:
            nest_orphans(space, batch)
        _offer(band, space, batch.data(), batch.size(), True)
    batch.swap(space.orphans)
    return 0


cdef int _offer(Band* band, Workspace* space, const slot_t* slots, Py_ssize_t count, bint planted) except -1 nogil:
    """Find the places of new rows, or of roots with their trees."""
    cdef Tile tile
    cdef Search search
    cdef int64_t expiries[TILE]
    cdef Py_ssize_t i, done = 0
    cdef int32_t found
    cdef bint is_fickle
    while done < count:
        done += load_tile(&tile, space, &band.index, slots + done, count - done)
        for i in range(done, min(count, done + TILE) if space.facts.keyed else 0):
            fetch(&space.forest, slots[i])  # none is dropped, and their slots lie anywhere
        is_fickle = not _shelter_under_favourite(band, space, &tile, planted)
        for i in range(tile.count):
            expiries[i] = _last_step(space, tile.slots[i])
        for i in range(tile.count):
            search_from_tile(&search, &tile, i, &band.index, True, &space.tests)
            found = next_above(&search)
            if found != NO_POINT and not search.equal:
                _shelter(space, &band.points[found], tile.slots[i], expiries[i], planted)
                band.favourite = found if is_fickle else band.favourite
                continue
            if not planted:
                plant(&space.forest, tile.slots[i])
            if found == NO_POINT:
                found = _point_for(band, space, search.probe)
            _join_point(band, space, found, tile.slots[i])
    return 0


cdef inline bint _shelter_under_favourite(Band* band, Workspace* space, Tile* tile, bint planted) except -1 nogil:
    """One exact test is cheaper than a search. Returns whether that settled most of the tile."""
    cdef slot_t taken[TILE]
    cdef Py_ssize_t i, count
    if band.favourite >= band.index.extent or not is_marked(&band.index, band.favourite):
        return False
    space.tests += tile.count
    count = take_dominated(tile, values_at(&band.index, band.favourite), space.width, taken)
    for i in range(count):
        _shelter(space, &band.points[band.favourite], taken[i], _last_step(space, taken[i]), planted)
    return count > 2 * tile.count


cdef inline int64_t _last_step(const Workspace* space, slot_t slot) noexcept nogil:
    """The row's expiry, which is read only where rows can be dropped."""
    return space.facts.expiry[slot] if _drops_rows(space) else NEVER


cdef inline bint _drops_rows(const Workspace* space) noexcept nogil:
    """Whether a shield is sure to stand until its last row expires."""
    return not space.facts.keyed and (space.k == 1 or not space.facts.windowed)


cdef inline int _shelter(
    Workspace* space, const Point* shield, slot_t slot, int64_t expiry, bint planted
) except -1 nogil:
    cdef bint outlasted = expiry <= shield.until
    if not planted:
        if outlasted:
            return 0
        plant(&space.forest, slot)
    elif outlasted and node_of(&space.forest, slot).children == 0:
        erase(&space.forest, slot)
        return 0
    adopt(&space.forest, shield.bearer, slot, False)
    return 0


cdef int32_t _point_for(Band* band, Workspace* space, const double* values) except -1 nogil:
    """The point with these values, made if need be. No shield dominates or equals them."""
    cdef Search search
    cdef int32_t position, dominators = 0
    cdef Point* point
    if space.k > 1:
        start_search(&search, &band.index, values, True, &space.tests)
        while (position := next_above(&search)) != NO_POINT:
            if search.equal:
                return position
            dominators += band.points[position].rows.size()
    position = add_point(&band.index, values)
    band.points.resize(band.index.extent)
    point = &band.points[position]
    point.until, point.dominators, point.bearer = INT64_MIN, dominators, NO_SLOT
    return position


cdef int _join_point(Band* band, Workspace* space, int32_t position, slot_t slot) except -1 nogil:
    cdef Point* point = &band.points[position]
    cdef Node* node = node_of(&space.forest, slot)
    if space.touched.empty() or space.touched.back() != position:
        space.touched.push_back(position)
    space.stirred = True
    point.rows.push_back(slot)
    node.before = -2 - position
    _seat(space, point, point.rows.size() - 1, slot)
    if _drops_rows(space):
        point.until = max(point.until, space.facts.expiry[slot])
    if may_have_twins(node) or not _is_shield(point, space):
        release(&space.forest, slot, space.orphans)
    if point.bearer == NO_SLOT:
        point.bearer = slot
    else:
        hand_over(&space.forest, slot, point.bearer)
    if not _is_shield(point, space):
        _count_arrival(band, space, position)
    elif not is_marked(&band.index, position):
        _raise_shield(band, space, position)
    return 0


cdef int _leave_point(Band* band, Workspace* space, slot_t slot) except -1 nogil:
    cdef Node* node = node_of(&space.forest, slot)
    cdef int32_t position = -2 - node.before
    cdef Point* point = &band.points[position]
    cdef slot_t last = point.rows.back()
    if point.announced:
        point.announced -= 1
        space.withdrawn.push_back(slot)
    space.stirred = True
    point.rows.pop_back()
    if last != slot:
        _seat(space, point, node.after, last)
    if point.bearer == slot and not point.rows.empty():
        point.bearer = point.rows.back()
        hand_over(&space.forest, slot, point.bearer)
    if not is_marked(&band.index, position):
        _count_departure(band, space, position)
    elif point.rows.empty() or not _is_shield(point, space):
        _lower_shield(band, space, position)
    erase(&space.forest, slot)
    if point.rows.empty():
        _vacate(band, position)
    elif point.rows.capacity() > 8 * point.rows.size() + 8:
        point.rows.shrink_to_fit()
    return 0


cdef inline bint _is_shield(const Point* point, const Workspace* space) noexcept nogil:
    return point.dominators + <int64_t>point.rows.size() >= space.k


cdef int _count_arrival(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """A point that is no shield has gained a row."""
    cdef vector[int32_t] risen
    cdef Search search
    cdef Point* point
    cdef int32_t below
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_below(&search)) != NO_POINT:
        point = &band.points[below]
        point.dominators += 1
        if point.dominators == space.k:
            space.touched.push_back(below)
        if point.dominators + <int64_t>point.rows.size() == space.k:
            risen.push_back(below)
    for below in risen:
        if is_alive(&band.index, below):
            _raise_shield(band, space, below)
    return 0


cdef int _count_departure(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """A point that is no shield has lost a row."""
    cdef Search search
    cdef Point* point
    cdef int32_t below
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_below(&search)) != NO_POINT:
        point = &band.points[below]
        if point.dominators == space.k:
            space.touched.push_back(below)
        if point.dominators + <int64_t>point.rows.size() == space.k:
            _lower_shield(band, space, below)
        point.dominators -= 1
    return 0


cdef int _raise_shield(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """The points that it dominates go under it. So do all that they dominate, so no other count changes."""
    cdef Search search
    cdef Point* point
    cdef int32_t below
    cdef slot_t slot
    set_mark(&band.index, position, True)
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_below(&search)) != NO_POINT:
        point = &band.points[below]
        space.withdrawn.insert(space.withdrawn.end(), point.rows.begin(), point.rows.begin() + point.announced)
        for slot in point.rows:
            if slot != point.bearer:
                adopt(&space.forest, point.bearer, slot, True)
        _shelter(space, &band.points[position], point.bearer, _last_step(space, point.bearer), True)
        _vacate(band, below)
    return 0


cdef inline int _lower_shield(Band* band, Workspace* space, int32_t position) except -1 nogil:
    set_mark(&band.index, position, False)
    return release(&space.forest, band.points[position].bearer, space.orphans)


cdef int _vacate(Band* band, int32_t position) except -1 nogil:
    cdef Point* point = &band.points[position]
    point.rows.clear()
    if point.rows.capacity() > 8:
        point.rows.shrink_to_fit()
    point.announced = point.score = point.standing = point.precision = 0
    return remove_point(&band.index, position)


cdef void _seat(Workspace* space, Point* point, Py_ssize_t index, slot_t slot) noexcept nogil:
    """Put a row at this index of the point's rows, or, if they are a heap by place, where it belongs from there."""
    cdef const int64_t* place = space.facts.tie_break
    cdef Py_ssize_t other, count = point.rows.size()
    while space.by_place:
        other = (index - 1) >> 1
        if index == 0 or place[point.rows[other]] < place[slot]:
            other = 2 * index + 1
            other += other + 1 < count and place[point.rows[other + 1]] < place[point.rows[other]]
            if other >= count or place[slot] < place[point.rows[other]]:
                break
        point.rows[index] = point.rows[other]
        node_of(&space.forest, point.rows[index]).after = index
        index = other
    point.rows[index] = slot
    node_of(&space.forest, slot).after = index


cdef Py_ssize_t check_band(Band* band, Workspace* space) except -1:
    cdef int32_t position
    cdef Py_ssize_t rows = 0
    check_points(&band.index)
    for position in range(band.index.extent):
        assert is_alive(&band.index, position) != band.points[position].rows.empty(), "a point has no rows"
        if is_alive(&band.index, position):
            _check_dominators(band, space, position)
            rows += _check_rows(band, space, position)
    return rows


cdef int _check_dominators(Band* band, Workspace* space, int32_t position) except -1:
    cdef const double* values = values_at(&band.index, position)
    cdef int32_t other, dominators = 0
    for other in range(band.index.extent):
        if is_alive(&band.index, other) and other != position:
            assert not same(values_at(&band.index, other), values, space.width), "two points are equal"
            if dominates(values_at(&band.index, other), values, space.width):
                assert not is_marked(&band.index, other), "a shield dominates a point"
                dominators += band.points[other].rows.size()
    assert dominators == band.points[position].dominators, "a count of dominators is wrong"
    assert is_marked(&band.index, position) == _is_shield(&band.points[position], space), "a shield's mark is wrong"
    return 0


cdef Py_ssize_t _check_rows(Band* band, Workspace* space, int32_t position) except -1:
    cdef Point* point = &band.points[position]
    cdef double values[MAX_WIDTH]
    cdef Py_ssize_t i
    cdef Node* node
    for i in range(<Py_ssize_t>point.rows.size()):
        node = node_of(&space.forest, point.rows[i])
        read_row(space, point.rows[i], values)
        assert same(values, values_at(&band.index, position), space.width), "a row is in the wrong point"
        assert node.before == -2 - position and node.after == i, "a row has lost its seat"
        assert not may_have_twins(node), "a row may be under its equal, which is a point"
        assert node.children == 0 or point.rows[i] == point.bearer and _is_shield(point, space), "a false witness"
        if space.by_place and i:
            assert space.facts.tie_break[point.rows[(i - 1) // 2]] < space.facts.tie_break[point.rows[i]], "the heap is broken"
    return point.rows.size() + _check_descendants(space, point.bearer)


cdef Py_ssize_t _check_descendants(Workspace* space, slot_t root) except -1:
    cdef double upper[MAX_WIDTH]
    cdef double lower[MAX_WIDTH]
    cdef vector[slot_t] found = [root]
    cdef size_t done = 0
    cdef slot_t child, previous
    cdef Node* parent
    while done < found.size():
        parent = node_of(&space.forest, found[done])
        read_row(space, found[done], upper)
        child = first_child(parent)
        while child >= 0:
            read_row(space, child, lower)
            assert dominates(upper, lower, space.width) or (
                may_have_twins(parent) and same(upper, lower, space.width)
            ), "a row is not dominated by its parent"
            found.push_back(child)
            previous, child = child, node_of(&space.forest, child).after
            assert child >= 0 or child == ~found[done], "a list of children ends at the wrong parent"
            assert node_of(&space.forest, child if child >= 0 else first_child(parent)).before == previous, "a bad link"
        done += 1
    return found.size() - 1
