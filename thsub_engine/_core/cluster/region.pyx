"""The greatest score that a row may have if no node has sent it.

Such a row lies in a box, and under every threshold `a . x < t`. For any multipliers `y >= 0`,

    w . x  <=  y . t  +  the greatest value of (w - y A) . x in the box.

The dual simplex method only suggests the multipliers. The bound is worked out from them afresh, with a margin for
rounding, so no tolerance or failure of the search can make an answer wrong. The programs have few columns and come by
the thousand, and a general solver spends a hundred times as long on taking one in as this does on solving it.
"""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH

RELATIVE_MARGIN = 1e-12   # the longest sum here has under 200 terms, each rounded by 1e-16
ABSOLUTE_MARGIN = 1e-300  # for products that underflow

cdef double RELATIVE = RELATIVE_MARGIN, ABSOLUTE = ABSOLUTE_MARGIN
cdef double TOLERANCE = 1e-11  # of the search, which sees a unit box and rows of unit length

cdef enum:
    FACE = -1  # of the box, in place of a threshold's position


# The constraints that meet at a vertex, with a multiplier for each. The one after the last is for an empty region.
cdef struct Basis:
    Py_ssize_t[MAX_WIDTH + 1] members
    double[MAX_WIDTH + 1] multipliers
    double[MAX_WIDTH] vertex
    double[MAX_WIDTH][MAX_WIDTH] edges  # the move that raises one member's sum by 1, and keeps the others'


