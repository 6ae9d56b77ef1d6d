"""Dominance counts between two sets of points: by block scans if one set is small, and otherwise by the index."""

from libc.stdint cimport INT32_MAX
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, SCAN, scan_dominators
from thsub_engine._core.pareto.index cimport Index, Question, build_index, count_in_index
from thsub_engine._core.pareto.ranks cimport Ranked, arrange_in_space, rank_both
from thsub_engine._core.util.tuning cimport sized


cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil:
    return _count(probes, points, -1, INT32_MAX, counts, tests)


cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil:
    return _count(probes, points, 1, min(limit, INT32_MAX), counts, tests)


cdef bint scans_are_quicker(Py_ssize_t probes, Py_ssize_t points) noexcept nogil:
    return probes * points <= sized(32, 1) * (probes + points)


cdef int index_for(
    Points probes, Points points, double sign, Ranked* ranked_probes, Ranked* ranked_points, Index* index
) except -1 nogil:
    rank_both(probes, points, sign, ranked_probes, ranked_points)
    if min(probes.count, points.count) > sized(2048, 16):
        arrange_in_space(ranked_probes)
        arrange_in_space(ranked_points)
    return build_index(ranked_points, index)


cdef int _count(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) except -1 nogil:
    """The points that a probe dominates are its dominators once every value has changed sign."""
    cdef Ranked ranked_probes, ranked_points
    cdef vector[int32_t] found
    cdef Index index
    cdef Py_ssize_t i
    if scans_are_quicker(probes.count, points.count):
        count_by_scans(probes, points, sign, limit, counts, tests)
        return 0
    index_for(probes, points, sign, &ranked_probes, &ranked_points, &index)
    count_in_index(&index, &ranked_probes, Question(limit=limit, rough=False), found, tests)
    for i in range(probes.count):
        counts[ranked_probes.rows[i]] = found[i]
    return 0


cdef void count_by_scans(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) noexcept nogil:
    cdef double block[MAX_WIDTH * SCAN]
    cdef double probe[MAX_WIDTH]
    cdef Py_ssize_t i, rows, start = 0, scanned = 0
    cdef int j, width = points.width
    for i in range(probes.count):
        counts[i] = 0
    while start < points.count:
        rows = min(SCAN, points.count - start)
        for j in range(width):
            for i in range(rows):
                block[j * SCAN + i] = points.values[(start + i) * width + j] * sign
        for i in range(probes.count):
            if counts[i] < limit:
                for j in range(width):
                    probe[j] = probes.values[i * width + j] * sign
                counts[i] = min(counts[i] + scan_dominators(block, SCAN, rows, probe, width, NULL), limit)
                scanned += rows
        start += rows
    tests[0] += scanned
