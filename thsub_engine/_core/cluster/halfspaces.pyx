"""Weighted sums of points, and tests of points against thresholds on them, with the bits of the engine's scores.

The engine adds its terms to 0.0 in column order. A zero weight adds a zero here, which changes no finite sum.
"""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport uint8_t


cdef inline double weigh(const double* point, const double* weights, Py_ssize_t width) noexcept nogil:
    cdef double total = 0.0
    cdef Py_ssize_t j
    for j in range(width):
        total += weights[j] * point[j]
    return total


def scores(const double[:, ::1] points not None, const double[::1] weights not None):
    """Each point's weighted sum."""
    if points.shape[1] != weights.shape[0]:
        raise ValueError("there must be one weight for each column")
    result = np.empty(points.shape[0])
    cdef double[::1] sums = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(points.shape[0]):
            sums[i] = weigh(&points[i, 0], &weights[0], weights.shape[0])
    return result


def best_scores(const double[:, ::1] points not None, const double[:, ::1] weights not None):
    """For each row of `weights`, the greatest of the points' sums."""
    if points.shape[1] != weights.shape[1]:
        raise ValueError("there must be one weight for each column")
    result = np.empty(weights.shape[0])
    cdef double[::1] greatest = result
    cdef double best
    cdef Py_ssize_t i, row
    for row in range(weights.shape[0]):
        best = -INFINITY
        for i in range(points.shape[0]):
            best = max(best, weigh(&points[i, 0], &weights[row, 0], points.shape[1]))
        greatest[row] = best
    return result


def beyond(const double[:, ::1] points not None, const double[:, ::1] weights not None,
           const double[::1] levels not None):
    """A mask of the points whose sum under some row of `weights` reaches that row's level."""
    if points.shape[1] != weights.shape[1] or weights.shape[0] != levels.shape[0]:
        raise ValueError("each level needs one weight for each column")
    result = np.zeros(points.shape[0], dtype=np.uint8)
    cdef uint8_t[::1] reached = result
    cdef Py_ssize_t i, cut
    with nogil:
        for i in range(points.shape[0]):
            for cut in range(levels.shape[0]):
                if weigh(&points[i, 0], &weights[cut, 0], points.shape[1]) >= levels[cut]:
                    reached[i] = 1
                    break
    return result.view(np.bool_)


def outside(const double[:, ::1] points not None, const double[::1] low not None, const double[::1] high not None):
    """The positions of the points that are not inside a closed box. NaN is outside every box."""
    if not points.shape[1] == low.shape[0] == high.shape[0]:
        raise ValueError("the box needs two bounds for each column")
    cdef list positions = []
    cdef Py_ssize_t i, j
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            if not low[j] <= points[i, j] <= high[j]:
                positions.append(i)
                break
    return positions
