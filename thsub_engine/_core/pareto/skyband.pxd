from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points, RowWithCount
from thsub_engine._core.pareto.views cimport ArrayView


# Sets `band` to the points that fewer than k dominate, in rising order of row, each with its number of dominators.
cdef int find_skyband(Points points, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil
cdef int find_skyband_in(ArrayView view, Py_ssize_t k, vector[RowWithCount]& band, int64_t* tests) except -1 nogil

# Appends to `rows` those of `count` points that have at least `least` dominators. `band` is their skyband for a k of
# `least` or more.
cdef int list_dominated(
    vector[RowWithCount]& band, Py_ssize_t count, Py_ssize_t least, vector[int32_t]& rows
) except -1 nogil
