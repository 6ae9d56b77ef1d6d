from libc.stdint cimport int32_t, int64_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.bits cimport Bits
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.pareto.ranks cimport Ranked


# One column of one block. A rank's bucket is (rank - low) >> shift.
cdef struct Span:
    uint32_t low
    uint32_t high
    uint32_t shift


cdef cppclass Index:
    const Ranked* points    # which must not change while the index is in use
    Py_ssize_t block_rows
    Py_ssize_t blocks
    vector[Span] spans      # by block and column
    Buffer[Bits] below      # by block, column and b: the block's points in the buckets before b


cdef struct Question:
    int32_t limit   # counting stops here
    bint rough      # an upper bound will do


cdef int build_index(const Ranked* points, Index* index) except -1 nogil
# If the probes are the index's own points, they must be arranged in space.
cdef int count_in_index(
    const Index* index, const Ranked* probes, Question question, vector[int32_t]& counts, int64_t* tests
) except -1 nogil
