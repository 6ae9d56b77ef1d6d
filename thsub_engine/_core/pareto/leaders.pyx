"""The k points that dominate the most."""

from libcpp.algorithm cimport sort
from libcpp.pair cimport pair

from thsub_engine._core.pareto.band cimport find_skyband
from thsub_engine._core.pareto.counts cimport count_dominated

ctypedef pair[int64_t, int64_t] Standing


cdef int find_top_dominating(
    Points points, Py_ssize_t k, const int64_t* places, vector[Counted]& best, int64_t* tests
) except -1 nogil:
    cdef vector[pair[Standing, int]] order
    cdef Counted member
    cdef Py_ssize_t i
    find_skyband(points, k, best, tests)
    for member in best:
        probe = Points(points.values + member.row * points.width, 1, points.width)
        count_dominated(probe, points, &member.count, tests)
        order.push_back(pair[Standing, int](
            Standing(-member.count, member.row if places == NULL else places[member.row]), member.row
        ))
    sort(order.begin(), order.end())
    best.resize(min(k, <Py_ssize_t>best.size()))
    for i in range(<Py_ssize_t>best.size()):
        best[i] = Counted(order[i].second, -order[i].first.first)
    return 0
