from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

# What `key_of` makes of a float64: its bits, rearranged so that keys compare as their values do.
ctypedef uint64_t ordinal_t

cdef enum:
    # With at most 51 places for each interval and as many spare, an index into `Tier.places` fits an int32.
    MAX_INTERVALS = 20_000_000
    MAX_BOUNDARY = 64  # entries in one boundary list


cdef struct Interval:
    ordinal_t low
    ordinal_t high
    int32_t tag
    int32_t tier      # -1 if the handle is free
    int32_t run       # where its places start in the tier; in a free handle, the next free one or -1


# An interval on an edge: it holds every value in the edge's cells.
cdef struct Whole:
    int32_t tag
    int32_t place


# An interval in the boundary list of a cell inside which it starts or ends.
cdef struct Partial:
    ordinal_t low
    ordinal_t width
    int32_t tag
    int32_t place


# Where one entry of an interval is. A run is a heading and then the interval's places.
cdef struct Place:
    int32_t list      # an edge, or ~cell for a boundary list; in a heading the handle, or ~(next spare run + 1)
    int32_t position  # in that list; in a heading, how many places follow


# One division of the number line into cells, and the intervals that are filed by it.
cdef cppclass Tier:
    double origin                        # the hash of a value is (value - origin) * scale, cut to [0, last_bucket]
    double scale
    double last_bucket
    vector[int32_t] directory            # by hash: the first cell that a value may be in
    vector[ordinal_t] tops                   # by cell: its greatest key
    vector[vector[Partial]] boundaries   # by cell
    vector[vector[Whole]] edges          # 16 for each block of 8 cells
    uint32_t levels                      # a bit for each level whose edges have been used
    vector[Place] places
    vector[int32_t] spare_runs           # by length: the first spare run, or -1
    Py_ssize_t spare_places
    Py_ssize_t count                     # intervals held
    Py_ssize_t fitted                    # intervals held when the cells were chosen
    Py_ssize_t filed                     # intervals added since


# Chooses a new tier's cells, each with under `stride` of the members' bounds inside it, and the hash that finds them.
cdef int fit_cells(
    Tier* tier, const Interval* intervals, vector[int32_t]& members, size_t stride, bint falling, bint rising
) except -1 nogil


cdef inline double value_of(ordinal_t key) noexcept nogil:
    cdef uint64_t bits = key ^ (<uint64_t>(<int64_t>~key >> 63) | (<uint64_t>1 << 63))
    cdef double value
    memcpy(&value, &bits, sizeof(bits))
    return value


cdef inline int32_t hash_of(const Tier* tier, double value) noexcept nogil:
    cdef double bucket = (value - tier.origin) * tier.scale
    bucket = bucket if bucket > 0 else 0
    return <int32_t>(bucket if bucket < tier.last_bucket else tier.last_bucket)


cdef inline int32_t cell_of(const Tier* tier, ordinal_t key) noexcept nogil:
    cdef const int32_t* bucket = &tier.directory[hash_of(tier, value_of(key))]
    cdef int32_t half, cell = bucket[0], doubt = bucket[1] - bucket[0]
    while doubt > 2:
        half = doubt >> 1
        cell += half * (tier.tops[cell + half - 1] < key)
        doubt -= half
    cell += tier.tops[cell] < key
    return cell + (tier.tops[cell] < key)


cdef inline int32_t edge_over(int32_t cell, int level) noexcept nogil:
    """The edge of 2 ** level cells over a cell. A block's 15 edges lie together; the 16th spans several blocks."""
    return (cell >> level << (level + 1)) | ((1 << level) - 1)
