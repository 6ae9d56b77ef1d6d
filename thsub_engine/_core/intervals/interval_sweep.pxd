cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.intervals.cells cimport Tier


# A cell's part of `Sweep.ids`: the intervals on the edges over it, then those of its boundary list.
cdef struct Digest:
    size_t start
    size_t wholes


@cython.final
cdef class Sweep:
    cdef vector[int32_t] cells     # by value; NaN has a cell of its own, after the tier's
    cdef vector[uint64_t] masks    # by value: a bit for each interval of the boundary list that holds it
    cdef vector[Digest] digests    # by cell
    cdef vector[int64_t] ids

    # Returns the number of hits. `id_of` is indexed by tag.
    cdef Py_ssize_t search(self, Tier* tier, const int64_t* id_of, const double* values, size_t count) except -1 nogil
    cdef void write(self, int64_t* positions, int64_t* ids) noexcept nogil