@cython.final
cdef class Region:
    """The points of a closed box whose sum under each row of `normals` is less than its level. No level is -inf."""

    cdef Py_ssize_t width, count
    cdef const double[:, ::1] normals
    cdef const double[::1] levels, low, high
    cdef vector[double] spans, lengths, limits
    cdef vector[double] scaled    # the normals, by column
    cdef vector[double] excesses  # scratch

    def __init__(self, const double[:, ::1] normals not None, const double[::1] levels not None,
                 const double[::1] low not None, const double[::1] high not None):
        cdef Py_ssize_t i, j
        cdef double length, origin
        self.count, self.width = normals.shape[0], normals.shape[1]
        if not (0 < self.width == low.shape[0] == high.shape[0] <= MAX_WIDTH and self.count == levels.shape[0]):
            raise ValueError("each level needs one weight for each column, and the box two bounds")
        self.normals, self.levels, self.low, self.high = normals, levels, low, high
        for j in range(self.width):
            self.spans.push_back(high[j] - low[j])
        self.scaled.resize(self.count * self.width)
        self.excesses.resize(self.count)
        for i in range(self.count):
            length, origin = self._length(&normals[i, 0]), 0
            for j in range(self.width):
                self.scaled[j * self.count + i] = normals[i, j] * self.spans[j] / length
                origin += normals[i, j] * low[j]
            self.lengths.push_back(length)
            self.limits.push_back(max(-2.0, min(2.0, (levels[i] - origin) / length)))

    def ceiling(self, const double[::1] weights not None):
        """A score that every point is strictly under."""
        cdef Basis basis
        self._search(weights, &basis)
        return self._bound(&weights[0], &basis)

    def tight(self, const double[::1] weights not None):
        """The positions of the thresholds that hold the ceiling down."""
        cdef Basis basis
        cdef Py_ssize_t i
        self._search(weights, &basis)
        positions = [basis.members[i] for i in range(self.width + 1) if basis.multipliers[i] > 0]
        return [position for position in positions if position != FACE]

    cdef double _length(self, const double* weights) noexcept:
        cdef double length = 0
        cdef Py_ssize_t j
        for j in range(self.width):
            length += fabs(weights[j]) * self.spans[j]
        return max(length, ABSOLUTE)

    cdef int _search(self, const double[::1] weights, Basis* basis) except -1:
        """Start at the box's best corner, and take in the constraint that is most broken until none is."""
        cdef double[MAX_WIDTH] normal
        cdef double length, excess
        cdef Py_ssize_t i, j, entering
        if weights.shape[0] != self.width:
            raise ValueError("there must be one weight for each column")
        length = self._length(&weights[0])
        for i in range(self.width):
            basis.members[i], basis.multipliers[i] = FACE, fabs(weights[i]) * self.spans[i] / length
            basis.vertex[i] = weights[i] > 0
            for j in range(self.width):
                basis.edges[i][j] = 0 if i != j else 1 if weights[i] > 0 else -1
        basis.members[self.width], basis.multipliers[self.width] = FACE, 0
        for _ in range(32 * self.width):  # ties could make it cycle
            excess = self._most_broken(basis.vertex, normal, &entering)
            if not excess > TOLERANCE or not _pivot(basis, self.width, entering, normal, excess):
                break
        return 0

    cdef double _most_broken(self, const double* point, double* normal, Py_ssize_t* which) noexcept:
        """Returns by how much."""
        cdef double* excesses = self.excesses.data()
        cdef const double* column
        cdef double worst = 0
        cdef Py_ssize_t i, j, axis = 0
        which[0] = FACE
        for j in range(self.width):
            if max(point[j] - 1, -point[j]) > worst:
                worst, axis = max(point[j] - 1, -point[j]), j
        for i in range(self.count):
            excesses[i] = -self.limits[i]
        for j in range(self.width):
            column = self.scaled.data() + j * self.count
            for i in range(self.count):
                excesses[i] += column[i] * point[j]
        for i in range(self.count):
            if excesses[i] > worst:
                worst, which[0] = excesses[i], i
        for j in range(self.width):
            if which[0] != FACE:
                normal[j] = self.scaled[j * self.count + which[0]]
            else:
                normal[j] = 0 if j != axis else 1 if point[j] > 1 else -1
        return worst

    cdef double _bound(self, const double* weights, const Basis* basis) noexcept:
        cdef double[MAX_WIDTH] rest, bulk
        cdef double bound = 0, size = 0, total = 1, multiplier, length = self._length(weights)
        cdef Py_ssize_t i, j, member
        for j in range(self.width):
            rest[j], bulk[j] = weights[j], fabs(weights[j])
        for i in range(self.width + 1):
            member = basis.members[i]
            if member != FACE and basis.multipliers[i] > 0:
                multiplier = basis.multipliers[i] * length / self.lengths[member]
                bound += multiplier * self.levels[member]
                size += multiplier * fabs(self.levels[member])
                total += multiplier
                for j in range(self.width):
                    rest[j] -= multiplier * self.normals[member, j]
                    bulk[j] += multiplier * fabs(self.normals[member, j])
        for j in range(self.width):
            bound += max(rest[j] * self.low[j], rest[j] * self.high[j])
            size += bulk[j] * max(fabs(self.low[j]), fabs(self.high[j]))
        bound += RELATIVE * size + ABSOLUTE * total
        return bound if isfinite(bound) else INFINITY


cdef bint _pivot(Basis* basis, Py_ssize_t width, Py_ssize_t entering, const double* normal, double excess) noexcept:
    """Swap in a broken constraint for the member whose multiplier runs out first. False if the region is empty."""
    cdef double[MAX_WIDTH] shares
    cdef double step = INFINITY
    cdef Py_ssize_t i, j, leaving = width
    for i in range(width):
        shares[i] = 0
        for j in range(width):
            shares[i] += normal[j] * basis.edges[i][j]
        if shares[i] > TOLERANCE and basis.multipliers[i] < step * shares[i]:
            step, leaving = basis.multipliers[i] / shares[i], i
    if leaving == width:
        step = 2 / excess  # any step would do, and this one puts the bound under the whole box
    for i in range(width):
        basis.multipliers[i] = max(basis.multipliers[i] - step * shares[i], 0.0)
    basis.members[leaving], basis.multipliers[leaving] = entering, step
    if leaving == width:
        return False
    for j in range(width):
        basis.edges[leaving][j] /= shares[leaving]
        basis.vertex[j] -= excess * basis.edges[leaving][j]
    for i in range(width):
        for j in range(width if i != leaving else 0):
            basis.edges[i][j] -= shares[i] * basis.edges[leaving][j]
    return True
