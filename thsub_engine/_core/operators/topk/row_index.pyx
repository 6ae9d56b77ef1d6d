"""All rows of one group, for refills to search: the newest in a queue, and the others in a k-d tree.

Putting a row in the tree and taking it out costs as much as scoring it dozens of times, and most streams seldom refill.
So rows wait in the queue (7x, one query on drifting values) until searches come often enough to pay for the tree (6x,
falling scores). Each row is then scanned a bounded number of times, and a search's cost does not grow with the window.

The tree keeps slots only, with a bounding box at each node. It orders rows by value and then by tie-break, so equal
rows divide evenly, and a departing row is found by its values. A subtree that grows lopsided is built again. A box may
be larger than its rows need, until a search meets it and calls `tighten`.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libcpp.algorithm cimport nth_element
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport WORST_TIE, Ties, better_tie, names_rows, tie_of, tie_t, wins_tie
from thsub_engine._core.operators.topk.query_set cimport QuerySet, ties_of
from thsub_engine._core.types cimport NO_SLOT, slot_t
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    NOT_FOUND = 2   # instead of a row's BUFFERED bit
    SLACK = 4       # the queue grows by one part in this many, and is compacted when as many are tombstones
    SMALL_QUEUE = 8  # refs that a queue always has room to grow by
    LONG_QUEUE = 1 << 16  # refs, from which a compaction is spread over departures
    TURNS_AT_ONCE = 256  # of such a compaction
    SAMPLE = 15     # rows from which a split is chosen
    LOPSIDED = 8    # a child must hold one in this many of its parent's rows


# The queue


cdef int remove_each(
    RowIndex* rows, const QuerySet* queries, const slot_t* slots, Py_ssize_t count, vector[slot_t]& buffered
) except -1 nogil:
    """Remove rows that may be anywhere, and append those that some buffer may hold to `buffered`."""
    cdef Py_ssize_t i
    for i in range(count):
        if _remove(rows, queries, slots[i]):
            buffered.push_back(slots[i])
    return 0


cdef inline int _remove(RowIndex* rows, const QuerySet* queries, slot_t slot) except -1 nogil:
    """Remove a row, or leave a tombstone if it is inside the queue. Returns whether some buffer may hold it."""
    rows.count -= 1
    if queued(rows) and slot_of(rows.queue[rows.head]) == slot and rows.tombstones.empty():
        rows.head += 1
        return rows.queue[rows.head - 1] & BUFFERED
    cdef int buffered = NOT_FOUND if rows.tree.root == NULL else _tree_remove(&rows.tree, queries, slot)
    if buffered != NOT_FOUND:
        return buffered
    rows.tombstones.push_back(slot)
    if rows.compaction.get() != NULL:
        _compact_by_bitmap(rows, sized(TURNS_AT_ONCE, 5))
    elif SLACK * <Py_ssize_t>rows.tombstones.size() > queued(rows):
        if queued(rows) > sized(LONG_QUEUE, 8) and _suits_bitmap(rows, queries.facts.capacity):
            _start_compaction(rows, queries.facts.capacity)
        else:
            compact_queue(rows)
    return BUFFERED


cdef int prepare_search(RowIndex* rows, const QuerySet* queries) except -1 nogil:
    """Compact the queue, and move its rows to the tree if scanning them has become the dearer way."""
    compact_queue(rows)
    record_scans(rows, 1)
    rows.scanned += queued(rows)
    # Rows that were scanned under three times, a short queue and a small group are not worth the tree.
    cdef bint often = scans_often(rows) and rows.scanned > 3 * queued(rows)
    if often and queued(rows) > sized(32, 0) and rows.count > sized(256, 4):
        _tree_insert(&rows.tree, queries, rows.queue.data() + rows.head, queued(rows))
        rows.queue.release()
        rows.head = rows.scanned = 0
    return 0


cdef int list_rows(RowIndex* rows, const QuerySet* queries, vector[row_ref_t]& refs) except -1 nogil:
    compact_queue(rows)
    refs.assign(rows.queue.begin() + rows.head, rows.queue.end())
    return 0 if rows.tree.root == NULL else _gather(rows.tree.root, queries, refs)


cdef int sample_rows(RowIndex* rows, const QuerySet* queries, Py_ssize_t count, vector[slot_t]& slots) except -1 nogil:
    """List up to `count` evenly spaced slots. A few may be of departed rows, and now hold any values."""
    cdef Py_ssize_t i, n, total = rows.count + rows.tombstones.size()
    count = min(count, total)
    for i in range(count):
        n = i * total // count
        if n < queued(rows):
            slots.push_back(slot_of(rows.queue[rows.head + n]))
        else:
            slots.push_back(_nth_in_tree(rows.tree.root, queries, n - queued(rows)))
    return 0


cdef int resize_queue(RowIndex* rows, Py_ssize_t count) except -1 nogil:
    """Move the queue to the start of an array that has room for `count` more rows, and little to spare."""
    cdef size_t needed = queued(rows) + count
    rows.queue.drop_front(rows.head)
    rows.head = 0
    if not needed + needed // (2 * SLACK) <= rows.queue.capacity() <= 2 * (needed + SMALL_QUEUE):
        rows.queue.set_capacity(needed + needed // SLACK + SMALL_QUEUE)
    return 0


cdef int compact_queue(RowIndex* rows) except -1 nogil:
    """Drop the refs that have tombstones. A slot that was reused has several refs, and only the last can be live."""
    cdef row_ref_t greatest = 0
    cdef size_t i
    if rows.compaction.get() != NULL:
        _compact_by_bitmap(rows, PY_SSIZE_T_MAX)
    if rows.tombstones.empty():
        return 0
    for i in range(<size_t>rows.head, rows.queue.size()):
        greatest = max(greatest, rows.queue[i])
    if _suits_bitmap(rows, slot_of(greatest)):
        _start_compaction(rows, slot_of(greatest))
        _compact_by_bitmap(rows, PY_SSIZE_T_MAX)
    else:
        _compact_by_hashing(rows)
    rows.tombstones.release()
    return 0


cdef inline bint _suits_bitmap(const RowIndex* rows, Py_ssize_t greatest) noexcept nogil:
    return greatest <= sized(128, 2) * queued(rows)  # at most two words of bitmap for each row


cdef int _start_compaction(RowIndex* rows, slot_t greatest) except -1 nogil:
    cdef vector[uint64_t] live
    live.resize(greatest // 64 + 1)
    cdef Compaction* state = new Compaction()
    state.live.swap(live)
    state.tombstones, state.refs, state.done, state.first_kept = rows.tombstones.size(), queued(rows), 0, queued(rows)
    rows.compaction.reset(state)
    return 0


cdef void _compact_by_bitmap(RowIndex* rows, Py_ssize_t turns) noexcept nogil:
    """Compact by parity: a slot is live if its refs and tombstones are odd in number (1.13x, upserts, one query)."""
    cdef Compaction* state = rows.compaction.get()
    cdef Py_ssize_t read = state.tombstones + state.refs, total = read + state.refs
    cdef Py_ssize_t i, first = state.first_kept, start = state.done, stop = start + min(turns, total - start)
    cdef row_ref_t* refs = rows.queue.data() + rows.head
    cdef uint64_t* live = state.live.data()
    cdef uint32_t slot
    cdef uint64_t bit
    for i in range(start, min(stop, state.tombstones)):
        slot = rows.tombstones[i]
        live[slot // 64] ^= 1ULL << slot % 64
    for i in range(max(start - state.tombstones, 0), min(stop - state.tombstones, state.refs)):
        slot = slot_of(refs[i])
        live[slot // 64] ^= 1ULL << slot % 64
    for i in range(total - max(start, read) - 1, total - stop - 1, -1):
        slot = slot_of(refs[i])
        bit = live[slot // 64] & 1ULL << slot % 64
        live[slot // 64] ^= bit
        refs[first - 1] = refs[i]
        first -= bit != 0
    state.done, state.first_kept = stop, first
    if stop == total:
        rows.head += first
        rows.tombstones.drop_front(state.tombstones)
        rows.compaction.reset()


cdef int _compact_by_hashing(RowIndex* rows) except -1 nogil:
    """Compact by counting each slot's tombstones in a hash table, which is a third full at most."""
    cdef vector[pair[slot_t, uint32_t]] counts
    cdef pair[slot_t, uint32_t]* cell
    cdef size_t i, kept = 0
    cdef slot_t slot
    counts.resize(3 * rows.tombstones.size(), pair[slot_t, uint32_t](NO_SLOT, 0))
    for slot in rows.tombstones:
        cell = _find_cell(counts, slot)
        cell.first = slot
        cell.second += 1
    for i in range(<size_t>rows.head, rows.queue.size()):
        cell = _find_cell(counts, slot_of(rows.queue[i]))
        rows.queue[kept] = rows.queue[i]
        kept += cell.second == 0
        cell.second -= cell.second != 0
    rows.queue.resize(kept)
    rows.head = 0
    return 0


