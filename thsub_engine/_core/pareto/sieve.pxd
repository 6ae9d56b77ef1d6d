from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.views cimport Subset, View


cdef cppclass Pivots:
    vector[double] values   # as in `Points`
    Py_ssize_t count
    bint lead               # whether the first drops enough to be tried on its own first


# Keeps as many different pivots as `sift` takes, those that dominate the most of a sample first.
cdef int keep_strongest(Pivots& pivots, Points sample, int64_t* tests) except -1 nogil

# Sets `rest` to the view's complete rows, in order, less most of those that a pivot dominates.
cdef int sift(View view, Pivots& pivots, Subset& rest, int64_t* tests) except -1 nogil
