"""The kernels' entry points for Python, on NumPy arrays.

`points` is an aligned, native float64 array of two dimensions, with any strides. A row with a NaN takes no part.
Bit j of `maximized` says that larger is better in column j.
"""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto cimport rank_index
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, RowWithCount
from thsub_engine._core.pareto.layers cimport find_layers
from thsub_engine._core.pareto.nested_loop cimport classic_skyline
from thsub_engine._core.pareto.representatives cimport find_representatives
from thsub_engine._core.pareto.skyband cimport find_skyband_in
from thsub_engine._core.pareto.top_dominating cimport find_top_dominating
from thsub_engine._core.pareto.views cimport ArrayView, PointSubset, make_dense

from thsub_engine._core import limits

cnp.import_array()

cdef Py_ssize_t max_rows = limits.MAX_ROWS


# An argument, as the kernels take it.
cdef cppclass ArrayArgument:
    double signs[MAX_WIDTH]  # which `view` borrows
    ArrayView view
    PointSubset copy         # these two are set by `make_dense`, if it is called
    Points dense


cpdef bint is_ready(points) noexcept:
    """Whether the functions here take `points` as it is."""
    return (
        type(points) is cnp.ndarray
        and cnp.PyArray_TYPE(points) == cnp.NPY_FLOAT64
        and cnp.PyArray_ISBEHAVED_RO(points)
        and cnp.PyArray_NDIM(points) == 2
        and cnp.PyArray_DIM(points, 0) <= max_rows
        and 1 <= cnp.PyArray_DIM(points, 1) <= MAX_WIDTH
    )


cdef int _make_view(points, uint64_t maximized, ArrayArgument* given) except -1:
    """Check `points`, and describe it in `given.view`."""
    cdef ArrayView* view = &given.view
    cdef int j
    if not is_ready(points):
        raise TypeError(f"expected a float64 array of rows with 1 to {MAX_WIDTH} columns")
    view.values, view.signs = <const double*>cnp.PyArray_DATA(points), given.signs
    view.count, view.width = cnp.PyArray_DIM(points, 0), cnp.PyArray_DIM(points, 1)
    view.row_step, view.column_step = cnp.PyArray_STRIDE(points, 0) // 8, cnp.PyArray_STRIDE(points, 1) // 8
    for j in range(view.width):
        given.signs[j] = -1 if maximized >> j & 1 else 1
    return 0


cdef inline cnp.ndarray _zeros(cnp.npy_intp count, int kind):
    return cnp.PyArray_ZEROS(1, &count, kind, 0)


cdef inline Py_ssize_t _origin(PointSubset& copy, Py_ssize_t row) noexcept:
    """Return the row that a position in `copy` came from. An empty copy stands for the original."""
    return row if copy.rows.empty() else copy.rows[row]


def skyband_mask(points, Py_ssize_t k, uint64_t maximized):
    """A mask of the rows that fewer than `k` rows dominate."""
    cdef vector[RowWithCount] band
    cdef int64_t tests = 0
    cdef RowWithCount member
    cdef ArrayArgument given
    _make_view(points, maximized, &given)
    with nogil:
        find_skyband_in(given.view, max(k, 1), band, &tests)
    mask = _zeros(given.view.count, cnp.NPY_BOOL)
    cdef uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(mask)
    for member in band:
        flags[member.row] = True
    return mask


def classic_mask(points, bint presorted, uint64_t maximized):
    """A mask of the skyline: by SFS if `presorted`, and otherwise by BNL."""
    cdef vector[uint8_t] on_front
    cdef Py_ssize_t row
    cdef ArrayArgument given
    _make_view(points, maximized, &given)
    with nogil:
        make_dense(given.view, given.copy, &given.dense)
        on_front.resize(given.dense.count)
        classic_skyline(given.dense, presorted, on_front.data())
    mask = _zeros(given.view.count, cnp.NPY_BOOL)
    cdef uint8_t* flags = <uint8_t*>cnp.PyArray_DATA(mask)
    for row in range(given.dense.count):
        flags[_origin(given.copy, row)] = on_front[row]
    return mask


def top_dominating(points, Py_ssize_t k, uint64_t maximized):
    """Positions and scores, best first. Of equal scores the lower position comes first."""
    cdef vector[RowWithCount] best
    cdef int64_t tests = 0
    cdef ArrayArgument given
    cdef size_t i
    _make_view(points, maximized, &given)
    with nogil:
        make_dense(given.view, given.copy, &given.dense)
        find_top_dominating(given.dense, max(k, 1), NULL, best, &tests)
    positions, scores = _zeros(best.size(), cnp.NPY_INT64), _zeros(best.size(), cnp.NPY_INT64)
    for i in range(best.size()):
        (<int64_t*>cnp.PyArray_DATA(positions))[i] = _origin(given.copy, best[i].row)
        (<int64_t*>cnp.PyArray_DATA(scores))[i] = best[i].count
    return positions, scores


def layers(points, uint64_t maximized):
    """Each row's layer, or -1 if it takes no part."""
    cdef vector[int32_t] found
    cdef Py_ssize_t row
    cdef ArrayArgument given
    _make_view(points, maximized, &given)
    with nogil:
        make_dense(given.view, given.copy, &given.dense)
        found.resize(given.dense.count)
        find_layers(given.dense, found.data())
    result = _zeros(given.view.count, cnp.NPY_INT64)
    if given.dense.count < given.view.count:
        result.fill(-1)
    for row in range(given.dense.count):
        (<int64_t*>cnp.PyArray_DATA(result))[_origin(given.copy, row)] = found[row]
    return result


def representatives(points, Py_ssize_t k, uint64_t maximized):
    """Positions of up to `k` distinct skyline rows, in the order of choice."""
    cdef vector[int32_t] rows
    cdef ArrayArgument given
    cdef size_t i
    _make_view(points, maximized, &given)
    with nogil:
        find_representatives(given.view, k, rows)
    positions = _zeros(rows.size(), cnp.NPY_INT64)
    for i in range(rows.size()):
        (<int64_t*>cnp.PyArray_DATA(positions))[i] = rows[i]
    return positions


def count_dominated(probes, points, uint64_t maximized=0):
    """For each probe, how many of the points it dominates."""
    return _count(probes, points, maximized, -1)


def count_dominators(probes, points, Py_ssize_t limit, uint64_t maximized=0):
    """For each probe, how many of the points dominate it, up to `limit`."""
    return _count(probes, points, maximized, max(limit, 0))


cdef _count(probes, points, uint64_t maximized, Py_ssize_t limit):
    """Count the dominators of each probe, or with a negative `limit` the points that it dominates."""
    cdef ArrayArgument probing, given
    cdef vector[int32_t] found
    cdef int64_t tests = 0
    cdef Py_ssize_t i
    _make_view(probes, maximized, &probing)
    _make_view(points, maximized, &given)
    if probing.view.width != given.view.width:
        raise ValueError(f"the probes have {probing.view.width} columns, and the points {given.view.width}")
    with nogil:
        make_dense(probing.view, probing.copy, &probing.dense)
        make_dense(given.view, given.copy, &given.dense)
        found.resize(probing.dense.count)
        if limit < 0:
            rank_index.count_dominated(probing.dense, given.dense, found.data(), &tests)
        else:
            rank_index.count_dominators(probing.dense, given.dense, limit, found.data(), &tests)
    result = _zeros(probing.view.count, cnp.NPY_INT64)
    for i in range(probing.dense.count):
        (<int64_t*>cnp.PyArray_DATA(result))[_origin(probing.copy, i)] = found[i]
    return result
