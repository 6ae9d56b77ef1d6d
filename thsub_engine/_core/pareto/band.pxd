from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.dominance cimport Counted, Points


# Sets `band` to the points that fewer than k dominate, in rising order of row, each with its number of dominators.
cdef int find_skyband(Points points, Py_ssize_t k, vector[Counted]& band, int64_t* tests) except -1 nogil
