from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

# What `key_of` makes of a float64: its bits, rearranged so that keys compare as their values do.
ctypedef uint64_t ordinal_t

cdef enum:
    # With at most 51 locations for each interval and as many spare, an index into `Tier.locations` fits an int32.
    MAX_INTERVALS = 20_000_000
    MAX_BOUNDARY = 64  # entries in one boundary list, so that a 64-bit mask has a bit for each


cdef struct Interval:
    ordinal_t low
    ordinal_t high
    int32_t tag         # what a search returns for it
    int32_t tier        # -1 if the handle is free
    int32_t record      # where its record starts in `Tier.locations`; in a free handle, the next free one or -1


# An interval on an edge: it holds every value in the edge's cells.
cdef struct EdgeEntry:
    int32_t tag
    int32_t location    # in `Tier.locations`


# An interval in the boundary list of a cell inside which it starts or ends.
cdef struct BoundaryEntry:
    ordinal_t low
    ordinal_t width     # high - low
    int32_t tag
    int32_t location


# Where one entry of an interval is. An interval's record is a header and then the locations of all its entries.
cdef struct Location:
    int32_t list        # an edge, or ~cell for a boundary list; in a header the handle, or ~(next spare record + 1)
    int32_t position    # in that list; in a header, how many locations follow


# One division of the number line into cells, and the intervals that are stored by it.
cdef cppclass Tier:
    double origin                       # the hash of a value is (value - origin) * scale, cut to [0, last_bucket]
    double scale
    double last_bucket
    vector[int32_t] directory           # by hash: the first cell that a value may be in
    vector[ordinal_t] tops              # by cell: its greatest key
    vector[vector[BoundaryEntry]] boundaries    # by cell
    vector[vector[EdgeEntry]] edges     # by `edge_over`
    uint32_t levels                     # a bit for each level whose edges have been used
    vector[Location] locations
    vector[int32_t] spare_records       # by length: the first spare record, or -1
    Py_ssize_t spare_locations          # in all the spare records
    Py_ssize_t count                    # intervals held
    Py_ssize_t fitted                   # intervals held when the cells were chosen
    Py_ssize_t added                    # intervals added since


# Chooses a new tier's cells, each with under `stride` of the members' bounds inside it, and the hash that finds them.
cdef int fit_cells(
    Tier* tier, const Interval* intervals, vector[int32_t]& members, size_t stride, bint falling, bint rising
) except -1 nogil


cdef inline double value_of(ordinal_t key) noexcept nogil:
    """Undo `key_of`."""
    cdef uint64_t bits = key ^ (<uint64_t>(<int64_t>~key >> 63) | (<uint64_t>1 << 63))
    cdef double value
    memcpy(&value, &bits, sizeof(bits))
    return value


cdef inline int32_t hash_of(const Tier* tier, double value) noexcept nogil:
    cdef double bucket = (value - tier.origin) * tier.scale
    bucket = bucket if bucket > 0 else 0
    return <int32_t>(bucket if bucket < tier.last_bucket else tier.last_bucket)


cdef inline int32_t cell_of(const Tier* tier, ordinal_t key) noexcept nogil:
    """Find a key's cell: by hash, and then by binary search among the cells that share the hash."""
    cdef const int32_t* bucket = &tier.directory[hash_of(tier, value_of(key))]
    cdef int32_t half, cell = bucket[0], span = bucket[1] - bucket[0]
    while span > 2:
        half = span >> 1
        cell += half * (tier.tops[cell + half - 1] < key)
        span -= half
    cell += tier.tops[cell] < key
    return cell + (tier.tops[cell] < key)


cdef inline int32_t edge_over(int32_t cell, int level) noexcept nogil:
    """Return the edge of 2 ** level cells over a cell. The 15 edges within each block of 8 cells lie together."""
    return (cell >> level << (level + 1)) | ((1 << level) - 1)
