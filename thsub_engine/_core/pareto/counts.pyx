"""Dominance counts between two sets of points."""

from thsub_engine._core.dominance cimport dominates


cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef Py_ssize_t i, other
    for i in range(probes.count):
        counts[i] = 0
        for other in range(points.count):
            counts[i] += dominates(probes.values + i * points.width, points.values + other * points.width, points.width)
    tests[0] += probes.count * points.count
    return 0


cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil:
    cdef Py_ssize_t i, other
    for i in range(probes.count):
        counts[i] = other = 0
        while other < points.count and counts[i] < limit:
            counts[i] += dominates(points.values + other * points.width, probes.values + i * points.width, points.width)
            other += 1
        tests[0] += other
    return 0
