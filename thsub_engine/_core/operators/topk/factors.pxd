from libc.stdint cimport int32_t, uint32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.lanes cimport PACKED, Wholes
from thsub_engine._core.operators.topk.roster cimport Roster
from thsub_engine._core.operators.topk.screen cimport Frame, Screen
from thsub_engine._core.types cimport slot_t

cdef enum:
    BATCH = 256  # the most rows


# One way to write the rows: by term, and then by row. Each array is empty until it is asked for.
cdef cppclass Terms:
    Py_ssize_t count
    vector[float] fine
    vector[uint32_t] coarse  # PACKED terms to a word


cdef cppclass Factors:
    Py_ssize_t rows
    vector[float] margins   # by row
    Terms for_leaves        # y
    Terms for_branches      # the positive and negative parts of each y
    float zoom              # takes y to coarse integers; 0 if a row is not tame
    float reach             # the greatest of any row


# A branch's features, to go with coarse terms.
cdef struct CoarseLanes:
    Wholes leads
    const uint32_t* words   # by word, and then by lane


cdef int set_rows(
    Factors* factors, const Frame* frames, const Roster* roster, const slot_t* slots, Py_ssize_t count
) except -1 nogil
cdef const Terms* terms_for(Factors* factors, bint is_leaf, bint coarse) except NULL nogil
cdef int coarsen_lanes(const Factors* factors, Screen* screen, int32_t branch, CoarseLanes* lanes) except -1 nogil


cdef inline Py_ssize_t words_of(const Terms* terms) noexcept nogil:
    return (terms.count + PACKED - 1) // PACKED
