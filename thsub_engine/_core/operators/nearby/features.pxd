# What the trees know of a row: its place, the columns that any query weighs or bounds, and a signature of its codes.
#
# Those are float32, so every test on them has a margin. docs/internals/distances.md proves that each is wide enough.

from libc.math cimport NAN, fabs, isnan
from libc.stdint cimport int32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.lists cimport SIGNATURE_BITS, CodeLists, code_bit
from thsub_engine._core.types cimport Codes, Numbers, slot_t
from thsub_engine._core.util.distance cimport Origin, Places
from thsub_engine._core.util.platform cimport prefetch

cdef enum:
    SIGNATURE_STRIDE = 41  # bits by which each column's codes are turned past the last's; small codes then seldom meet


# A column that some queries use in one way.
cdef struct UsedColumn:
    const void* view    # NULL once it has no users, since it is then no longer filled
    int32_t users
    bint is_lists       # of a coded column: its view is `CodeLists`, and not `Codes`


# A row's features are its axes, then its `weighed` columns, and then its `bounded` ones.
cdef cppclass Features:
    const Places* places
    vector[UsedColumn] weighed  # ranked by
    vector[UsedColumn] bounded  # tested by a range
    vector[UsedColumn] coded    # tested for one value
    int32_t place_users         # queries that rank by their own distance
    bint have_changed           # a column has come since the trees were built


cdef inline double largest_feature() noexcept nogil:
    """Coordinates are clamped to this size, so that the sum of 64 squared gaps fits a float32."""
    return 1e18


cdef inline double relative_margin(const Features* features) noexcept nogil:
    """At least four times the relative error of a float32 sum over a row's axes or its weighed columns."""
    return (features.places.width + features.weighed.size() + 8) * 2.0**-22


cdef inline double absolute_margin(const Origin* origin) noexcept nogil:
    """At least twice what rounding an origin, and a place beside it, can add to their distance or take from it."""
    cdef double size = 0
    cdef int axis
    for axis in range(origin.places.width):
        size += fabs(clamped(origin.point[axis]))
    return size * 2.0**-22 + 1 / largest_feature()


cdef inline float clamped(double coordinate) noexcept nogil:
    """A missing coordinate is far from everything. No query that takes such a row has a bound on its distance."""
    return largest_feature() if isnan(coordinate) else min(max(coordinate, -largest_feature()), largest_feature())


cdef inline int row_width(const Features* features) noexcept nogil:
    return features.places.width + features.weighed.size() + features.bounded.size()


cdef inline uint64_t describe_row(Features* features, slot_t slot, float* values) noexcept nogil:
    """Write a row's features, and return its signature."""
    cdef UsedColumn column
    cdef uint64_t signature = 0
    cdef size_t i
    for i in range(<size_t>features.places.width):
        values[i] = clamped(features.places.axes[i].values[slot])
    values = _gather(features.bounded, slot, _gather(features.weighed, slot, values + features.places.width))
    for i in range(features.coded.size()):
        column = features.coded[i]
        if column.view != NULL and column.is_lists:
            signature |= turned((<const CodeLists*>column.view).signatures[slot], i)
        elif column.view != NULL:
            signature |= turned(code_bit((<const Codes*>column.view).codes[slot]), i)
    return signature


cdef inline void prefetch_features(Features* features, slot_t slot) noexcept nogil:
    """Prefetch what `describe_row` reads."""
    cdef UsedColumn column
    cdef size_t i
    for i in range(<size_t>features.places.width):
        prefetch(features.places.axes[i].values + slot)
    _prefetch_numbers(features.weighed, slot)
    _prefetch_numbers(features.bounded, slot)
    for i in range(features.coded.size()):
        column = features.coded[i]
        if column.view != NULL and column.is_lists:
            prefetch((<const CodeLists*>column.view).signatures + slot)
        elif column.view != NULL:
            prefetch((<const Codes*>column.view).codes + slot)


cdef inline void _prefetch_numbers(vector[UsedColumn]& columns, slot_t slot) noexcept nogil:
    cdef size_t i
    for i in range(columns.size()):
        if columns[i].view != NULL:
            prefetch((<const Numbers*>columns[i].view).values + slot)


cdef inline float* _gather(vector[UsedColumn]& columns, slot_t slot, float* values) noexcept nogil:
    cdef size_t i
    for i in range(columns.size()):
        values[i] = NAN if columns[i].view == NULL else (<const Numbers*>columns[i].view).values[slot]
    return values + columns.size()


cdef inline uint64_t turned(uint64_t bits, size_t column) noexcept nogil:
    """Move a coded column's bits to where they stand in a row's signature."""
    cdef int shift = column * SIGNATURE_STRIDE % SIGNATURE_BITS
    return bits << shift | bits >> (-shift & SIGNATURE_BITS - 1)


cdef inline int position_of(vector[UsedColumn]& columns, const void* view) noexcept nogil:
    """Where a column is listed, or the length of the list."""
    cdef size_t i = 0
    while i < columns.size() and columns[i].view != view:
        i += 1
    return i


cdef inline int count_use(
    Features* features, vector[UsedColumn]& columns, const void* view, bint is_lists, int change
) except -1 nogil:
    """Add 1 or -1 to a column's users."""
    cdef size_t i = position_of(columns, view)
    if i == columns.size():
        columns.push_back(UsedColumn(view, 0, is_lists))
        features.have_changed = True
    columns[i].users += change
    if columns[i].users == 0:
        columns[i].view = NULL
    return 0


cdef inline void drop_unused(vector[UsedColumn]& columns) noexcept nogil:
    cdef size_t i, kept = 0
    for i in range(columns.size()):
        columns[kept] = columns[i]
        kept += columns[i].view != NULL
    columns.erase(columns.begin() + kept, columns.end())
