"""Copies rows out of a view. This is where columns are oriented and rows with a NaN are left out."""

from libc.stdint cimport uint64_t
from libc.string cimport memmove

from thsub_engine._core.dominance cimport MAX_WIDTH
from thsub_engine._core.pareto.bits cimport prefetch

cdef enum:
    AHEAD = 16


cdef int gather(View view, Subset& subset) except -1 nogil:
    """Fill in the values of `subset.rows`."""
    cdef Py_ssize_t count = subset.rows.size()
    subset.values.resize(count * view.width)
    _copy_rows(view, subset.rows.data(), count, subset.values.data())
    if view.signs != NULL and _has_nan(subset.values.data(), subset.values.size()):
        _drop_incomplete(subset, view.width)
    return 0


cdef void _copy_rows(View view, const int32_t* rows, Py_ssize_t count, double* copy) noexcept nogil:
    # A constant width unrolls the loop over columns.
    if view.width == 2:
        _copy(&view, 2, rows, count, copy)
    elif view.width == 3:
        _copy(&view, 3, rows, count, copy)
    elif view.width == 4:
        _copy(&view, 4, rows, count, copy)
    else:
        _copy(&view, view.width, rows, count, copy)


cdef inline void _copy(const View* view, int width, const int32_t* rows, Py_ssize_t count, double* copy) noexcept nogil:
    cdef Py_ssize_t i, row_step = view.row_step, column_step = view.column_step
    cdef const double* values = view.values
    cdef const double* source
    cdef double signs[MAX_WIDTH]
    cdef int j
    for j in range(width):
        signs[j] = sign_of(view, j)
    for i in range(count):
        if i + AHEAD < count:
            prefetch(values + rows[i + AHEAD] * row_step)
        source = values + rows[i] * row_step
        for j in range(width):
            copy[i * width + j] = source[j * column_step] * signs[j]


cdef inline bint _has_nan(const double* values, Py_ssize_t count) noexcept nogil:
    cdef int32_t found = 0
    cdef Py_ssize_t i
    for i in range(count):
        found |= -<int32_t>(values[i] != values[i])
    return found


cdef int _drop_incomplete(Subset& subset, int width) except -1 nogil:
    cdef double* values = subset.values.data()
    cdef size_t i, kept = 0
    for i in range(subset.rows.size()):
        if not _has_nan(values + i * width, width):
            memmove(values + kept * width, values + i * width, width * sizeof(double))
            subset.rows[kept] = subset.rows[i]
            kept += 1
    subset.rows.resize(kept)
    subset.values.resize(kept * width)
    return 0


cdef int join(vector[Subset]& parts, int width, Subset& whole) except -1 nogil:
    """Set `whole` to the parts, end to end."""
    cdef size_t i, total = 0
    for i in range(parts.size()):
        total += parts[i].rows.size()
    whole.rows.swap(parts[0].rows)
    whole.values.swap(parts[0].values)
    whole.rows.reserve(total)
    whole.values.reserve(total * width)
    for i in range(1, parts.size()):
        whole.rows.insert(whole.rows.end(), parts[i].rows.begin(), parts[i].rows.end())
        whole.values.insert(whole.values.end(), parts[i].values.begin(), parts[i].values.end())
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
    cdef Py_ssize_t i
    if view.row_step != view.width or view.column_step != 1:
        return False
    for i in range(view.width):
        if view.signs[i] < 0:
            return False
    return not _has_nan(view.values, view.count * view.width)
