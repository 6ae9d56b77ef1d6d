from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points, RowWithCount


# Sets `best` to the k points that dominate the most, best first, each with its score. Of equal scores the lower
# tie-break (one for each point) comes first, or with NULL the lower row.
cdef int find_top_dominating(
    Points points, Py_ssize_t k, const int64_t* tie_breaks, vector[RowWithCount]& best, int64_t* tests
) except -1 nogil
