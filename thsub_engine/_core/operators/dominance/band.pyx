"""Applies arrivals and departures to a `Band`. Read the invariants in `band.pxd` first."""

from libcpp.algorithm cimport lexicographical_compare, remove, swap

from thsub_engine._core.operators.dominance.bitmap_index cimport (
    NO_POINT, STRIDE, IndexSearch, add_point, check_index, compact_index, is_alive, is_marked, next_dominated,
    next_dominator, rebuild_index, remove_point, set_mark, start_search, values_at,
)
from thsub_engine._core.operators.dominance.forest cimport (
    ForestNode, add_root, attach, detach_children, detach_first_children, expand_sibling_lists, first_child,
    may_have_equal_child, move_children, next_in_ring, node_of, unlink,
)
from thsub_engine._core.operators.dominance.loading cimport PointRow, find_point_rows
from thsub_engine._core.operators.dominance.nesting cimport nest_orphans
from thsub_engine._core.operators.dominance.panes cimport filter_arrivals
from thsub_engine._core.operators.dominance.tiles cimport TILE, RowTile, load_tile, search_from_tile, take_dominated
from thsub_engine._core.operators.dominance.workspace cimport Workspace, load_values, read_row, wins_tie
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, dominates, same
from thsub_engine._core.types cimport NO_SLOT, Step, slot_t
from thsub_engine._core.util.slot_map cimport erase, list_present
from thsub_engine._core.util.threads cimport check_interrupt
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    RETESTS_PER_ARRIVAL = 2  # more than this, on average, and orphans are nested
    MIN_LOADED = 2048        # rows; a new band takes fewer one by one
    LARGE_BAND = 1 << 19     # rows; with fewer, testing all of a witness's children again is no long pause
    NESTED_AT_ONCE = 4096    # children
    ROWS_A_CHECK = 1024      # for Ctrl-C; a multiple of TILE


cdef int step_band(Band* band, Workspace* space, const Step* step, Py_ssize_t rows) except -1 nogil:
    """Apply a step, after which the group has `rows` rows, and report what changed in the workspace.

    Departures come first. So counts only fall and then only rise, and a withdrawn row cannot return within the step.
    """
    band.index.width, band.is_large = space.width, rows > sized(LARGE_BAND, 40)
    space.points_changed = False
    space.orphans.clear()
    space.withdrawn.clear()
    space.touched.clear()
    _remove_departures(band, space, step.departures, step.departed)
    _place_arrivals(band, space, step)
    # Clamped, so that the balance reflects about the last window of rows.
    band.excess_retests = max(-2 * rows, min(rows, band.excess_retests - sized(RETESTS_PER_ARRIVAL, 0) * step.arrived))
    if not space.orphans.empty():
        _place_orphans(band, space)
    return 0


cdef int compact_band(Band* band, Workspace* space) except -1 nogil:
    """Give back memory if three quarters of the positions are vacant. This moves points."""
    cdef vector[int32_t] moves
    cdef size_t i
    cdef BandPoint* point
    cdef slot_t slot
    if band.index.extent <= sized(4, 2) * <Py_ssize_t>band.index.size + sized(64, 0):
        return 0
    compact_index(&band.index, moves)
    for i in range(0, moves.size(), 2):
        point = &band.points[moves[i + 1]]
        swap[BandPoint](point[0], band.points[moves[i]])
        for slot in point.rows:
            node_of(&space.forest, slot).previous = -2 - moves[i + 1]
    band.points.resize(band.index.extent)
    band.points.shrink_to_fit()
    return 0


