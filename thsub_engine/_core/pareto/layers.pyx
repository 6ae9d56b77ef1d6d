"""Pareto layers: a point's layer is one more than the highest layer among its dominators.

The distinct points are numbered in lexicographic order, so a dominator has a lower *id*. Two columns then need one
scan. For more, each column but the first is a list of ids, sorted by value and then by id, and a point dominates
another exactly if it has a lower id and comes first in every list. The lists are divided as in Jensen, "Reducing the
run-time complexity of multiobjective EAs", until bitsets are quicker.
"""

from libc.stdint cimport INT32_MAX, int32_t, uint8_t, uint16_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.bitset cimport BITSET_SIZE, Bitset, iterate
from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.platform cimport bit_length, trailing_zeros
from thsub_engine._core.util.sorting cimport Sorted, key_of, row_at, search_keys, sort_by_all_columns, sort_by_keys
from thsub_engine._core.util.threads cimport check_interrupt
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    TILE = 16               # points whose layers are searched for together; gain: 1.6x at 200K x 2
    CHECK_POINTS = 1 << 16  # scanned between two looks for Ctrl-C
    SETS = BITSET_SIZE + 1  # bitsets for each column of a block
    MAX_SOURCES = 4096      # for bitsets; dividing more gains 2.4x on a front of 100K x 4
    FIRST_COLUMNS = 10      # ANDed before looking whether any point is left; gain: 1.3x at 32 columns

# Points below the id `split` are *sources*, whose layers are final. The others are *targets*, whose layers may rise.
# Either kind is *early* or *late*: in the first or the second half of the last list.
cdef enum:
    EARLY_SOURCES = 1
    EARLY_TARGETS = 2
    LATE_SOURCES = 4
    LATE_TARGETS = 8


# Some points, listed once for each column that is still to be compared.
cdef cppclass SortedLists:
    Buffer[int32_t] ids     # the lists, end to end
    Py_ssize_t count        # of points
    int columns


cdef cppclass LayersJob:
    vector[int32_t] layers      # by id: a lower bound, until the point's own block is done
    Buffer[uint8_t] selected    # by id; scratch, like all that follow
    Buffer[int32_t] places      # by id: the point's position in the step at hand
    vector[Bitset] members      # by layer: the points of the block at hand
    vector[int32_t] lowest      # the sweep's Fenwick tree
    Sorted order


# Sources in blocks of BITSET_SIZE, highest layer first. A point's *place* is its position there; targets follow.
cdef cppclass SourceIndex:
    Py_ssize_t sources
    int columns
    Buffer[int32_t] ids         # by place
    Buffer[uint16_t] sorted     # by column: the sources' places, in that column's order
    Buffer[uint16_t] ranks      # by place and column: how many sources come before the point
    Buffer[uint16_t] sets       # by column and rank: which of `below` holds the block's sources before that rank
    Buffer[Bitset] below        # by column and b: the block's first b sources


