# A row's distance from a point. No query has a column of distances: each is computed when it is needed.
#
# Ties, thresholds and conditions compare distances exactly, so all code must get the same bits. Only `distance_to`
# computes one. docs/internals/distances.md has the formulas and their errors.

from libc.math cimport asin, sqrt

from thsub_engine._core.types cimport Numbers, slot_t

cdef enum:
    MOST_AXES = 64


# Where each row is: a point in space, with one column for each axis. A row that lacks a coordinate has a NaN.
cdef struct Places:
    const Numbers* const* axes
    int width               # how many axes
    bint is_geo             # the points lie on a sphere of the Earth's size, and distances run along it


# A point from which distances are measured.
cdef struct Origin:
    const Places* places
    const double* point     # one coordinate for each axis


# What a query ranks or orders by.
cdef struct Operand:
    const Numbers* column   # or NULL, for the distance from `origin`
    Origin origin


cdef inline double earth_radius() noexcept nogil:
    """The mean radius, in kilometres."""
    return 6371.0088


cdef inline double value_of(const Operand* operand, slot_t slot) noexcept nogil:
    return operand.column.values[slot] if operand.column != NULL else distance_to(&operand.origin, slot)


cdef inline double distance_to(const Origin* origin, slot_t slot) noexcept nogil:
    """The distance of a row from the origin, or NaN if it lacks a coordinate."""
    cdef double squares = _sum_of_squares(origin, slot, -1, 1), scale = 2.0**600
    if not origin.places.is_geo:
        if 1e-280 < squares < 1e280:
            return sqrt(squares)
        scale = scale if squares < 1 else 1 / scale  # a square may have overflowed or underflowed
        return sqrt(_sum_of_squares(origin, slot, -1, scale)) / scale
    if squares <= 2 * earth_radius() * earth_radius():
        return arc_of(sqrt(squares))
    # A chord hardly grows near the opposite point, so measure from there.
    return arc_of(2 * earth_radius()) - arc_of(sqrt(_sum_of_squares(origin, slot, 1, 1)))


cdef inline double arc_of(double chord) noexcept nogil:
    """The distance along the sphere between the ends of a chord."""
    return 2 * earth_radius() * asin(chord / (2 * earth_radius()))


cdef inline double _sum_of_squares(const Origin* origin, slot_t slot, double sign, double scale) noexcept nogil:
    cdef double gap, total = 0
    cdef int j
    for j in range(origin.places.width):
        gap = (origin.places.axes[j].values[slot] + sign * origin.point[j]) * scale
        total += gap * gap
    return total
