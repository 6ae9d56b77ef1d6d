from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.views cimport ArrayView


# Appends to `rows` up to k distinct skyline rows: the nearest to the ideal point, then the farthest from those.
cdef int find_representatives(ArrayView view, Py_ssize_t k, vector[int32_t]& rows) except -1 nogil
