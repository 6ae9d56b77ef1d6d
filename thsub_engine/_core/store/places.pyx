"""Each row's place, which all distances over the same columns share, and the conditions on a distance.

A latitude and longitude become a point in space, so that the poles and the date line are like anywhere else.
"""

import sys

import numpy as np

from thsub_engine._core.store.derived import split_bound
from thsub_engine._core.table.scalars import NUMBERS

cimport cython
from libc.math cimport INFINITY, M_PI, NAN, cos, fabs, fmod, isfinite, nextafter, rint, sin
from libc.string cimport memset
from libcpp.algorithm cimport binary_search, sort
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause, Conditions
from thsub_engine._core.store.derived cimport Derived, RangeColumn, refuse
from thsub_engine._core.table.column cimport Cells, read_cell
from thsub_engine._core.table.paths cimport with_paths
from thsub_engine._core.table.scalars cimport HUGE, INTEGER, MISSING, REAL, Reading, kinds, nearest_float
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.distance cimport Origin, Places, distance_to, earth_radius
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.slot_ranges cimport Piece

cdef double POLE = 90           # degrees of latitude
cdef double BOX_MARGIN = 1e-12  # of a circle's box, relative to its radius and centre; far above a distance's error


cdef class CoordinateCheck(Derived):
    """Refuses the values that cannot be a `role`: "coordinate", "latitude" or "longitude". It stores nothing.

    `user` returns the words for a query that needs it.
    """

    cdef str role
    cdef object user
    cdef double greatest  # in size

    def __init__(self, str name not None, str role not None, user):
        self.name, self.role, self.user = name, role, user
        self.greatest = {"coordinate": INFINITY, "latitude": POLE, "longitude": nextafter(INFINITY, 0)}[role]

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        cdef Py_ssize_t i, too_large = 0
        cdef Reading reading
        if cells is None or families is None:
            return 0
        if cells.tags.empty() and kinds[cells.tag].family == REAL:
            for i in range(batch.size):
                too_large += fabs((<const double*>cells.words)[i]) > self.greatest
            if not too_large:
                return 0
        for i in range(batch.size):
            read_cell(cells, i, &reading)
            if reading.family > HUGE:
                raise self._refusal(batch, i, "is not a number", "a number, or None if it is missing")
            if reading.family != MISSING and fabs(_as_float(&reading)) > self.greatest:
                wanted = "degrees from -90 to 90" if self.greatest == POLE else "a finite number of degrees"
                raise self._refusal(batch, i, "is out of range", wanted)
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        return 0

    cdef object _refusal(self, Table batch, Py_ssize_t row, str problem, str wanted):
        return refuse(batch, row, self.name, f"{problem}, and {self.user()} takes it as a {self.role}; push {wanted}")


cdef inline double _as_float(const Reading* reading) noexcept:
    return nearest_float(reading.whole) if reading.family == INTEGER else reading.real


@cython.final
cdef class PlaceColumn(Derived):
    """Each row's point in space, from the `RangeColumn`s of its coordinates, which are derived before it."""

    def __init__(self, bint is_geo, *coordinates):
        cdef RangeColumn axis
        self.name, self.coordinates = coordinates[0].name, coordinates
        self.axes = tuple([RangeColumn(letter, NUMBERS, False) for letter in "xyz"]) if is_geo else coordinates
        for axis in self.axes:
            self.views.push_back(&axis.view)
            axis.view.has_gaps |= is_geo
        self.view = Places(self.views.data(), self.views.size(), is_geo)

    def __sizeof__(self):
        return Derived.__sizeof__(self) + (sum(map(sys.getsizeof, self.axes)) if self.view.is_geo else 0)

    cdef int stage(self, Cells cells, Table batch, dict families) except -1:
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        cdef RangeColumn axis
        for axis in self.axes if self.view.is_geo else ():
            axis.resize(capacity)
        return 0

    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept:
        if not self.view.is_geo:
            return
        cdef const double* latitudes = (<RangeColumn>self.coordinates[0]).view.values
        cdef const double* longitudes = (<RangeColumn>self.coordinates[1]).view.values
        cdef double point[3]
        cdef Py_ssize_t i, j
        for i in range(piece.count):
            for j in range(3 if i + AHEAD < piece.count else 0):
                prefetch(self.views[j].values + piece.slots[i + AHEAD])
            _on_sphere(latitudes[piece.slots[i]], longitudes[piece.slots[i]], point)
            for j in range(3):
                (<double*>self.views[j].values)[piece.slots[i]] = point[j]


cdef inline void _on_sphere(double latitude, double longitude, double* point) noexcept:
    """Write a place's three coordinates, in kilometres from the Earth's centre, or NaN if it is not a place."""
    cdef double north, across, east, forward
    if not (fabs(latitude) <= POLE and isfinite(longitude)):
        point[0] = point[1] = point[2] = NAN
        return
    _sine_and_cosine(latitude, &north, &across)
    _sine_and_cosine(longitude if fabs(longitude) <= 360 else fmod(longitude, 360), &east, &forward)
    across *= earth_radius()
    point[0], point[1], point[2] = across * forward, across * east, earth_radius() * north


