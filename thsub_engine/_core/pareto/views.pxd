# `ArrayView`: points as a caller's array holds them. `PointSubset`: a dense, oriented copy of some of them.

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.util.buffer cimport Buffer


cdef struct ArrayView:
    const double* values
    Py_ssize_t count
    int width
    Py_ssize_t row_step     # in values; either step may be zero or negative
    Py_ssize_t column_step
    const double* signs     # by column, 1 or -1; NULL if the view is of `Points`: dense, oriented and free of NaN


cdef cppclass PointSubset:
    Buffer[double] values   # as in `Points`
    vector[int32_t] rows    # where each point came from


cdef inline ArrayView view_of(Points points) noexcept nogil:
    return ArrayView(points.values, points.count, points.width, points.width, 1, NULL)


cdef inline Points points_of(PointSubset& subset, int width) noexcept nogil:
    return Points(subset.values.data(), subset.rows.size(), width)


cdef inline double sign_of(const ArrayView* view, int column) noexcept nogil:
    return 1.0 if view.signs == NULL else view.signs[column]


cdef int gather(ArrayView view, PointSubset& subset) except -1 nogil
cdef int concatenate(vector[PointSubset]& parts, int width, PointSubset& whole) except -1 nogil
cdef int draw_sample(ArrayView view, Py_ssize_t size, PointSubset& sample) except -1 nogil
cdef int make_dense(ArrayView view, PointSubset& copy, Points* points) except -1 nogil