cdef inline pair[slot_t, uint32_t]* _find_cell(vector[pair[slot_t, uint32_t]]& counts, slot_t slot) noexcept nogil:
    """The slot's cell in an open-addressed table, or the free cell that it would take."""
    cdef size_t at = <uint64_t>(<uint32_t>slot * <uint32_t>0x9E3779B1U) * counts.size() >> 32  # Fibonacci hashing
    while counts[at].first != slot and counts[at].first != NO_SLOT:
        at = at + 1 if at + 1 < counts.size() else 0
    return &counts[at]


# The k-d tree


cdef int _tree_insert(RowTree* tree, const QuerySet* queries, row_ref_t* refs, Py_ssize_t count) except -1 nogil:
    """Add rows, in amortised O(log^2 n) each. It reorders `refs`."""
    if tree.root == NULL:
        return _build(&tree.root, NULL, queries, refs, count)
    return _insert(tree, &tree.root, queries, refs, count)


cdef int _tree_remove(RowTree* tree, const QuerySet* queries, slot_t slot) except -1 nogil:
    """Drop a row. Returns its BUFFERED bit, or NOT_FOUND."""
    cdef RowNode* leaf = tree.root
    while not is_leaf(leaf):
        leaf = leaf.children[_goes_second(leaf, queries.values[leaf.column], ties_of(queries), slot)]
    cdef row_ref_t* refs = refs_of(leaf, queries)
    cdef int32_t i, found = 0
    for i in range(leaf.count):
        found += (i + 1) * (slot_of(refs[i]) == slot)
    if found == 0:
        return NOT_FOUND
    cdef int buffered = refs[found - 1] & BUFFERED
    refs[found - 1] = refs[leaf.count - 1]
    leaf.loose = True
    cdef RowNode* node = leaf
    while node != NULL:
        node.count -= 1
        node = node.parent
    if names_rows(ties_of(queries)) and leaf.best_tie == tie_of(ties_of(queries), slot):
        tighten(leaf, queries)  # no node may name a row that has departed
    if leaf.count == 0:
        _drop_leaf(tree, leaf)
    elif leaf.parent != NULL and 2 * leaf.parent.count <= _leaf_limit(queries):
        _rebuild(tree, _link_to(tree, leaf.parent), queries, NULL, 0)
    return buffered


