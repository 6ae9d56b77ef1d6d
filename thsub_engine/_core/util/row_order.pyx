"""The parts of row_order.pxd that are not inline."""

from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.distance cimport Origin, distance_to


cdef void sort_ties(vector[RowToSort]& rows) noexcept nogil:
    sort(rows.begin(), rows.end(), _sorts_before)


cdef inline cpp_bool _sorts_before(const RowToSort& row, const RowToSort& other) noexcept nogil:
    return compare_ties(row.order, row.slot, other.slot) < 0


cdef int compare_ties_by_call(const RowOrder* order, slot_t row, slot_t other) noexcept nogil:
    return compare_ties(order, row, other)


cdef double distance_by_call(const Origin* origin, slot_t slot) noexcept nogil:
    return distance_to(origin, slot)
