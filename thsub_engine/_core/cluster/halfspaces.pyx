"""The coordinator's geometry. A threshold is the half-space of the points whose score reaches a level.

A row that no node has sent lies in a box, and under every threshold: `A x < t`. For any multipliers `y >= 0`,

    w . x  <=  y . t  +  the greatest value of (w - y A) . x in the box.

`UnsentRegion` takes multipliers from the dual simplex method, and works the bound out from them afresh, with a margin
for rounding. So no tolerance or failure of the search can make an answer wrong. The programs have few columns and
come by the thousand, and a general solver spends a hundred times as long on reading one as this does on solving it.
"""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite
from libc.stdint cimport uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.score cimport score_point

import numpy as np

RELATIVE_MARGIN = 1e-12   # the longest sum here has under 200 terms, each rounded by 1e-16
ABSOLUTE_MARGIN = 1e-300  # for products that underflow

cdef double RELATIVE = RELATIVE_MARGIN, ABSOLUTE = ABSOLUTE_MARGIN
cdef double TOLERANCE = 1e-11  # of the search, which sees a unit box and weights of unit length
cdef double PAST_THE_BOX = 2   # scaled scores lie between -1 and 1, so levels beyond this are all alike

cdef enum:
    FACE = -1               # in place of a threshold's position: a face of the box
    PIVOTS_A_COLUMN = 32    # the search stops after so many, since ties could make it cycle


def scores(const double[:, ::1] points not None, const double[::1] weights not None):
    """Each point's score."""
    if points.shape[1] != weights.shape[0]:
        raise ValueError("there must be one weight for each column")
    result = np.empty(points.shape[0])
    cdef double[::1] sums = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(points.shape[0]):
            sums[i] = score_point(&weights[0], points.shape[1], &points[i, 0])
    return result


def best_scores(const double[:, ::1] points not None, const double[:, ::1] weights not None):
    """For each row of `weights`, the greatest of the points' scores."""
    if points.shape[1] != weights.shape[1]:
        raise ValueError("there must be one weight for each column")
    result = np.empty(weights.shape[0])
    cdef double[::1] greatest = result
    cdef double best
    cdef Py_ssize_t i, row
    for row in range(weights.shape[0]):
        best = -INFINITY
        for i in range(points.shape[0]):
            best = max(best, score_point(&weights[row, 0], points.shape[1], &points[i, 0]))
        greatest[row] = best
    return result


def beyond(const double[:, ::1] points not None, const double[:, ::1] weights not None,
           const double[::1] levels not None):
    """A mask of the points whose score under some row of `weights` reaches that row's level."""
    if points.shape[1] != weights.shape[1] or weights.shape[0] != levels.shape[0]:
        raise ValueError("each level needs one weight for each column")
    result = np.zeros(points.shape[0], dtype=np.uint8)
    cdef uint8_t[::1] reached = result
    cdef Py_ssize_t i, cut
    with nogil:
        for i in range(points.shape[0]):
            for cut in range(levels.shape[0]):
                if score_point(&weights[cut, 0], points.shape[1], &points[i, 0]) >= levels[cut]:
                    reached[i] = 1
                    break
    return result.view(np.bool_)


# The constraints that meet at a vertex. There is one for each column, and one more if the region is empty.
cdef struct SimplexBasis:
    Py_ssize_t[MAX_WIDTH + 1] members   # each a threshold's position, or FACE
    double[MAX_WIDTH + 1] multipliers
    double[MAX_WIDTH] vertex
    double[MAX_WIDTH][MAX_WIDTH] edges  # for each member, the move that raises its score by 1 and keeps the others'


@cython.final
cdef class UnsentRegion:
    """The points of a closed box whose score under each row of `normals` is less than its level. No level is -inf."""

    cdef Py_ssize_t width, count
    cdef const double[:, ::1] normals
    cdef const double[::1] levels, low, high
    cdef vector[double] spans     # the box's sides. The search scales it to a unit box
    cdef vector[double] lengths   # by threshold: how much its score varies over the box
    cdef vector[double] scaled    # the normals as the search sees them, by column
    cdef vector[double] limits    # the levels as the search sees them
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
            self.limits.push_back(max(-PAST_THE_BOX, min(PAST_THE_BOX, (levels[i] - origin) / length)))

    def ceiling(self, const double[::1] weights not None):
        """A score that every point is strictly under."""
        cdef SimplexBasis basis
        self._search(weights, &basis)
        return self._bound(&weights[0], &basis)

    def tight(self, const double[::1] weights not None):
        """The positions of the thresholds that hold the ceiling down."""
        cdef SimplexBasis basis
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

    cdef int _search(self, const double[::1] weights, SimplexBasis* basis) except -1:
        """Start at the box's best corner, and take in the constraint that is most violated until none is."""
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
        for _ in range(PIVOTS_A_COLUMN * self.width):
            excess = self._most_violated(basis.vertex, normal, &entering)
            if not excess > TOLERANCE or not _pivot(basis, self.width, entering, normal, excess):
                break
        return 0

    cdef double _most_violated(self, const double* point, double* normal, Py_ssize_t* which) noexcept:
        """Find the constraint that a point violates most, and return by how much."""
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

    cdef double _bound(self, const double* weights, const SimplexBasis* basis) noexcept:
        """The bound at the top of this file. `bulk` and `size` add up magnitudes, which bound the rounding."""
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


cdef bint _pivot(
    SimplexBasis* basis, Py_ssize_t width, Py_ssize_t entering, const double* normal, double excess
) noexcept:
    """Swap in a violated constraint for the member whose multiplier runs out first. False if the region is empty."""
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
        step = PAST_THE_BOX / excess  # any step would do, and this one puts the bound under the whole box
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