cdef void tighten(RowNode* leaf, const QuerySet* queries) noexcept nogil:
    """Shrink a leaf's box to its rows, and the boxes above it."""
    _measure(leaf, queries)
    cdef RowNode* node = leaf.parent
    while node != NULL and _enclose_children(node, queries):
        node = node.parent


cdef int _gather(const RowNode* node, const QuerySet* queries, vector[row_ref_t]& refs) except -1 nogil:
    """Append a subtree's refs to `refs`."""
    if is_leaf(node):
        refs.insert(refs.end(), refs_of(node, queries), refs_of(node, queries) + node.count)
        return 0
    _gather(node.children[0], queries, refs)
    return _gather(node.children[1], queries, refs)


cdef slot_t _nth_in_tree(const RowNode* node, const QuerySet* queries, Py_ssize_t n) noexcept nogil:
    while not is_leaf(node):
        if n < node.children[0].count:
            node = node.children[0]
        else:
            n -= node.children[0].count
            node = node.children[1]
    return slot_of(refs_of(node, queries)[n])


cdef void free_tree(RowTree* tree) noexcept nogil:
    _free(tree.root)
    _free(tree.unfinished)
    tree.root = tree.unfinished = NULL


cdef int check_tree(const RowTree* tree, const QuerySet* queries) except -1:
    assert tree.unfinished == NULL, "a subtree was left unfinished"
    return 0 if tree.root == NULL else _check(tree.root, NULL, queries)


cdef inline Py_ssize_t _leaf_limit(const QuerySet* queries) noexcept nogil:
    """The most rows in a leaf. It grows with the size of a box, which keeps the bytes for a row level."""
    return sized(64 + 8 * queries.values.size(), 4)


cdef inline bint _goes_second(
    const RowNode* node, const double* values, Ties ties, slot_t slot
) noexcept nogil:
    if values[slot] == node.split:
        return ties.facts.tie_break[slot] >= node.split_tie
    return values[slot] > node.split


