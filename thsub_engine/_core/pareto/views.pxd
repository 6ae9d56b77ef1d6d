# Points as a caller's array holds them, and dense copies of some of them.

from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.buffer cimport Buffer

cdef enum:
    FETCHED_AHEAD = 1024  # values


cdef struct View:
    const double* values
    Py_ssize_t count
    int width
    Py_ssize_t row_step     # in values; either step may be zero or negative
    Py_ssize_t column_step
    const double* signs     # by column, 1 or -1; NULL if the view is of `Points`: dense, oriented and free of NaN


cdef cppclass Subset:
    Buffer[double] values   # as in `Points`
    vector[int32_t] rows    # where each point came from


cdef inline View view_of(Points points) noexcept nogil:
    return View(points.values, points.count, points.width, points.width, 1, NULL)


cdef inline Points points_of(Subset& subset, int width) noexcept nogil:
    return Points(subset.values.data(), subset.rows.size(), width)


cdef inline double sign_of(const View* view, int column) noexcept nogil:
    return 1.0 if view.signs == NULL else view.signs[column]


cdef inline void fetch_ahead(View view, Py_ssize_t start, Py_ssize_t rows) noexcept nogil:
    """For a pass in tiles that are not read from end to end, which the processor's own prefetcher cannot follow."""
    cdef Py_ssize_t i, first = start * view.width + FETCHED_AHEAD
    if view.row_step == view.width and first + rows * view.width <= view.count * view.width:
        for i in range(0, rows * view.width, 8):
            prefetch(view.values + first + i)


cdef int gather(View view, Subset& subset) except -1 nogil
cdef int join(vector[Subset]& parts, int width, Subset& whole) except -1 nogil
cdef int draw_sample(View view, Py_ssize_t size, Subset& sample) except -1 nogil
cdef int make_dense(View view, Subset& copy, Points* points) except -1 nogil
