from libc.stdint cimport int64_t

from thsub_engine._core.dominance cimport Points
from thsub_engine._core.pareto.views cimport Subset, View

cdef enum:
    MOST_PIVOTS = 64


# Sets `rest` to the view's complete rows, in order, less most of those that a pivot dominates.
cdef int sift(View view, Points pivots, Subset& rest, int64_t* tests) except -1 nogil
