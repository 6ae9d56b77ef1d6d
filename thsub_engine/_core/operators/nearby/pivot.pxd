# A band's *pivot* is a point that k of its rows equal or beat in every operand. A row that is worse than the pivot in
# all of them has k dominators, so the index of queries need not find the band for it.

from libc.math cimport INFINITY, isnan
from libcpp.algorithm cimport nth_element
from libcpp.pair cimport pair
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.query cimport Buffer, Query

ctypedef pair[double, size_t] Estimate  # of a row of the band, and its position


cdef inline bint find_pivot(Query* query, Buffer* buffer, vector[Estimate]& scratch, double* pivot) except -1 nogil:
    """Write a band's pivot, oriented as its points are. Return False if it has under k rows, and so has none."""
    cdef size_t i, j, width = query.weights.size(), k = query.k
    if buffer.rows.size() < k:
        return False
    _estimate_shares(query, buffer, scratch)
    nth_element(scratch.begin(), scratch.begin() + (k - 1), scratch.end())
    for j in range(width):
        pivot[j] = -INFINITY
        for i in range(k):
            pivot[j] = max(pivot[j], buffer.points[scratch[i].second * width + j])
    return True


cdef inline int _estimate_shares(Query* query, Buffer* buffer, vector[Estimate]& estimates) except -1 nogil:
    """For each row of a band, estimate the share of all rows that beat it in some operand.

    It takes the rows to be spread evenly over the range that the band has in each column, and over the plane.
    """
    cdef size_t i, j, width = query.weights.size(), count = buffer.rows.size()
    cdef double least, most, share
    estimates.resize(count)
    for i in range(count):
        estimates[i].first, estimates[i].second = 0, i
    for j in range(width):
        least, most = INFINITY, -INFINITY
        for i in range(count):
            least, most = min(least, buffer.points[i * width + j]), max(most, buffer.points[i * width + j])
        for i in range(count):
            share = (buffer.points[i * width + j] - least) / (most - least)
            estimates[i].first += 1 if isnan(share) else share if query.operands[j].column != NULL else share * share
    return 0
