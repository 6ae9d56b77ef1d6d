# R-trees of 16-way nodes, which index both the rows and the queries. The trees of one kind share an `RForest`.
#
# An *entry* is an id, some float32 *features* and 64 bits. The first features are its place, by which entries are
# grouped. A *lane* is one of a node's children, and in a leaf it is one entry. A lane bounds each feature of the entries
# under it from both sides, leaving out NaN, and has the OR of their bits. Bounds may be looser than they need to be.

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.slot_map cimport SlotMap

ctypedef int32_t node_t  # where a node starts in its forest, in cache lines

cdef enum:
    NO_NODE = -1
    LANES = 16          # a cache line holds one number for each
    HEADER_LINES = 4    # of a Node


# It is followed by a line for each feature's low bounds, and then, unless it is a leaf, one for each one's high bounds.
cdef struct Node:
    node_t parent           # or NO_NODE; in a free node, the next free one
    uint32_t used           # a bit for each lane
    int32_t edits           # that may have loosened the bounds above it
    bint is_leaf
    int32_t padding[12]
    int32_t ids[LANES]      # of its entries, or its child nodes
    uint32_t low_bits[LANES]
    uint32_t high_bits[LANES]


cdef cppclass RForest:
    Array[float] cells
    int features
    int axes                # how many of the features are a place; those are never NaN
    node_t first_free[2]    # of inner nodes, and of leaves
    SlotMap leaf_of         # by id; the caller adapts it


# Entries from which a tree is built.
cdef cppclass Entries:
    vector[slot_t] ids
    vector[float] features  # each entry's in turn
    vector[uint64_t] bits


# Drops all trees, and sets the shape of the entries to come.
cdef void reset_forest(RForest* forest, int axes, int features) noexcept nogil
# Returns the root of a new tree, which is NO_NODE if there are no entries.
cdef node_t build_tree(RForest* forest, Entries& entries) except -2 nogil
cdef void drop_tree(RForest* forest, node_t root) noexcept nogil
cdef int list_ids(RForest* forest, node_t root, vector[slot_t]& ids) except -1 nogil
cdef int insert_entry(RForest* forest, node_t* root, int32_t id, const float* features, uint64_t bits) except -1 nogil
cdef int erase_entry(RForest* forest, node_t* root, int32_t id) except -1 nogil
# Changes a feature that is not part of the place.
cdef void set_feature(RForest* forest, int32_t id, int feature, float value) noexcept nogil
# Asserts that a tree holds exactly these entries, and that every lane bounds those under it.
cdef int check_tree(RForest* forest, node_t root, Entries& entries) except -1


cdef inline Node* node_at(RForest* forest, node_t node) noexcept nogil:
    return <Node*>(forest.cells.data() + <size_t>node * LANES)


cdef inline float* lows(const Node* node, int feature) noexcept nogil:
    return <float*>(node + 1) + feature * LANES


cdef inline float* highs(const RForest* forest, const Node* node, int feature) noexcept nogil:
    return lows(node, feature if node.is_leaf else feature + forest.features)


cdef inline uint64_t bits_at(const Node* node, int lane) noexcept nogil:
    return <uint64_t>node.high_bits[lane] << 32 | node.low_bits[lane]


cdef inline void prefetch_node(RForest* forest, node_t node, int features) noexcept nogil:
    """Prefetch a node's header, and the low bounds of its first features."""
    cdef int line
    for line in range(HEADER_LINES + features):
        prefetch(node_at(forest, node + line))


cdef inline void squared_gaps(const RForest* forest, const Node* node, const float* point, float* sums) noexcept nogil:
    """Write the squared distance from a point to the nearest part of each lane's box."""
    cdef const float* low
    cdef const float* high
    cdef float total[LANES]
    cdef float gap, x, least, most
    cdef int axis, lane
    for lane in range(LANES):
        total[lane] = 0
    for axis in range(forest.axes):
        low, high, x = lows(node, axis), highs(forest, node, axis), point[axis]
        for lane in range(LANES):
            least, most = low[lane], high[lane]
            gap = x - min(max(x, least), most)
            total[lane] += gap * gap
    for lane in range(LANES):
        sums[lane] = total[lane]


cdef inline uint32_t lanes_with_bits(const Node* node, uint64_t wanted) noexcept nogil:
    """The lanes in use that have all of these bits."""
    cdef uint32_t passes[LANES]
    cdef uint32_t low = <uint32_t>wanted, high = wanted >> 32
    cdef int lane
    for lane in range(LANES):
        passes[lane] = (low & ~node.low_bits[lane] | high & ~node.high_bits[lane]) == 0
    return node.used & as_mask(passes)


cdef inline uint32_t lanes_at_most(const float* lanes, const float* limits) noexcept nogil:
    cdef uint32_t passes[LANES]
    cdef int lane
    for lane in range(LANES):
        passes[lane] = lanes[lane] <= limits[lane]
    return as_mask(passes)


cdef inline uint32_t lanes_that_overlap(const float* low, const float* high, float least, float most) noexcept nogil:
    """The lanes whose range from `low` to `high` meets that from `least` to `most`."""
    cdef uint32_t passes[LANES]
    cdef int lane
    for lane in range(LANES):
        passes[lane] = (low[lane] <= most) & (high[lane] >= least)
    return as_mask(passes)


cdef inline uint32_t as_mask(const uint32_t* passes) noexcept nogil:
    """Pack each lane's 0 or 1 into a bit."""
    cdef uint32_t mask = 0
    cdef int lane
    for lane in range(LANES):
        mask |= passes[lane] << lane
    return mask
