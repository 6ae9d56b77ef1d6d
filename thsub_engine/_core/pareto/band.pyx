"""The k-skyband."""

from thsub_engine._core.dominance cimport dominates


cdef int find_skyband(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil:
    cdef Py_ssize_t i, other, count
    band.clear()
    for i in range(points.count):
        count = other = 0
        while other < points.count and count < k:
            count += dominates(points.values + other * points.width, points.values + i * points.width, points.width)
            other += 1
        tests[0] += other
        if count < k:
            band.push_back(Counted(i, count))
    return 0
