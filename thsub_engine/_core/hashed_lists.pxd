cimport cython
from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector


cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    int leading_zeros "__builtin_clz"(uint32_t)


# A float64's bits, rearranged so that keys compare as their values do.
ctypedef uint64_t ordinal_t

cdef enum:
    # With at most 47 places for each interval and as many spare, an index into `Tier.places` fits an int32.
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


# Closed intervals, each with a tag. Any call may refit the cells, `stab` too, so calls must not overlap.
@cython.final
cdef class HashedLists:
    cdef vector[Tier] tiers              # each holds over twice as many intervals as all after it
    cdef vector[Interval] intervals      # by handle
    cdef int32_t first_free              # a handle, or -1
    cdef Py_ssize_t count
    cdef int64_t detours                 # searches of tiers after the first, since all were last one

    # Needs low <= high. Returns a handle; handles are small numbers, used again once erased.
    cdef int32_t insert(self, double low, double high, int32_t tag) except -1 nogil
    cdef int erase(self, int32_t handle) except -1 nogil
    # Appends the tag of each interval that holds the value, in no set order. NaN is in none.
    cdef int stab(self, double value, vector[int32_t]& tags) except -1 nogil


# `insert` for a batch, all or none, which fits the cells once if the batch is large.
cdef int insert_many(
    HashedLists index, const double* lows, const double* highs, const int32_t* tags, Py_ssize_t count, int32_t* handles
) except -1 nogil

# `stab` for a batch, whose cache misses overlap. ends[i] is the size of `tags` after values[i].
cdef int stab_many(
    HashedLists index, const double* values, Py_ssize_t count, vector[int32_t]& tags, size_t* ends
) except -1 nogil

# Raises a LimitError unless so many more intervals fit.
cdef int check_room(HashedLists index, Py_ssize_t count) except -1 nogil


cdef inline ordinal_t key_of(double value) noexcept nogil:
    cdef uint64_t bits
    value += 0.0  # -0.0 becomes 0.0
    memcpy(&bits, &value, sizeof(bits))
    return bits ^ (<uint64_t>(<int64_t>bits >> 63) | (<uint64_t>1 << 63))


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
