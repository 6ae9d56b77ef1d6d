# R-trees of 16-way nodes, which index both the rows and the queries. The trees of one kind share an `RForest`.
#
# An *entry* is an id, some float32 *features* and 64 bits. The first features are its place, by which entries are
# grouped. A *lane* is one of a node's children, and in a leaf it is one entry. A lane bounds each feature of the
# entries under it from both sides, leaving out NaN, and has the OR of their bits. Bounds may be loose.

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.simd cimport (
    LANES, FloatLanes, IntLanes, all_floats, at_most, both, greater, has_bits, load_floats, load_ints, minus, sum_of,
    times,
)
from thsub_engine._core.util.slot_map cimport SlotMap, entry

ctypedef int32_t node_t  # where a node starts in its forest, in cache lines

cdef enum:
    NO_NODE = -1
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
cdef node_t root_above(RForest* forest, int32_t id) noexcept nogil
cdef void drop_tree(RForest* forest, node_t root) noexcept nogil
cdef int list_ids(RForest* forest, node_t root, vector[slot_t]& ids) except -1 nogil
cdef int insert_entry(RForest* forest, node_t* root, int32_t id, const float* features, uint64_t bits) except -1 nogil
cdef int erase_entry(RForest* forest, node_t* root, int32_t id) except -1 nogil
# Gives an entry a new id, features and bits, and returns True; or does nothing and returns False if its place differs.
cdef bint replace_entry(RForest* forest, int32_t old, int32_t id, const float* features, uint64_t bits) except -1 nogil
# Changes `count` features from the `first`, which are not part of the place.
cdef void set_features(RForest* forest, int32_t id, int first, int count, const float* values) noexcept nogil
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


cdef inline void prefetch_leaf(RForest* forest, int32_t id) noexcept nogil:
    prefetch_node(forest, entry(&forest.leaf_of, id)[0], forest.features)


cdef inline FloatLanes squared_gaps(const RForest* forest, const Node* node, const float* point) noexcept nogil:
    """The squared distance from a point to the nearest part of each lane's box."""
    cdef FloatLanes gap, x, zero = all_floats(0), total = zero
    cdef int axis
    for axis in range(forest.axes):
        x = all_floats(point[axis])
        gap = minus(load_floats(lows(node, axis)), x)
        if not node.is_leaf:
            gap = greater(greater(gap, minus(x, load_floats(highs(forest, node, axis)))), zero)
        total = sum_of(total, times(gap, gap))
    return total


cdef inline IntLanes have_bits(const Node* node, uint64_t bits) noexcept nogil:
    """Flag the lanes that have all of these bits."""
    return both(has_bits(load_ints(node.low_bits), <uint32_t>bits), has_bits(load_ints(node.high_bits), bits >> 32))


cdef inline IntLanes overlap(const float* low, const float* high, float least, float most) noexcept nogil:
    """Flag the lanes whose range from `low` to `high` meets that from `least` to `most`."""
    return both(at_most(load_floats(low), all_floats(most)), at_most(all_floats(least), load_floats(high)))
