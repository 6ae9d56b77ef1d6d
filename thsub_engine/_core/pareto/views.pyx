"""Copies rows out of a view. This is where columns are oriented and rows with a NaN are left out."""

from libc.stdint cimport uint64_t

from thsub_engine._core.dominance cimport MAX_WIDTH
from thsub_engine._core.pareto.bits cimport prefetch

cdef enum:
    AHEAD = 16


cdef int gather(View view, Subset& subset) except -1 nogil:
    """Fill in the values of `subset.rows`."""
    cdef Py_ssize_t i, kept = 0, count = subset.rows.size()
    cdef int32_t* rows = subset.rows.data()
    cdef double signs[MAX_WIDTH]
    cdef const double* source
    cdef double* target
    cdef double value
    cdef bint complete
    cdef int j
    for j in range(view.width):
        signs[j] = sign_of(&view, j)
    subset.values.resize(count * view.width)
    for i in range(count):
        prefetch(view.values + rows[min(i + AHEAD, count - 1)] * view.row_step)
        source = view.values + rows[i] * view.row_step
        target = subset.values.data() + kept * view.width
        complete = True
        for j in range(view.width):
            value = target[j] = source[j * view.column_step] * signs[j]
            complete &= value == value
        rows[kept] = rows[i]
        kept += complete
    subset.rows.resize(kept)
    return 0


cdef int draw_sample(View view, Py_ssize_t size, Subset& sample) except -1 nogil:
    """One row from each of `size` equal stretches, at a place that varies, so that no period in the data is met."""
    cdef uint64_t stretch = view.count // size, state = 0
    cdef Py_ssize_t i, spare = view.count % size
    sample.rows.resize(size)
    for i in range(size):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        sample.rows[i] = i * stretch + min(i, spare) + ((state >> 32) * stretch >> 32)
    return gather(view, sample)


cdef int make_dense(View view, Subset& copy, Points* points) except -1 nogil:
    """Set `points` to the whole view. `copy` stays empty if the view's own memory will do."""
    cdef Py_ssize_t i
    if view.signs == NULL or _is_plain(view):
        points[0] = Points(view.values, view.count, view.width)
        return 0
    copy.rows.resize(view.count)
    for i in range(view.count):
        copy.rows[i] = i
    gather(view, copy)
    points[0] = points_of(copy, view.width)
    return 0


cdef bint _is_plain(View view) noexcept nogil:
    cdef Py_ssize_t i, missing = 0
    if view.row_step != view.width or view.column_step != 1:
        return False
    for i in range(view.width):
        if view.signs[i] < 0:
            return False
    for i in range(view.count * view.width):
        missing += view.values[i] != view.values[i]
    return missing == 0
