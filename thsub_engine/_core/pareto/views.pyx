"""Copies rows out of an `ArrayView`, orienting the columns and leaving out rows with a NaN."""

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memmove
from libcpp.algorithm cimport copy_n
from libcpp.atomic cimport atomic

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.threads cimport run_over_rows, run_parallel, workers_for

cdef enum:
    PREFETCH_ROWS = 16
    CACHE_MISS_NS = 20


cdef struct GatherJob:
    ArrayView view
    const int32_t* rows
    double* copy            # the output


cdef cppclass NanSearch:
    const double* values
    atomic[int] found


cdef cppclass ConcatenateJob:
    PointSubset* parts
    vector[size_t] starts   # by part: its first row in `whole`
    PointSubset* whole
    int width


cdef int gather(ArrayView view, PointSubset& subset) except -1 nogil:
    """Fill `subset.values` with the rows in `subset.rows`, and remove those that have a NaN."""
    subset.values.resize(subset.rows.size() * view.width)
    cdef GatherJob job = GatherJob(view, subset.rows.data(), subset.values.data())
    cdef Py_ssize_t count = subset.rows.size(), misses = min(count, view.count * view.width // 64)
    run_over_rows(_copy_chunk, &job, count, count * view.width + CACHE_MISS_NS * misses)
    if view.signs != NULL and _any_nan(subset.values.data(), subset.values.size()):
        _drop_incomplete(subset, view.width)
    return 0


cdef int _copy_chunk(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef GatherJob* job = <GatherJob*>context
    cdef double* copy = job.copy + start * job.view.width
    # A constant width unrolls the loop over columns. Gain: 1.15x for a skyband of a column-major array.
    if job.view.width == 2:
        _copy(&job.view, 2, job.rows + start, stop - start, copy)
    elif job.view.width == 3:
        _copy(&job.view, 3, job.rows + start, stop - start, copy)
    elif job.view.width == 4:
        _copy(&job.view, 4, job.rows + start, stop - start, copy)
    else:
        _copy(&job.view, job.view.width, job.rows + start, stop - start, copy)
    return 0


cdef inline void _copy(
    const ArrayView* view, int width, const int32_t* rows, Py_ssize_t count, double* copy
) noexcept nogil:
    cdef Py_ssize_t i, row_step = view.row_step, column_step = view.column_step
    cdef const double* values = view.values
    cdef const double* source
    cdef double signs[MAX_WIDTH]
    cdef int j
    for j in range(width):
        signs[j] = sign_of(view, j)
    for i in range(count):
        if i + PREFETCH_ROWS < count:
            prefetch(values + rows[i + PREFETCH_ROWS] * row_step)
        source = values + rows[i] * row_step
        for j in range(width):
            copy[i * width + j] = source[j * column_step] * signs[j]


cdef int _any_nan(const double* values, Py_ssize_t count) except -1 nogil:
    cdef NanSearch job
    job.values = values
    job.found.store(False)
    run_over_rows(_search_chunk, &job, count, count // 3)
    return job.found.load()


cdef int _search_chunk(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef NanSearch* job = <NanSearch*>context
    if _has_nan(job.values + start, stop - start):
        job.found.store(1)
    return 0


cdef inline bint _has_nan(const double* values, Py_ssize_t count) noexcept nogil:
    cdef int32_t found = 0
    cdef Py_ssize_t i
    for i in range(count):
        found |= -<int32_t>(values[i] != values[i])
    return found != 0


cdef int _drop_incomplete(PointSubset& subset, int width) except -1 nogil:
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


cdef int concatenate(vector[PointSubset]& parts, int width, PointSubset& whole) except -1 nogil:
    """Set `whole` to the parts, end to end."""
    cdef size_t i, total = 0
    cdef ConcatenateJob job
    for i in range(parts.size()):
        job.starts.push_back(total)
        total += parts[i].rows.size()
    whole.rows.resize(total)
    whole.values.resize(total * width)
    job.parts, job.whole, job.width = parts.data(), &whole, width
    return run_parallel(_copy_part, &job, parts.size(), workers_for(total * width // 2))


cdef int _copy_part(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef ConcatenateJob* job = <ConcatenateJob*>context
    cdef PointSubset* part = job.parts + index
    copy_n(part.rows.data(), part.rows.size(), job.whole.rows.data() + job.starts[index])
    copy_n(part.values.data(), part.values.size(), job.whole.values.data() + job.starts[index] * job.width)
    return 0


cdef int draw_sample(ArrayView view, Py_ssize_t size, PointSubset& sample) except -1 nogil:
    """Draw one row at random from each of `size` equal ranges, so that periodic data cannot bias the sample."""
    cdef uint64_t chunk = view.count // size, state = 0
    cdef Py_ssize_t i, spare = view.count % size
    sample.rows.resize(size)
    for i in range(size):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL  # Knuth's MMIX generator
        sample.rows[i] = i * chunk + min(i, spare) + ((state >> 32) * chunk >> 32)
    return gather(view, sample)


cdef int make_dense(ArrayView view, PointSubset& copy, Points* points) except -1 nogil:
    """Set `points` to the whole view. `copy` stays empty if the view's own memory will do."""
    cdef Py_ssize_t i
    if view.signs == NULL or (_is_dense_and_oriented(view) and not _any_nan(view.values, view.count * view.width)):
        points[0] = Points(view.values, view.count, view.width)
        return 0
    copy.rows.resize(view.count)
    for i in range(view.count):
        copy.rows[i] = i
    gather(view, copy)
    points[0] = points_of(copy, view.width)
    return 0


cdef bint _is_dense_and_oriented(ArrayView view) noexcept nogil:
    cdef int j
    for j in range(view.width):
        if view.signs[j] < 0:
            return False
    return view.row_step == view.width and view.column_step == 1