cdef Py_ssize_t _partition(
    const RowNode* node, const QuerySet* queries, row_ref_t* refs, Py_ssize_t count
) noexcept nogil:
    """Move the first child's rows to the front, and count them."""
    cdef const double* values = queries.values[node.column]
    cdef Py_ssize_t i, firsts = 0
    cdef row_ref_t ref
    for i in range(count):
        ref = refs[i]
        refs[i] = refs[firsts]
        refs[firsts] = ref
        firsts += 1 - _goes_second(node, values, ties_of(queries), slot_of(ref))
    return firsts


cdef int _insert(
    RowTree* tree, RowNode** link, const QuerySet* queries, row_ref_t* refs, Py_ssize_t count
) except -1 nogil:
    cdef RowNode* node = link[0]
    cdef Py_ssize_t i, firsts, total = node.count + count
    if count == 0:
        return 0
    if is_leaf(node):
        if total > node.room:
            return _rebuild(tree, link, queries, refs, count)
        for i in range(count):
            refs_of(node, queries)[node.count + i] = refs[i]
        _enclose_rows(node, queries, refs, count)
    else:
        firsts = _partition(node, queries, refs, count)
        if LOPSIDED * min(node.children[0].count + firsts, node.children[1].count + count - firsts) < total:
            return _rebuild(tree, link, queries, refs, count)
        _insert(tree, &node.children[0], queries, refs, firsts)
        _insert(tree, &node.children[1], queries, refs + firsts, count - firsts)
        _enclose_children(node, queries)
    node.count = total
    return 0


cdef int _rebuild(
    RowTree* tree, RowNode** link, const QuerySet* queries, row_ref_t* more, Py_ssize_t count
) except -1 nogil:
    """Replace a subtree by a balanced one of its rows and `count` more."""
    cdef vector[row_ref_t] refs
    refs.reserve(link[0].count + count)
    _gather(link[0], queries, refs)
    refs.insert(refs.end(), more, more + count)
    _build(&tree.unfinished, link[0].parent, queries, refs.data(), refs.size())
    _free(link[0])
    link[0] = tree.unfinished
    tree.unfinished = NULL
    return 0


