"""Finds the points of a new `Band` with the one-shot kernels."""

from libc.stdint cimport INT32_MAX, uint8_t

from thsub_engine._core.pareto.dominance cimport RowWithCount
from thsub_engine._core.pareto.rank_index cimport count_dominators
from thsub_engine._core.pareto.skyband cimport find_skyband
from thsub_engine._core.pareto.views cimport PointSubset, gather, points_of, view_of
from thsub_engine._core.util.sorting cimport Sorted, row_at, sort_by_all_columns


cdef int find_point_rows(Points rows, Py_ssize_t k, vector[PointRow]& found, int64_t* tests) except -1 nogil:
    cdef vector[RowWithCount] counted
    find_skyband(rows, k, counted, tests)
    _list_in_order(rows, counted, found)
    if k > 1 and <Py_ssize_t>counted.size() < rows.count:
        _add_points_outside(rows, k, found, counted, tests)
        _list_in_order(rows, counted, found)
    return 0


cdef int _list_in_order(Points rows, vector[RowWithCount]& counted, vector[PointRow]& found) except -1 nogil:
    cdef PointSubset subset
    cdef Sorted order
    cdef RowWithCount one
    cdef Py_ssize_t i, count = counted.size()
    for one in counted:
        subset.rows.push_back(one.row)
    gather(view_of(rows), subset)
    sort_by_all_columns(subset.values.data(), count, rows.width, &order)
    found.resize(count)
    for i in range(count):
        one = counted[row_at(&order, count - 1 - i)]
        found[i] = PointRow(one.row, one.count, i > 0 and order.tied[count - i])
    return 0


cdef int _add_points_outside(
    Points rows, Py_ssize_t k, vector[PointRow]& band, vector[RowWithCount]& counted, int64_t* tests
) except -1 nogil:
    """Append to `counted` the rows outside the band that no witness dominates.

    A row outside the band has k dominators, so it could be a witness itself. The rows wanted are therefore in the
    skyline of those rows and the band's witnesses, and only the band's other rows dominate them.
    """
    cdef PointSubset weak, rest, outside
    cdef vector[RowWithCount] front
    cdef vector[uint8_t] is_in_band, is_weak
    cdef vector[int32_t] counts
    cdef RowWithCount one
    cdef Py_ssize_t i
    is_in_band.resize(rows.count)
    is_weak.resize(rows.count)
    _flag_band(band, k, is_in_band.data(), is_weak.data())
    for i in range(rows.count):
        if is_weak[i]:
            weak.rows.push_back(i)
        else:
            rest.rows.push_back(i)
    gather(view_of(rows), rest)
    find_skyband(points_of(rest, rows.width), 1, front, tests)
    for one in front:
        if not is_in_band[rest.rows[one.row]]:
            outside.rows.push_back(rest.rows[one.row])
    gather(view_of(rows), weak)
    gather(view_of(rows), outside)
    counts.resize(outside.rows.size())
    count_dominators(points_of(outside, rows.width), points_of(weak, rows.width), INT32_MAX, counts.data(), tests)
    for i in range(<Py_ssize_t>counts.size()):
        counted.push_back(RowWithCount(outside.rows[i], counts[i]))
    return 0


cdef void _flag_band(vector[PointRow]& band, Py_ssize_t k, uint8_t* is_in_band, uint8_t* is_weak) noexcept nogil:
    """Flag the band's rows, and those of them whose point is too weak to be a witness."""
    cdef size_t i, start = 0, stop
    for stop in range(1, band.size() + 1):
        if stop == band.size() or not band[stop].repeats:
            for i in range(start, stop):
                is_in_band[band[i].row] = True
                is_weak[band[i].row] = band[i].dominators + <Py_ssize_t>(stop - start) < k
            start = stop