cdef inline void _sine_and_cosine(double degrees, double* sine, double* cosine) noexcept:
    """Take off whole right angles first, which is exact. So a pole is one point, and 180 degrees is -180."""
    cdef double quarters = rint(degrees / 90), angle = (degrees - 90 * quarters) * (M_PI / 180)
    cdef double one = sin(angle), other = cos(angle)
    if <int>quarters & 1:
        one, other = other, -one
    sine[0], cosine[0] = (-one, -other) if <int>quarters & 2 else (one, other)


@cython.final
cdef class DistanceFrom:
    """Stands for a column of the distances of some places from the point of a `Distance` or a `GeoDistance`."""

    def __init__(self, PlaceColumn places not None, distance):
        cdef Py_ssize_t j
        self.places, self.name = places, distance
        self.point.resize(places.view.width)
        if places.view.is_geo:
            _on_sphere(distance.point[0], distance.point[1], self.point.data())
        else:
            for j in range(places.view.width):
                self.point[j] = distance.point[j]
        self.origin = Origin(&places.view, self.point.data())

    def __eq__(self, other):
        return isinstance(other, DistanceFrom) and (self.places, self.name) == (other.places, other.name)

    def __hash__(self):
        return hash(self.name)

    def add_range(self, Conditions conditions not None, double low, double high, bint negated):
        """Add the condition that the distance is from `low` to `high`, after the box that this implies."""
        cdef Py_ssize_t j
        for j in range(<Py_ssize_t>self.point.size() if high < INFINITY and not negated else 0):
            conditions.clauses.push_back(_side_of_box(self, j, max(high, 0.0)))
        conditions.add_test(_is_in_range, &self.origin, self)
        cdef Clause* clause = &conditions.clauses.back()
        clause.low, clause.high, clause.negated = low, high, negated

    def add_values(self, Conditions conditions not None, values, bint negated):
        """Add the condition that the distance is one of these values, among which None stands for missing."""
        cdef ListedDistances listed = ListedDistances(self, values)
        conditions.add_test(_is_listed, &listed.view, listed)
        conditions.clauses.back().negated = negated


cdef Clause _side_of_box(DistanceFrom distance, Py_ssize_t axis, double radius) noexcept:
    """The range of one axis that holds every row within the radius. A chord is never longer than its arc."""
    cdef Clause clause
    cdef double centre = distance.point[axis], reach = radius + BOX_MARGIN * (radius + fabs(centre))
    memset(&clause, 0, sizeof(clause))
    clause.numbers = distance.places.views[axis]
    clause.low, clause.high = nextafter(centre - reach, -INFINITY), nextafter(centre + reach, INFINITY)
    return clause


cdef bint _is_in_range(const Clause* clause, slot_t slot) noexcept nogil:
    cdef double distance = distance_to(<const Origin*>clause.data, slot)
    return (clause.low <= distance <= clause.high) != clause.negated and distance == distance


cdef struct DistanceSet:
    const Origin* origin
    const double* values    # rising
    Py_ssize_t count
    bint has_missing


@cython.final
cdef class ListedDistances:
    cdef DistanceSet view
    cdef DistanceFrom distance
    cdef vector[double] values

    def __init__(self, DistanceFrom distance not None, values):
        for value in values:
            if value is not None:
                self.values.push_back(split_bound(value)[0])
        sort(self.values.begin(), self.values.end())
        self.distance = distance
        self.view = DistanceSet(&distance.origin, self.values.data(), self.values.size(), None in values)


cdef bint _is_listed(const Clause* clause, slot_t slot) noexcept nogil:
    cdef const DistanceSet* listed = <const DistanceSet*>clause.data
    cdef double distance = distance_to(listed.origin, slot)
    if distance != distance:
        return listed.has_missing and not clause.negated
    return binary_search(listed.values, listed.values + listed.count, distance) != clause.negated


def closed_ends(bounds):
    """Return the least and the greatest float in a `Range` of numbers. The first is greater if it has none."""
    cdef double low = -INFINITY, high = INFINITY
    if bounds.low is not None:
        low, rest = split_bound(bounds.low)
        if rest + (bounds.closed in ("right", "neither")) > 0:
            if low == INFINITY:
                return INFINITY, -INFINITY
            low = nextafter(low, INFINITY)
    if bounds.high is not None:
        high, rest = split_bound(bounds.high)
        if rest - (bounds.closed in ("left", "neither")) < 0:
            high = nextafter(high, -INFINITY)
    return low, high


def distance_values(Table rows not None, distance):
    """Return each row's distance as an engine computes it, with NaN where a coordinate is missing or is not valid."""
    rows = with_paths(rows, distance.columns)
    cdef Table batch = rows.select([name for name in distance.columns if name in rows.cells]).filled()
    cdef RangeColumn column
    cdef vector[slot_t] slots
    cdef Py_ssize_t i
    cdef Piece piece
    coordinates = [RangeColumn(name, NUMBERS, False) for name in distance.columns]
    for column in coordinates:
        column.stage(<Cells>batch.cells.get(column.name), rows, None)
        column.view.values = column.staged
    for i in range(rows.size):
        slots.push_back(i)
    cdef PlaceColumn places = PlaceColumn(distance.is_geo, *coordinates)
    places.resize(rows.size)
    piece.slots, piece.count, piece.is_range = slots.data(), rows.size, True
    places.commit(0, piece)
    cdef DistanceFrom measure = DistanceFrom(places, distance)
    result = np.empty(rows.size)
    cdef double[::1] values = result
    for i in range(rows.size):
        values[i] = distance_to(&measure.origin, i)
    return result
