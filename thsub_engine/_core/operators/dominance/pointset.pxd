# A changing set of points at fixed positions, searched for those above or below a probe.
#
# This is the dominance index in a form that takes insertions. Each column is cut into buckets, and a *line* is the
# bitset of the points under one cut. The AND of one line for each column leaves few points for the exact test. A set
# starts with no index, and fits a new one whenever failed exact tests have cost more than fitting does.

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates, same
from thsub_engine._core.util.platform cimport trailing_zeros
from thsub_engine._core.util.sorting cimport key_of

cdef enum:
    STRIDE = 4  # words of a line that are read at once
    NO_POINT = -1


cdef cppclass PointSet:
    vector[double] values    # by position, then column
    vector[uint64_t] alive   # a bitset of positions, in whole strides
    vector[uint64_t] marked  # a subset of the owner's choosing
    vector[int32_t] vacant
    vector[uint64_t] cuts    # keys, `buckets` for each column; a value's bucket is the number of cuts under it
    vector[uint64_t] lines   # by column, `buckets + 1` each; line b has the points in buckets under b
    int width
    int buckets              # a power of two, or 0 without an index
    int32_t words            # in a line
    int32_t size
    int32_t extent           # every position is below this
    uint32_t fits            # how often the index has been built
    int64_t patience         # failed exact tests until the next fit


# A search under way. Points may be removed or marked meanwhile, but not added.
cdef struct Search:
    PointSet* points
    const double* probe
    const uint64_t* among
    int64_t* tests
    uint64_t flip             # all ones to look for worse points
    uint64_t hits             # what is left of the current word
    int32_t base              # the position of its bit 0
    int32_t word              # where the next stride starts
    unsigned int waiting      # which of `found` have hits still to give
    bint equal                # whether the point last given equals the probe
    uint64_t found[STRIDE]
    const uint64_t* lines[MAX_WIDTH]


cdef int32_t add_point(PointSet* points, const double* values) except -1 nogil
cdef int remove_point(PointSet* points, int32_t position) except -1 nogil
# Moves the points to the lowest positions. `moves` gets the old and then the new position of each that moved.
cdef int pack(PointSet* points, vector[int32_t]& moves) except -1 nogil
cdef int fit(PointSet* points) except -1 nogil
cdef int check_points(PointSet* points) except -1


cdef inline const double* values_at(const PointSet* points, Py_ssize_t position) noexcept nogil:
    return points.values.const_data() + position * points.width


cdef inline bint has_bit(const uint64_t* bits, Py_ssize_t position) noexcept nogil:
    return (bits[position >> 6] >> (position & 63)) & 1


cdef inline void put_bit(uint64_t* bits, Py_ssize_t position, bint value) noexcept nogil:
    bits[position >> 6] = bits[position >> 6] & ~(<uint64_t>1 << (position & 63)) | <uint64_t>value << (position & 63)


cdef inline bint is_alive(PointSet* points, Py_ssize_t position) noexcept nogil:
    return has_bit(points.alive.data(), position)


cdef inline bint is_marked(PointSet* points, Py_ssize_t position) noexcept nogil:
    return has_bit(points.marked.data(), position)


cdef inline void set_mark(PointSet* points, Py_ssize_t position, bint value) noexcept nogil:
    put_bit(points.marked.data(), position, value)


cdef inline uint64_t* line_at(PointSet* points, int column, Py_ssize_t bucket) noexcept nogil:
    return points.lines.data() + (column * (points.buckets + 1) + bucket) * points.words


cdef inline Py_ssize_t find_bucket(PointSet* points, int column, double value) noexcept nogil:
    cdef const uint64_t* cuts = points.cuts.data() + column * points.buckets
    cdef uint64_t key = key_of(value)
    cdef Py_ssize_t bucket = 0, quarter = points.buckets >> 2, half = points.buckets >> 1
    while quarter:  # two halvings at once, since their loads can overlap
        bucket += quarter * (
            <Py_ssize_t>(cuts[bucket + quarter - 1] < key)
            + <Py_ssize_t>(cuts[bucket + 2 * quarter - 1] < key)
            + <Py_ssize_t>(cuts[bucket + 3 * quarter - 1] < key)
        )
        quarter, half = quarter >> 2, half >> 2
    return bucket + (cuts[bucket] < key) if half else bucket


cdef inline void aim_search(
    Search* search, PointSet* points, const double* probe, bint upward, bint only_marked, int64_t* tests
) noexcept nogil:
    """All of a search but its lines."""
    search.points, search.probe, search.tests = points, probe, tests
    search.among = points.marked.data() if only_marked else points.alive.data()
    search.flip = 0 if upward else ~<uint64_t>0
    search.hits = search.waiting = search.word = 0


cdef inline int start_search(
    Search* search, PointSet* points, const double* probe, bint upward, int64_t* tests
) except -1 nogil:
    cdef int j
    if points.patience < 0:
        fit(points)
    aim_search(search, points, probe, upward, False, tests)
    if points.buckets:
        for j in range(points.width):
            search.lines[j] = line_at(points, j, find_bucket(points, j, probe[j]) + upward)
    return 0


cdef inline bint read_stride(Search* search) noexcept nogil:
    """Go on to the next stride that has hits, if there is one."""
    cdef int i, j, columns = search.points.width if search.points.buckets else 0
    cdef Py_ssize_t word = search.word
    cdef uint64_t found[STRIDE]
    cdef uint64_t any_found = 0
    while not any_found:
        if word * 64 >= search.points.extent:
            return False
        for i in range(STRIDE):
            found[i] = search.among[word + i]
        for j in range(columns):
            for i in range(STRIDE):
                found[i] &= search.lines[j][word + i] ^ search.flip
        for i in range(STRIDE):
            any_found |= found[i]
        word += STRIDE
    search.word = word
    for i in range(STRIDE):
        search.found[i] = found[i]
        search.waiting |= <unsigned int>(found[i] != 0) << i
    return True


cdef inline int32_t next_suspect(Search* search) noexcept nogil:
    cdef int bit
    if not search.hits:
        if not search.waiting and not read_stride(search):
            return NO_POINT
        bit = trailing_zeros(search.waiting)
        search.waiting &= search.waiting - 1
        search.hits, search.base = search.found[bit], (search.word - STRIDE + bit) * 64
    bit = trailing_zeros(search.hits)
    search.hits &= search.hits - 1
    search.tests[0] += 1
    return search.base + bit


cdef inline int32_t next_above(Search* search) noexcept nogil:
    """The next point of an upward search that dominates or equals the probe, or NO_POINT."""
    cdef PointSet* points = search.points
    cdef int32_t position
    while True:
        position = next_suspect(search)
        search.equal = False
        if position == NO_POINT or dominates(values_at(points, position), search.probe, points.width):
            return position
        search.equal = same(values_at(points, position), search.probe, points.width)
        if search.equal:
            return position
        points.patience -= 1


cdef inline int32_t next_below(Search* search) noexcept nogil:
    """The next point of a downward search that the probe dominates, or NO_POINT."""
    cdef PointSet* points = search.points
    cdef int32_t position
    while True:
        position = next_suspect(search)
        if position == NO_POINT or dominates(search.probe, values_at(points, position), points.width):
            return position
        points.patience -= 1
