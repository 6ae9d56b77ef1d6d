"""A static 16-way tree of boxes, each a list of bounds on any columns. A search errs only by finding too many.

A *lane* is one of a node's children, and in a leaf it is one box. A lane has the bounds that every box under it has,
merged. A node holds one *test* for each column and kind of bound among its lanes, which decides all 16 at once:

    NodeHeader    a link for each lane    TestHeader, its data    TestHeader, its data    ...

Boxes are split as in a k-d tree, at the mean of the coordinate that varies most. A bound gives two coordinates, its
`positions`. A box that lacks the bound lies outside all that have it, so boxes on the same columns end up together.
"""

from libc.math cimport isfinite
from libc.stdint cimport INT32_MAX, int32_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport binary_search, sort
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.matching.bounds cimport (
    ANY_OF, HAS, INSIDE, OUTSIDE, Bound, TestedColumn, codes_at, column_of, kind_of,
)
from thsub_engine._core.store.lists cimport SIGNATURE_BITS, ExactNumber, RowCodes, code_bit
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.platform cimport bit_length, prefetch, trailing_zeros
from thsub_engine._core.util.simd cimport LANES, lanes_at_least, load_floats
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SAMPLE = 24             # boxes by which a split is chosen
    LEAF_FILL = 12          # boxes in a leaf, on average
    MOST_LOPSIDED = 64      # a split that leaves under one box in so many on a side is made by halves instead
    PREFETCHED_LINES = 8    # of a node, at 64 bytes each

cdef float ABSENT = -0.5    # the first position of a bound that a box lacks; the second is 1 - ABSENT


cdef struct NodeHeader:
    uint16_t lane_count
    uint16_t is_leaf
    uint32_t test_count


# Its data is, for a range, the 16 lanes' -low and then their high, as float32; for ANY_OF, the lanes that have each bit
# of a signature, as uint16; and for HAS and LACKS, a `CodeLanes` for each code, rising.
cdef struct TestHeader:
    int32_t column
    uint16_t kind
    uint16_t lanes          # those that have such a bound; the others pass
    uint32_t words          # of data


cdef struct CodeLanes:
    code_t code
    uint32_t lanes


cdef struct LaneBound:
    Bound bound
    int lane


# The boxes whose coordinate is under `mean` go to the first part.
cdef struct Split:
    uint64_t key
    int side
    double mean
    double spread


cdef struct Part:
    Box* boxes
    Py_ssize_t count


# Searching


cdef int search_boxes(
    BoxForest* forest, const TestedColumn* columns, slot_t slot, vector[int32_t]& nodes, vector[int32_t]& handles
) except -1 nogil:
    """Append the handles of the boxes under these nodes that may hold the row. It goes level by level, in `nodes`."""
    cdef const uint32_t* words = forest.words.data()
    cdef const NodeHeader* node
    cdef const int32_t* links
    cdef uint32_t lanes
    cdef size_t at = 0
    cdef int32_t link
    cdef int line
    while at < nodes.size():
        node = <const NodeHeader*>(words + nodes[at])
        links = <const int32_t*>(node + 1)
        lanes = _passing_lanes(node, forest.origins.data(), columns, slot)
        while lanes:
            link = links[trailing_zeros(lanes)]
            lanes &= lanes - 1
            if node.is_leaf:
                handles.push_back(link)
                continue
            nodes.push_back(link)
            for line in range(PREFETCHED_LINES):
                prefetch(<const char*>(words + link) + 64 * line)
        at += 1
    return 0