cdef int _remove_departures(Band* band, Workspace* space, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """Remove the rows below witnesses first, and then the points' rows, so that no departure becomes an orphan."""
    cdef size_t i, of_points = 0
    cdef slot_t slot
    space.leaving.clear()
    list_present(&space.forest, slots, count, space.leaving)
    for slot in space.leaving:
        if node_of(&space.forest, slot).previous < 0:  # in a point
            space.leaving[of_points] = slot
            of_points += 1
        else:
            unlink(&space.forest, slot)
            erase(&space.forest, slot)
    for i in range(of_points):
        _leave_point(band, space, space.leaving[i])
        if i % ROWS_A_CHECK == ROWS_A_CHECK - 1:
            check_interrupt()
    return 0


cdef int _place_arrivals(Band* band, Workspace* space, const Step* step) except -1 nogil:
    cdef const slot_t* slots = step.arrivals
    cdef Py_ssize_t i, count = step.arrived
    cdef vector[slot_t] kept
    if filter_arrivals(space, step, kept):
        slots, count = kept.data(), kept.size()
    for i in range(count):
        add_root(&space.forest, slots[i])
    if band.index.extent == 0 and count >= sized(MIN_LOADED, 4):
        return _load_rows(band, space, slots, count)
    return _place_rows(band, space, slots, count, 0)


cdef int _load_rows(Band* band, Workspace* space, const slot_t* slots, Py_ssize_t count) except -1 nogil:
    """Fill a new band: first its points, which the one-shot kernels find, and then the forest.

    Placing each row of a wide front would search all that came before it. Gain: 50x on a front of 200,000 rows.
    """
    cdef vector[PointRow] found
    cdef vector[slot_t] others
    cdef PointRow one
    cdef Points rows
    cdef int32_t position = 0
    load_values(space, slots, count, &rows)
    find_point_rows(rows, space.k, found, &space.tests)
    others.insert(others.end(), slots, slots + count)
    for one in found:
        if not one.repeats:
            position = _new_point(band, rows.values + <Py_ssize_t>one.row * rows.width, one.dominators)
        _add_row(band, space, position, slots[one.row])
        set_mark(&band.index, position, _is_witness(&band.points[position], space))
        others[one.row] = NO_SLOT
    rebuild_index(&band.index)
    others.erase(remove(others.begin(), others.end(), <slot_t>NO_SLOT), others.end())
    return _place_rows(band, space, others.data(), others.size(), band.index.extent)


cdef int _place_orphans(Band* band, Workspace* space) except -1 nogil:
    """Place the rows whose witness is gone, each with its subtree. One that becomes a point may orphan its children.

    If the same rows are orphaned again and again, they are first nested under each other. That prevents a cliff:
    deleting the best of 20K rows, again and again, is 17x slower without it. Always nesting would cost 1.3x.
    """
    cdef vector[slot_t] batch
    while not space.orphans.empty():
        batch.clear()
        batch.swap(space.orphans)
        expand_sibling_lists(&space.forest, batch)
        band.excess_retests += batch.size()
        if band.excess_retests > 0:
            nest_orphans(space, batch)
        _place_rows(band, space, batch.data(), batch.size(), 0)
    batch.swap(space.orphans)  # hands back the memory, for the next step
    return 0


cdef int _place_rows(
    Band* band, Workspace* space, const slot_t* slots, Py_ssize_t count, int32_t in_order
) except -1 nogil:
    """Put each of these arrivals or orphans under a witness that dominates it, or failing that into a point.

    The first `in_order` points are in falling lexicographic order.
    """
    cdef RowTile tile
    cdef IndexSearch search
    cdef Py_ssize_t i, done = 0
    cdef int32_t found
    cdef bint keep_best
    while done < count:
        done += load_tile(&tile, space, &band.index, slots + done, count - done)
        keep_best = _try_best_witness(band, space, &tile)
        for i in range(tile.count):
            search_from_tile(&search, &tile, i, &band.index, True, &space.tests)
            if in_order > sized(64 * STRIDE, 0):
                search.word = _first_not_after(band, search.probe, in_order) // (64 * STRIDE) * STRIDE
            found = next_dominator(&search)
            if found == NO_POINT:
                _join_point(band, space, _point_for(band, space, search.probe), tile.slots[i])
            elif search.equal:
                _join_point(band, space, found, tile.slots[i])
            else:
                attach(&space.forest, band.points[found].root, tile.slots[i], False)
                _note_children(band, space, found, 1)
                band.best_witness = band.best_witness if keep_best else found
        if done % ROWS_A_CHECK == 0:
            check_interrupt()
    return 0


cdef int32_t _first_not_after(Band* band, const double* values, int32_t in_order) noexcept nogil:
    """Return the first of the ordered points that can dominate these values, since it does not sort after them."""
    cdef int32_t middle, low = 0, high = in_order, width = band.index.width
    cdef const double* point
    while low < high:
        middle = low + (high - low) // 2
        point = values_at(&band.index, middle)
        if lexicographical_compare(values, values + width, point, point + width):
            low = middle + 1
        else:
            high = middle
    return low


cdef inline bint _try_best_witness(Band* band, Workspace* space, RowTile* tile) except -1 nogil:
    """Move the tile's rows that `best_witness` dominates under it, and return whether those were over two thirds.

    One exact test is cheaper than a search. Gain: 1.2x for upserts, and for a slide of 1.
    """
    cdef slot_t taken[TILE]
    cdef Py_ssize_t i, count
    if band.best_witness >= band.index.extent or not is_marked(&band.index, band.best_witness):
        return False
    space.tests += tile.count
    count = take_dominated(tile, values_at(&band.index, band.best_witness), space.width, taken)
    for i in range(count):
        attach(&space.forest, band.points[band.best_witness].root, taken[i], False)
    _note_children(band, space, band.best_witness, count)
    return count > 2 * tile.count


cdef inline int _note_children(Band* band, Workspace* space, int32_t position, Py_ssize_t count) except -1 nogil:
    """Count a witness's new children, and in a large band nest them from time to time.

    The witness then has few children to orphan. That prevents a pause: 0.3 s at 10,000,000 rows.
    """
    if band.is_large:
        band.points[position].unnested += count
        if band.points[position].unnested >= sized(NESTED_AT_ONCE, 6):
            _nest_children(space, &band.points[position])
    return 0


cdef int _nest_children(Workspace* space, BandPoint* witness) except -1 nogil:
    cdef vector[slot_t] children
    cdef slot_t child
    detach_first_children(&space.forest, witness.root, witness.unnested, children)
    nest_orphans(space, children)
    for child in children:
        attach(&space.forest, witness.root, child, False)
    # Those that are left take part again, unless they are so many that they would cost more than the new ones.
    witness.unnested = children.size() if 2 * <int32_t>children.size() < witness.unnested else 0
    return 0


cdef int32_t _point_for(Band* band, Workspace* space, const double* values) except -1 nogil:
    """Return the position of the point with these values, adding it if need be. No witness dominates or equals them."""
    cdef IndexSearch search
    cdef int32_t position, dominators = 0
    if space.k > 1:
        start_search(&search, &band.index, values, True, &space.tests)
        while (position := next_dominator(&search)) != NO_POINT:
            if search.equal:
                return position
            dominators += band.points[position].rows.size()
    return _new_point(band, values, dominators)


cdef inline int32_t _new_point(Band* band, const double* values, int32_t dominators) except -1 nogil:
    cdef int32_t position = add_point(&band.index, values)
    band.points.resize(band.index.extent)
    band.points[position].dominators, band.points[position].root = dominators, NO_SLOT
    return position


cdef int _join_point(Band* band, Workspace* space, int32_t position, slot_t slot) except -1 nogil:
    """Add a root of the forest to a point, and update the counts of the points that it dominates."""
    _add_row(band, space, position, slot)
    if not _is_witness(&band.points[position], space):
        _count_arrival(band, space, position)
    elif not is_marked(&band.index, position):
        _become_witness(band, space, position)
    return 0


cdef int _add_row(Band* band, Workspace* space, int32_t position, slot_t slot) except -1 nogil:
    cdef BandPoint* point = &band.points[position]
    cdef ForestNode* node = node_of(&space.forest, slot)
    if space.touched.empty() or space.touched.back() != position:
        space.touched.push_back(position)
    space.points_changed = True
    point.rows.push_back(slot)
    node.previous = -2 - position
    _store_row(space, point, point.rows.size() - 1, slot)
    # Only a witness may have rows below it, and those must be strictly dominated.
    if may_have_equal_child(node) or not _is_witness(point, space):
        detach_children(&space.forest, slot, space.orphans)
    if point.root == NO_SLOT:
        point.root = slot
    else:
        move_children(&space.forest, slot, point.root)
    return 0


cdef int _leave_point(Band* band, Workspace* space, slot_t slot) except -1 nogil:
    """Remove a departing row from its point, and update the counts of the points that it dominated."""
    cdef ForestNode* node = node_of(&space.forest, slot)
    cdef int32_t position = -2 - node.previous
    cdef BandPoint* point = &band.points[position]
    cdef slot_t last = point.rows.back()
    if point.published:
        point.published -= 1
        space.withdrawn.push_back(slot)
    space.points_changed = True
    point.rows.pop_back()
    if last != slot:
        _store_row(space, point, node.next, last)
    if point.root == slot and not point.rows.empty():
        point.root = point.rows.back()
        move_children(&space.forest, slot, point.root)
    if not is_marked(&band.index, position):
        _count_departure(band, space, position)
    elif point.rows.empty() or not _is_witness(point, space):
        _cease_witness(band, space, position)
    erase(&space.forest, slot)
    if point.rows.empty():
        _remove_point(band, position)
    elif point.rows.capacity() > 8 * point.rows.size() + 8:
        point.rows.shrink_to_fit()
    return 0


cdef inline bint _is_witness(const BandPoint* point, const Workspace* space) noexcept nogil:
    return point.dominators + <int64_t>point.rows.size() >= space.k


cdef int _count_arrival(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Add a dominator to each point that this one dominates, which may make witnesses of them."""
    cdef vector[int32_t] new_witnesses
    cdef IndexSearch search
    cdef BandPoint* point
    cdef int32_t below
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_dominated(&search)) != NO_POINT:
        point = &band.points[below]
        point.dominators += 1
        if point.dominators == space.k:
            space.touched.push_back(below)
        if point.dominators + <int64_t>point.rows.size() == space.k:
            new_witnesses.push_back(below)
    for below in new_witnesses:
        if is_alive(&band.index, below):
            _become_witness(band, space, below)
    return 0


cdef int _count_departure(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Take a dominator from each point that this one dominates, which may end their being witnesses."""
    cdef IndexSearch search
    cdef BandPoint* point
    cdef int32_t below
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_dominated(&search)) != NO_POINT:
        point = &band.points[below]
        if point.dominators == space.k:
            space.touched.push_back(below)
        if point.dominators + <int64_t>point.rows.size() == space.k:
            _cease_witness(band, space, below)
        point.dominators -= 1
    return 0


cdef int _become_witness(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Mark a point as a witness, and move the points that it dominates into the forest below it.

    Whatever they dominate moves too, so no count of a remaining point changes.
    """
    cdef IndexSearch search
    cdef BandPoint* point
    cdef int32_t below
    cdef slot_t slot
    set_mark(&band.index, position, True)
    start_search(&search, &band.index, values_at(&band.index, position), False, &space.tests)
    while (below := next_dominated(&search)) != NO_POINT:
        point = &band.points[below]
        space.withdrawn.insert(space.withdrawn.end(), point.rows.begin(), point.rows.begin() + point.published)
        for slot in point.rows:
            if slot != point.root:
                attach(&space.forest, point.root, slot, True)
        attach(&space.forest, band.points[position].root, point.root, False)
        _remove_point(band, below)
    return 0


cdef inline int _cease_witness(Band* band, Workspace* space, int32_t position) except -1 nogil:
    """Unmark a witness, and make orphans of its children."""
    set_mark(&band.index, position, False)
    return detach_children(&space.forest, band.points[position].root, space.orphans)


cdef int _remove_point(Band* band, int32_t position) except -1 nogil:
    """Remove a point. Its rows have left, or moved below a witness."""
    cdef BandPoint* point = &band.points[position]
    point.rows.clear()
    if point.rows.capacity() > 8:
        point.rows.shrink_to_fit()
    point.unnested = point.published = point.score = point.status = point.precision = 0
    return remove_point(&band.index, position)


cdef void _store_row(Workspace* space, BandPoint* point, Py_ssize_t index, slot_t slot) noexcept nogil:
    """Put a row at this index of the point's rows; with `ordered_rows`, move it on to restore the heap."""
    cdef Py_ssize_t other, count = point.rows.size()
    while space.ordered_rows:
        other = (index - 1) >> 1
        if index == 0 or wins_tie(space, point.rows[other], slot):
            other = 2 * index + 1
            other += other + 1 < count and wins_tie(space, point.rows[other + 1], point.rows[other])
            if other >= count or wins_tie(space, slot, point.rows[other]):
                break
        point.rows[index] = point.rows[other]
        node_of(&space.forest, point.rows[index]).next = index
        index = other
    point.rows[index] = slot
    node_of(&space.forest, slot).next = index


cdef Py_ssize_t check_band(Band* band, Workspace* space) except -1:
    """Assert the invariants, and return how many rows of the forest belong to this band."""
    cdef int32_t position
    cdef Py_ssize_t rows = 0
    check_index(&band.index)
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
                assert not is_marked(&band.index, other), "a witness dominates a point"
                dominators += band.points[other].rows.size()
    assert dominators == band.points[position].dominators, "a count of dominators is wrong"
    assert is_marked(&band.index, position) == _is_witness(&band.points[position], space), "a witness's mark is wrong"
    return 0


cdef Py_ssize_t _check_rows(Band* band, Workspace* space, int32_t position) except -1:
    cdef BandPoint* point = &band.points[position]
    cdef double values[MAX_WIDTH]
    cdef Py_ssize_t i
    cdef ForestNode* node
    for i in range(<Py_ssize_t>point.rows.size()):
        node = node_of(&space.forest, point.rows[i])
        read_row(space, point.rows[i], values)
        assert same(values, values_at(&band.index, position), space.width), "a row is in the wrong point"
        assert node.previous == -2 - position and node.next == i, "a row does not know its point"
        assert not may_have_equal_child(node), "a row may be under its equal, which is a point"
        assert node.children == 0 or point.rows[i] == point.root and _is_witness(point, space), "a false witness"
        if space.ordered_rows and i:
            assert wins_tie(space, point.rows[(i - 1) // 2], point.rows[i]), "the heap is broken"
    return point.rows.size() + _check_descendants(space, point.root)


cdef Py_ssize_t _check_descendants(Workspace* space, slot_t top) except -1:
    """Check the tree below `top`, and return how many rows it has."""
    cdef double upper[MAX_WIDTH]
    cdef double lower[MAX_WIDTH]
    cdef vector[slot_t] found = [top]
    cdef size_t done = 0
    cdef slot_t child, previous
    cdef ForestNode* parent
    while done < found.size():
        parent = node_of(&space.forest, found[done])
        read_row(space, found[done], upper)
        child = first_child(parent)
        while child >= 0:
            read_row(space, child, lower)
            assert dominates(upper, lower, space.width) or (
                may_have_equal_child(parent) and same(upper, lower, space.width)
            ), "a row is not dominated by its parent"
            found.push_back(child)
            previous, child = child, node_of(&space.forest, child).next
            assert child >= 0 or child == ~found[done], "a list of children ends at the wrong parent"
            assert next_in_ring(&space.forest, child).previous == previous, "a link is wrong"
        done += 1
    return found.size() - 1