cdef int _build(
    RowNode** link, RowNode* parent, const QuerySet* queries, row_ref_t* refs, Py_ssize_t count
) except -1 nogil:
    cdef Py_ssize_t i, firsts, limit = _leaf_limit(queries)
    cdef Py_ssize_t room = min(count + limit // 6, limit) if count <= limit else 0  # a leaf can grow a little
    cdef RowNode* node = _new_node(parent, queries, room)
    link[0] = node
    node.count = count
    if count <= limit:
        for i in range(count):
            refs_of(node, queries)[i] = refs[i]
        _measure(node, queries)
        return 0
    _choose_split(node, queries, refs, count)
    firsts = _partition(node, queries, refs, count)
    _build(&node.children[0], node, queries, refs, firsts)
    _build(&node.children[1], node, queries, refs + firsts, count - firsts)
    _enclose_children(node, queries)
    return 0


cdef void _choose_split(RowNode* node, const QuerySet* queries, const row_ref_t* refs, Py_ssize_t count) noexcept nogil:
    """Split at the median of a jittered sample, in the next column in which the sample varies."""
    cdef pair[double, int64_t] sample[SAMPLE]  # (value, tie-break), which must sort as `_goes_second` does
    cdef Py_ssize_t i, _, size = min(count, <Py_ssize_t>SAMPLE), stride = count // size
    cdef uint64_t jitter
    cdef bint varies = False
    cdef slot_t slot
    node.column = -1 if node.parent == NULL else node.parent.column
    for _ in range(<Py_ssize_t>queries.values.size()):
        node.column = (node.column + 1) % queries.values.size()
        for i in range(size):
            jitter = (<uint64_t>(count + i) * 0x9E3779B97F4A7C15ULL) >> 32  # Fibonacci hashing
            slot = slot_of(refs[i * count // size + <Py_ssize_t>(jitter * stride >> 32)])
            sample[i].first, sample[i].second = queries.values[node.column][slot], queries.facts.tie_break[slot]
            varies |= sample[i].first != sample[0].first
        if varies:
            break
    nth_element(&sample[0], &sample[0] + size // 2, &sample[0] + size)
    node.split, node.split_tie = sample[size // 2].first, sample[size // 2].second


cdef RowNode* _new_node(RowNode* parent, const QuerySet* queries, Py_ssize_t room) except NULL nogil:
    cdef size_t box_bytes = queries.values.size() * sizeof(BoxSide)
    cdef RowNode* node = <RowNode*>malloc(sizeof(RowNode) + box_bytes + room * sizeof(row_ref_t))
    if node == NULL:
        with gil:
            raise MemoryError
    node.children[0] = node.children[1] = NULL
    node.parent, node.room = parent, room
    _empty_box(node, queries)
    return node


cdef void _free(RowNode* node) noexcept nogil:
    if node != NULL:
        _free(node.children[0])
        _free(node.children[1])
        free(node)


cdef inline RowNode** _link_to(RowTree* tree, const RowNode* node) noexcept nogil:
    return &tree.root if node.parent == NULL else &node.parent.children[node.parent.children[1] == node]


cdef void _drop_leaf(RowTree* tree, RowNode* leaf) noexcept nogil:
    """Free an empty leaf. Its sibling replaces their parent."""
    cdef RowNode* parent = leaf.parent
    cdef RowNode* sibling
    if parent == NULL:
        tree.root = NULL
    else:
        sibling = parent.children[parent.children[0] == leaf]
        sibling.parent = parent.parent
        _link_to(tree, parent)[0] = sibling
        free(parent)
    free(leaf)


cdef inline void _empty_box(RowNode* node, const QuerySet* queries) noexcept nogil:
    cdef size_t column
    for column in range(queries.values.size()):
        box_of(node)[column] = BoxSide(INFINITY, -INFINITY)
    node.best_tie = WORST_TIE
    node.loose = False


cdef void _measure(RowNode* leaf, const QuerySet* queries) noexcept nogil:
    _empty_box(leaf, queries)
    _enclose_rows(leaf, queries, refs_of(leaf, queries), leaf.count)


cdef void _enclose_rows(RowNode* leaf, const QuerySet* queries, const row_ref_t* refs, Py_ssize_t count) noexcept nogil:
    """Widen a leaf's box and `best_tie` to cover these rows."""
    cdef size_t column
    cdef Py_ssize_t i
    cdef BoxSide extent
    cdef double value
    cdef tie_t best_tie = leaf.best_tie
    for column in range(queries.values.size()):
        extent = box_of(leaf)[column]
        for i in range(count):
            value = queries.values[column][slot_of(refs[i])]
            extent = BoxSide(min(extent.low, value), max(extent.high, value))
        box_of(leaf)[column] = extent
    for i in range(count):
        best_tie = better_tie(ties_of(queries), best_tie, tie_of(ties_of(queries), slot_of(refs[i])))
    leaf.best_tie = best_tie


cdef bint _enclose_children(RowNode* node, const QuerySet* queries) noexcept nogil:
    """Set a node's box and `best_tie` from its children. Returns whether they changed."""
    cdef const BoxSide* first = box_of(node.children[0])
    cdef const BoxSide* second = box_of(node.children[1])
    cdef BoxSide* box = box_of(node)
    cdef BoxSide both
    cdef tie_t best_tie = better_tie(ties_of(queries), node.children[0].best_tie, node.children[1].best_tie)
    cdef bint changed = best_tie != node.best_tie
    cdef size_t column
    node.best_tie = best_tie
    for column in range(queries.values.size()):
        both = BoxSide(min(first[column].low, second[column].low), max(first[column].high, second[column].high))
        changed |= (both.low != box[column].low) | (both.high != box[column].high)
        box[column] = both
    return changed


cdef int _check(const RowNode* node, const RowNode* parent, const QuerySet* queries) except -1:
    cdef Py_ssize_t i
    assert node.parent == parent and node.count > 0, "a node is empty or has the wrong parent"
    if is_leaf(node):
        assert node.count <= node.room, "a leaf overflows"
        for i in range(node.count):
            _check_row(node, queries, slot_of(refs_of(node, queries)[i]))
        return 0
    assert node.count == node.children[0].count + node.children[1].count, "a node miscounts its rows"
    _check(node.children[0], node, queries)
    return _check(node.children[1], node, queries)


cdef int _check_row(const RowNode* node, const QuerySet* queries, slot_t slot) except -1:
    cdef size_t column
    cdef const RowNode* parent
    while node != NULL:
        for column in range(queries.values.size()):
            value = queries.values[column][slot]
            assert box_of(node)[column].low <= value <= box_of(node)[column].high, "a row is outside its box"
        assert not wins_tie(ties_of(queries), tie_of(ties_of(queries), slot), node.best_tie), "a wrong best tie"
        parent = node.parent
        if parent != NULL:
            side = _goes_second(parent, queries.values[parent.column], ties_of(queries), slot)
            assert parent.children[<int>side] == node, "a row is on the wrong side of a split"
        node = parent
    return 0
