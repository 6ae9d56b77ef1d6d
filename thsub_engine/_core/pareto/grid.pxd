from libc.stdint cimport int64_t

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.views cimport Subset

cdef enum:
    WIDEST_GRID = 5


# Sets `rest` to the points, in order, less many of those that k or more dominate.
cdef int thin_by_grid(Points points, Py_ssize_t k, Subset& rest, int64_t* tests) except -1 nogil