cdef inline uint32_t _passing_lanes(
    const NodeHeader* node, const double* origins, const TestedColumn* columns, slot_t slot
) noexcept nogil:
    cdef code_t room[SIGNATURE_BITS]
    cdef uint32_t _, passing, lanes = (1u << node.lane_count) - 1
    cdef const TestHeader* test = <const TestHeader*>(<const int32_t*>(node + 1) + node.lane_count)
    for _ in range(node.test_count):
        if lanes & test.lanes:
            if test.kind <= OUTSIDE:
                passing = _test_numbers(test, &columns[test.column], origins[test.column], slot)
            else:
                passing = _test_codes(test, codes_at(&columns[test.column], slot, room))
            lanes &= passing | ~<uint32_t>test.lanes
            if not lanes:
                break
        test = <const TestHeader*>(<const uint32_t*>(test + 1) + test.words)
    return lanes


cdef inline uint32_t _test_numbers(
    const TestHeader* test, const TestedColumn* column, double origin, slot_t slot
) noexcept nogil:
    cdef uint32_t passing = 0
    cdef ExactNumber number
    if column.numbers != NULL:
        return _test_number(test, <float>(column.numbers.values[slot] - origin))
    if column.number_lists != NULL:
        for number in column.number_lists[0][slot]:
            passing |= _test_number(test, <float>(number.value - origin))
    return passing


cdef inline uint32_t _test_number(const TestHeader* test, float value) noexcept nogil:
    """Bounds and values are rounded alike, and rounding is monotonic, so no lane fails that should pass."""
    cdef const float* ends = <const float*>(test + 1)
    cdef uint32_t above = lanes_at_least(load_floats(ends), -value)
    cdef uint32_t below = lanes_at_least(load_floats(ends + LANES), value)
    return above & below if test.kind == INSIDE else above | below


cdef inline uint32_t _test_codes(const TestHeader* test, RowCodes row) noexcept nogil:
    cdef const CodeLanes* listed = <const CodeLanes*>(test + 1)
    cdef Py_ssize_t i, count = test.words * sizeof(uint32_t) // sizeof(CodeLanes)
    cdef uint32_t lanes = 0
    if test.kind == ANY_OF:
        while row.signature:
            lanes |= (<const uint16_t*>(test + 1))[trailing_zeros(row.signature)]
            row.signature &= row.signature - 1
        return lanes
    if test.kind == HAS:
        for i in range(count):
            if not (row.signature & code_bit(listed[i].code)):
                lanes |= listed[i].lanes
            elif not binary_search(row.codes, row.codes + row.count, listed[i].code):
                lanes |= listed[i].lanes
    else:
        for i in range(row.count):
            lanes |= _lanes_of_code(listed, count, row.codes[i])
    return ~lanes


cdef inline uint32_t _lanes_of_code(const CodeLanes* listed, Py_ssize_t count, code_t code) noexcept nogil:
    while count > 1:
        listed += count // 2 if listed[count // 2].code <= code else 0
        count -= count // 2
    return listed.lanes if listed.code == code else 0


# Placing