cdef Bitset singles[BITSET_SIZE]  # singles[i] holds only point i, as bit i % 64 of word i // 64
cdef int single
for single in range(BITSET_SIZE):
    singles[single].words()[single // 64] = 1ULL << (single % 64)


cdef int find_layers(Points points, int32_t* layers) except -1 nogil:
    cdef Py_ssize_t i, distinct = 0
    cdef Buffer[int32_t] rows
    cdef LayersJob job
    cdef Sorted order
    sort_by_all_columns(points.values, points.count, points.width, &order)
    rows.resize(points.count)
    for i in range(points.count):
        rows[distinct] = row_at(&order, i)
        distinct += not order.tied[i]
    rows.resize(distinct)
    job.layers.resize(distinct)
    job.order.keys.swap(order.keys)  # their memory is used again
    job.order.spare.swap(order.spare)
    if points.width <= 2:
        _load_keys(&job, points, rows, points.width - 1)
        _scan_2d(job.order.keys.data(), distinct, job.layers.data())
    else:
        _sort_and_divide(&job, points, rows)
    distinct = 0
    for i in range(points.count):
        distinct += not order.tied[i]
        layers[row_at(&order, i)] = job.layers[distinct - 1]
    return 0


cdef int _load_keys(LayersJob* job, Points points, Buffer[int32_t]& rows, int column) except -1 nogil:
    cdef size_t i
    job.order.keys.resize(rows.size())
    for i in range(rows.size()):
        job.order.keys[i] = key_of(points.values[<Py_ssize_t>rows[i] * points.width + column])
    return 0


cdef int _scan_2d(const uint64_t* keys, Py_ssize_t count, int32_t* layers) except -1 nogil:
    """Put each point in the first layer whose keys so far are all greater than its own."""
    cdef vector[uint64_t] lowest  # by layer: its least key, less one; padded to a power of two
    cdef uint64_t found[TILE]
    cdef Py_ssize_t i, layer, size, start = 0, used = 0
    while start < count:
        size = min(TILE, count - start)
        lowest.resize(1ULL << bit_length(used + TILE), ~0ULL)
        search_keys(lowest.data(), 1ULL << bit_length(used), keys + start, size, found)
        for i in range(size):
            layer = found[i]
            while lowest[layer] < keys[start + i]:  # the search did not see the tile's own points
                layer += 1
            lowest[layer], layers[start + i], used = keys[start + i] - 1, layer, max(used, layer + 1)
        start += size
        if start % CHECK_POINTS == 0:
            check_interrupt()
    return 0


cdef int _sort_and_divide(LayersJob* job, Points points, Buffer[int32_t]& rows) except -1 nogil:
    cdef Py_ssize_t i, count = rows.size()
    cdef SortedLists lists
    cdef int j
    lists.count, lists.columns = count, points.width - 1
    lists.ids.resize(count * lists.columns)
    for j in range(lists.columns):
        _load_keys(job, points, rows, j + 1)
        sort_by_keys(&job.order)
        for i in range(count):
            lists.ids[j * count + i] = row_at(&job.order, i)
    job.selected.resize(count)
    job.places.resize(count)
    return _finish(job, &lists, 0)


cdef int _finish(LayersJob* job, SortedLists* lists, int32_t first) except -1 nogil:
    """Make final the layers of consecutive ids from `first`, which all lower ids have raised. Uses up `lists`."""
    cdef Py_ssize_t block = sized(BITSET_SIZE, 4)
    cdef int32_t split = first + (lists.count + block - 1) // block // 2 * block
    cdef SortedLists sources, targets
    if lists.count <= block:
        return _finish_block(job, lists, first)
    _partition(lists, split, split - first, &sources, &targets)
    _finish(job, &sources, first)
    _raise_targets(job, lists, split)
    return _finish(job, &targets, split)


cdef int _partition(
    SortedLists* lists, int32_t split, Py_ssize_t count, SortedLists* sources, SortedLists* targets
) except -1 nogil:
    """Copy the lists of the `count` sources, and those of the targets."""
    sources.count, targets.count = count, lists.count - count
    sources.columns = targets.columns = lists.columns
    sources.ids.resize(sources.count * lists.columns + 1)  # one spare, for the branch-free loop
    targets.ids.resize(targets.count * lists.columns + 1)
    cdef Py_ssize_t i, below = 0
    cdef int32_t point
    for i in range(lists.count * lists.columns):
        point = lists.ids[i]
        sources.ids[below] = targets.ids[i - below] = point
        below += point < split
    return 0


cdef int _select(
    LayersJob* job, SortedLists* lists, int32_t split, int kinds, int columns, SortedLists* chosen
) except -1 nogil:
    """Set `chosen`, which may be `lists` itself, to the first `columns` lists of these kinds of point."""
    cdef Py_ssize_t i, kept = 0, count = 0, total = lists.count
    cdef const int32_t* ids = lists.ids.data() + (lists.columns - 1) * total
    cdef uint8_t* selected = job.selected.data()
    cdef int32_t point
    for i in range(total):
        point = ids[i]
        selected[point] = kinds >> (2 * (i >= total // 2) + (point >= split)) & 1
        count += selected[point]
    if chosen != lists:
        chosen.ids.resize(count * columns + 1)  # one spare, for the branch-free loop
    chosen.count, chosen.columns = count, columns
    if count == 0 or (chosen == lists and count == total):
        return 0
    cdef int32_t* target = chosen.ids.data()
    ids = lists.ids.data()
    for i in range(total * columns):
        point = target[kept] = ids[i]
        kept += selected[point]
    return 0


cdef int _finish_block(LayersJob* job, SortedLists* lists, int32_t first) except -1 nogil:
    """Do as `_finish`, for points that fit one bitset."""
    cdef Bitset dominators[BITSET_SIZE]
    cdef Bitset before
    cdef int32_t* layers = job.layers.data() + first
    cdef int32_t point, layer, step, end = 0
    cdef Py_ssize_t i, count = lists.count
    cdef int j
    for j in range(lists.columns):
        before.clear()
        for i in range(count):
            point = lists.ids[j * count + i] - first
            dominators[point] = dominators[point] & before if j else before
            before = before | singles[point]
    for i in range(count):
        # The layers that hold a dominator are consecutive from the lower bound, so gallop (gain: 1.4x on a chain).
        # `members` has no higher id yet, so the first column needs no test.
        layer, step = layers[i], 1
        while step:
            if layer + step <= end and (dominators[i] & job.members[layer + step - 1]).any():
                layer, step = layer + step, 2 * step
            else:
                step = step > 1
        layers[i], end = layer, max(end, layer + 1)
        if <size_t>end > job.members.size():
            job.members.resize(<size_t>end + TILE)
        job.members[layer] = job.members[layer] | singles[i]
    for i in range(count):
        job.members[layers[i]].clear()
    return 0


cdef int _raise_targets(LayersJob* job, SortedLists* lists, int32_t split) except -1 nogil:
    """Raise each target's layer above those of the sources that come before it in every list. Uses up `lists`."""
    cdef Py_ssize_t i, sources
    cdef SortedLists half
    while True:
        check_interrupt()
        sources = 0
        for i in range(lists.count):
            sources += lists.ids[i] < split
        if sources == 0 or sources == lists.count:
            return 0
        if lists.columns == 2:  # gain: 3.3x at 100K x 3
            return _raise_by_sweep(job, lists, split)
        if sources <= sized(MAX_SOURCES, 10):  # gain: 5.9x at 20K x 5
            return _raise_by_bitsets(job, lists, split, sources)
        _select(job, lists, split, EARLY_SOURCES | EARLY_TARGETS, lists.columns, &half)
        _raise_targets(job, &half, split)
        _select(job, lists, split, LATE_SOURCES | LATE_TARGETS, lists.columns, &half)
        _raise_targets(job, &half, split)
        _select(job, lists, split, EARLY_SOURCES | LATE_TARGETS, lists.columns - 1, lists)


cdef int _raise_by_sweep(LayersJob* job, SortedLists* lists, int32_t split) except -1 nogil:
    """Scan the first of two lists. A Fenwick tree over layers, highest first, has their least places in the second."""
    cdef int32_t* layers = job.layers.data()
    cdef int32_t* places = job.places.data()
    cdef const int32_t* ids = lists.ids.data()
    cdef int32_t point, place, low = INT32_MAX, high = 0
    cdef Py_ssize_t i, node, step, count = lists.count
    for i in range(count):
        point = ids[count + i]
        places[point], low, high = i, min(low, layers[point]), max(high, layers[point])
    cdef Py_ssize_t size = 1LL << bit_length(high - low + 1)
    job.lowest.clear()
    job.lowest.resize(size, INT32_MAX)
    cdef int32_t* lowest = job.lowest.data()
    for i in range(count):
        point = ids[i]
        place = places[point]
        if point < split:
            node = high - layers[point] + 1
            while node < size and lowest[node] > place:
                lowest[node] = place
                node += node & -node
        else:
            node, step = 0, size >> 1
            while step:
                node += step & -<Py_ssize_t>(lowest[node + step] > place)
                step >>= 1
            layers[point] = max(layers[point], high - node + 1)  # no change if the search ran past `low`
    return 0


cdef int _raise_by_bitsets(LayersJob* job, SortedLists* lists, int32_t split, Py_ssize_t sources) except -1 nogil:
    """Look each target up in one block of sources after another, until one holds a dominator."""
    cdef Py_ssize_t i, tried, start = 0, left = lists.count - sources, block = sized(BITSET_SIZE, 4)
    cdef int32_t* layers = job.layers.data()
    cdef Buffer[int32_t] open  # the places of the targets with no dominator yet
    cdef SourceIndex index
    cdef int32_t point, found
    _rank_sources(job, lists, split, sources, &index)
    open.resize(left)
    for i in range(left):
        open[i] = sources + i
    while left and start < sources:
        _index_block(&index, start, min(block, sources - start))
        tried, left = left, 0
        for i in range(tried):
            found = _first_dominator(&index, open[i])
            if found < 0:
                open[left] = open[i]
                left += 1
            else:
                point = index.ids[open[i]]
                layers[point] = max(layers[point], layers[index.ids[start + found]] + 1)
        start += block
    return 0


cdef int _rank_sources(
    LayersJob* job, SortedLists* lists, int32_t split, Py_ssize_t sources, SourceIndex* index
) except -1 nogil:
    """Give each point its place, and fill all of `index` but what belongs to one block."""
    cdef Py_ssize_t i, rank = 0, count = lists.count
    cdef int j, columns = lists.columns
    cdef int32_t* places = job.places.data()
    cdef const int32_t* ids = lists.ids.data()
    cdef uint16_t* in_order
    cdef int32_t place
    index.sources, index.columns = sources, columns
    index.ids.resize(count)
    index.sorted.resize(sources * columns + 1)
    index.ranks.resize(count * columns)
    index.sets.resize((sources + 1) * columns)
    index.below.resize(SETS * columns)
    for i in range(count):
        place = rank if ids[i] < split else sources + i - rank
        index.ids[place], places[ids[i]] = ids[i], place
        rank += ids[i] < split
    job.order.keys.resize(sources)
    for i in range(sources):
        job.order.keys[i] = INT32_MAX - job.layers[index.ids[i]]
    sort_by_keys(&job.order)
    for i in range(sources):
        places[index.ids[row_at(&job.order, i)]] = i
    for i in range(count):
        index.ids[places[ids[i]]] = ids[i]
    for j in range(columns):
        rank, in_order = 0, index.sorted.data() + j * sources
        for i in range(count):
            place = places[ids[j * count + i]]
            in_order[rank], index.ranks[<Py_ssize_t>place * columns + j] = place, rank
            rank += place < sources
    return 0


cdef void _index_block(SourceIndex* index, size_t start, size_t size) noexcept nogil:
    """Fill `sets` and `below` for the sources in `size` places from `start`."""
    cdef Py_ssize_t i, at, sources = index.sources
    cdef uint16_t members[SETS]
    cdef const uint16_t* in_order
    cdef uint16_t* sets
    cdef Bitset* below
    cdef Bitset before
    cdef size_t member
    cdef int j
    for j in range(index.columns):
        in_order, sets, at = index.sorted.data() + j * sources, index.sets.data() + j * (sources + 1), 0
        for i in range(sources):
            member = in_order[i] - start
            sets[i], members[at] = at, member
            at += member < size
        sets[sources], below = at, index.below.data() + j * SETS
        before.clear()
        below[0] = before
        for i in range(at):
            before = before | singles[members[i]]
            below[i + 1] = before


cdef inline int32_t _first_dominator(SourceIndex* index, Py_ssize_t place) noexcept nogil:
    """Return the position in the block of the first source that dominates this target, or -1."""
    cdef const uint16_t* ranks = index.ranks.data() + place * index.columns
    cdef const uint16_t* sets = index.sets.data()
    cdef const Bitset* below = index.below.data()
    cdef Bitset found = below[sets[ranks[0]]]
    cdef int j
    for j in range(1, index.columns):
        sets += index.sources + 1
        below += SETS
        found = found & below[sets[ranks[j]]]
        if j >= FIRST_COLUMNS and not found.any():
            return -1
    if not found.any():
        return -1
    cdef Bitset copy = found  # so that `found` can stay in registers
    j = trailing_zeros(iterate(copy.words()).filled)
    return 64 * j + trailing_zeros(copy.words()[j])