cdef int place_bounds(BoxForest* forest, vector[Bound]& bounds, Py_ssize_t columns) except -1 nogil:
    """Set every bound's `positions`, and the origin of each column. Call it once, before any tree is built."""
    cdef vector[vector[pair[double, size_t]]] ends
    cdef Bound* bound
    cdef size_t i
    ends.resize(columns)
    forest.origins.resize(columns)
    for i in range(bounds.size()):
        bound = &bounds[i]
        bound.positions[0], bound.positions[1] = 0, 1
        if kind_of(bound.key) == ANY_OF and bound.signature:
            bound.positions[0] = <float>trailing_zeros(bound.signature) / SIGNATURE_BITS
            bound.positions[1] = <float>bit_length(bound.signature) / SIGNATURE_BITS
        elif kind_of(bound.key) <= OUTSIDE:
            _list_end(ends[column_of(bound.key)], bound, bound.low, 2 * i)
            _list_end(ends[column_of(bound.key)], bound, bound.high, 2 * i + 1)
    for i in range(ends.size()):
        if not ends[i].empty():
            _rank_ends(ends[i], bounds.data())
            forest.origins[i] = ends[i][ends[i].size() // 2].first
    return 0


cdef inline int _list_end(vector[pair[double, size_t]]& ends, Bound* bound, double end, size_t number) except -1 nogil:
    if isfinite(end):
        ends.push_back(pair[double, size_t](end, number))
    else:
        bound.positions[number % 2] = end > 0
    return 0


cdef void _rank_ends(vector[pair[double, size_t]]& ends, Bound* bounds) noexcept nogil:
    """Position ends by their rank, so that a column's unit and skew do not matter. Equal ends share the middle one."""
    cdef size_t i, start = 0, stop = 0
    sort(ends.begin(), ends.end())
    while start < ends.size():
        while stop < ends.size() and ends[stop].first == ends[start].first:
            stop += 1
        for i in range(start, stop):
            bounds[ends[i].second // 2].positions[ends[i].second % 2] = 0.5 * (start + stop) / ends.size()
        start = stop


# Building


cdef int32_t build_boxes(BoxForest* forest, Box* boxes, Py_ssize_t count, int32_t level) except -1 nogil:
    """Build a tree of at least one box, and return its root. Bounds of a lower `level` are left out."""
    cdef vector[LaneBound] shared
    return _build(forest, Part(boxes, count), level, shared, 0)


cdef inline Py_ssize_t _most_lanes() noexcept nogil:
    return sized(LANES, 3)


cdef int32_t _build(BoxForest* forest, Part whole, int32_t level, vector[LaneBound]& shared, int lane) except -1 nogil:
    """Build a subtree, and append the bounds that all its boxes share, as those of its parent's `lane`."""
    cdef Part parts[LANES]
    cdef int32_t links[LANES]
    cdef vector[LaneBound] bounds
    cdef bint is_leaf = whole.count <= _most_lanes()
    cdef int i, count = whole.count if is_leaf else _divide(whole, level, parts)
    for i in range(count):
        if is_leaf:
            links[i] = whole.boxes[i].handle
            _list_bounds(&whole.boxes[i], level, bounds, i)
        else:
            links[i] = _build(forest, parts[i], level, bounds, i)
    sort(bounds.begin(), bounds.end(), _has_lower_key)
    _merge_shared(bounds, count, shared, lane)
    if is_leaf and count == 1:  # its clauses are as quick as tests, and many inverted lists have one box
        bounds.clear()
    return _write_node(forest, NodeHeader(count, is_leaf, 0), links, bounds)


cdef inline cpp_bool _has_lower_key(const LaneBound& one, const LaneBound& other) noexcept nogil:
    return one.bound.key < other.bound.key


cdef inline int _list_bounds(const Box* box, int32_t level, vector[LaneBound]& bounds, int lane) except -1 nogil:
    cdef int32_t i
    for i in range(box.count):
        if box.bounds[i].level >= level:
            bounds.push_back(LaneBound(box.bounds[i], lane))
    return 0


cdef inline size_t _end_of_run(vector[LaneBound]& bounds, size_t start, int ignored_bits) noexcept nogil:
    """Find the first sorted bound after `start` whose key differs in more than its lowest bits."""
    cdef size_t stop = start + 1
    while stop < bounds.size() and (bounds[stop].bound.key ^ bounds[start].bound.key) >> ignored_bits == 0:
        stop += 1
    return stop


cdef int _merge_shared(vector[LaneBound]& bounds, size_t lanes, vector[LaneBound]& shared, int lane) except -1 nogil:
    cdef size_t i, stop, start = 0
    cdef Bound merged
    while start < bounds.size():
        stop, merged = _end_of_run(bounds, start, 0), bounds[start].bound
        if stop - start == lanes:
            for i in range(start + 1, stop):
                merged.low, merged.high = min(merged.low, bounds[i].bound.low), max(merged.high, bounds[i].bound.high)
                merged.signature |= bounds[i].bound.signature
            shared.push_back(LaneBound(merged, lane))
        start = stop
    return 0


cdef int _divide(Part whole, int32_t level, Part* parts) except -1 nogil:
    """Split the largest part until there is one for each lane, or each fills a leaf or a node of leaves."""
    cdef Py_ssize_t first, size, over_leaves = sized(LANES * LEAF_FILL, 6)
    cdef Py_ssize_t enough = over_leaves if whole.count > over_leaves else _most_lanes()
    cdef int i, largest = 0, count = 1
    cdef vector[LaneBound] sampled
    parts[0] = whole
    while count < _most_lanes() and parts[largest].count > enough:
        size = _sample(parts[largest], level, sampled)
        first = _partition(parts[largest], _best_split(sampled, size), level)
        parts[count] = Part(parts[largest].boxes + first, parts[largest].count - first)
        parts[largest].count = first
        count += 1
        for i in range(count):
            largest = i if parts[i].count > parts[largest].count else largest
    return count


cdef Py_ssize_t _sample(Part part, int32_t level, vector[LaneBound]& sampled) except -1 nogil:
    """List the bounds of some of the boxes, in order of key, and return how many boxes those are."""
    cdef Py_ssize_t i, size = min(part.count, <Py_ssize_t>SAMPLE)
    sampled.clear()
    for i in range(size):
        _list_bounds(&part.boxes[i * part.count // size], level, sampled, 0)
    sort(sampled.begin(), sampled.end(), _has_lower_key)
    return size


cdef Split _best_split(vector[LaneBound]& sampled, Py_ssize_t size) noexcept nogil:
    """Choose the coordinate with the greatest variance among the sampled boxes, but first those that part them.

    Without that rule, boxes on different columns are sorted by their columns alone, which prunes little: 10,000
    boxes on 3 of 20 columns then cost 3 times as much.
    """
    cdef size_t i, stop, start = 0
    cdef Split best = Split(0, 0, 0, 0)
    cdef double total, squares, offset, spread
    cdef int side
    while start < sampled.size():
        stop = _end_of_run(sampled, start, 0)
        for side in range(2):
            total = squares = 0
            for i in range(start, stop):
                offset = sampled[i].bound.positions[side] - _absent(side)
                total, squares = total + offset, squares + offset * offset
            spread = squares - total * total / size
            if stop - start == <size_t>size and _are_apart(&sampled[start], size, spread / size):
                spread += size  # more than any other coordinate has
            if spread > best.spread:
                best = Split(sampled[start].bound.key, side, _absent(side) + total / size, spread)
        start = stop
    return best


cdef inline bint _are_apart(const LaneBound* bounds, Py_ssize_t count, double variance) noexcept nogil:
    """Whether these are ranges that are narrower than the stretch over which an end with this variance lies."""
    cdef double width = 0
    cdef Py_ssize_t i
    for i in range(count):
        width += (bounds[i].bound.positions[1] - bounds[i].bound.positions[0]) / count
    return kind_of(bounds.bound.key) == INSIDE and 12 * variance > width * width + 1e-12


cdef inline double _absent(int side) noexcept nogil:
    return 1 - ABSENT if side else ABSENT


cdef inline double _coordinate(const Box* box, Split split, int32_t level) noexcept nogil:
    cdef const Bound* bound = box.bounds
    cdef int32_t count = box.count
    while count > 1:
        bound += count // 2 if bound[count // 2].key <= split.key else 0
        count -= count // 2
    if count and bound.key == split.key and bound.level >= level:
        return bound.positions[split.side]
    return _absent(split.side)


cdef Py_ssize_t _partition(Part part, Split split, int32_t level) noexcept nogil:
    """Reorder the boxes into two parts, neither empty, and return the size of the first."""
    cdef Py_ssize_t i, first = 0
    cdef Box box
    for i in range(part.count):
        if _coordinate(&part.boxes[i], split, level) < split.mean:
            box = part.boxes[i]
            part.boxes[i] = part.boxes[first]
            part.boxes[first] = box
            first += 1
    if min(first, part.count - first) > part.count // MOST_LOPSIDED:
        return first
    sort(part.boxes, part.boxes + part.count, _starts_with_lower_key)
    return part.count // 2


cdef inline cpp_bool _starts_with_lower_key(const Box& one, const Box& other) noexcept nogil:
    return other.count and (not one.count or one.bounds.key < other.bounds.key)


cdef inline Py_ssize_t _append(BoxForest* forest, const void* data, size_t size) except -1 nogil:
    """Append so many bytes, and return the word at which they start."""
    cdef size_t start = forest.words.size()
    if start > INT32_MAX:
        raise MemoryError("the index of conditions has no node numbers left")
    forest.words.resize(start + size // sizeof(uint32_t))
    memcpy(&forest.words[start], data, size)
    return start


cdef int32_t _write_node(
    BoxForest* forest, NodeHeader header, const int32_t* links, vector[LaneBound]& bounds
) except -1 nogil:
    cdef size_t stop, start = 0, node = _append(forest, &header, sizeof(header))
    _append(forest, links, header.lane_count * sizeof(int32_t))
    while start < bounds.size():
        stop = _end_of_run(bounds, start, 32 if kind_of(bounds[start].bound.key) >= HAS else 0)
        _write_test(forest, &bounds[start], stop - start)
        header.test_count, start = header.test_count + 1, stop
    memcpy(&forest.words[node], &header, sizeof(header))
    return node


cdef int _write_test(BoxForest* forest, const LaneBound* bounds, size_t count) except -1 nogil:
    cdef TestHeader test = TestHeader(column_of(bounds.bound.key), kind_of(bounds.bound.key), 0, 0)
    cdef size_t i, start = _append(forest, &test, sizeof(test)), data = forest.words.size()
    for i in range(count):
        test.lanes |= 1 << bounds[i].lane
    if test.kind <= OUTSIDE:
        _write_ranges(forest, bounds, count, forest.origins[test.column])
    elif test.kind == ANY_OF:
        _write_signatures(forest, bounds, count)
    else:
        _write_codes(forest, bounds, count)
    test.words = forest.words.size() - data
    memcpy(&forest.words[start], &test, sizeof(test))
    return 0


cdef int _write_ranges(BoxForest* forest, const LaneBound* bounds, size_t count, double origin) except -1 nogil:
    cdef float ends[2 * LANES]
    cdef size_t i
    memset(ends, 0, sizeof(ends))
    for i in range(count):
        ends[bounds[i].lane] = -<float>(bounds[i].bound.low - origin)
        ends[LANES + bounds[i].lane] = <float>(bounds[i].bound.high - origin)
    _append(forest, ends, sizeof(ends))
    return 0


cdef int _write_signatures(BoxForest* forest, const LaneBound* bounds, size_t count) except -1 nogil:
    cdef uint16_t lanes[SIGNATURE_BITS]
    cdef uint64_t bits
    cdef size_t i
    memset(lanes, 0, sizeof(lanes))
    for i in range(count):
        bits = bounds[i].bound.signature
        while bits:
            lanes[trailing_zeros(bits)] |= 1 << bounds[i].lane
            bits &= bits - 1
    _append(forest, lanes, sizeof(lanes))
    return 0


cdef int _write_codes(BoxForest* forest, const LaneBound* bounds, size_t count) except -1 nogil:
    cdef CodeLanes listed = CodeLanes(0, 0)
    cdef size_t i
    for i in range(count):
        listed.code, listed.lanes = <code_t>bounds[i].bound.key, listed.lanes | 1 << bounds[i].lane
        if i + 1 == count or bounds[i + 1].bound.key != bounds[i].bound.key:
            _append(forest, &listed, sizeof(listed))
            listed.lanes = 0
    return 0
