from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.store.dictionary cimport Dictionary
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport Codes, Numbers, code_t, slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.slot_ranges cimport Piece

# A float32 or float16 is compared with bounds rounded to its own width. In a RangeColumn that mixes widths, these
# rests mark such values. No other rest is odd.
cdef enum:
    FLOAT32_REST = 1
    FLOAT16_REST = 3


cdef enum:
    KEPT_SCRATCH = 1 << 14  # rows; a larger staging buffer is freed after its batch
    LARGEST_LOSS = 1 << 29  # of a float, such that twice this, moved by one, fits a rest's 32 bits


# How a RankColumn takes a value that float64 cannot hold.
cpdef enum Precision:
    EXACT           # it is refused
    MICROSECONDS    # a time is cut to the microsecond, and an integer is refused
    NEAREST         # it counts as its nearest float
    IGNORED         # every value counts as missing


cdef class Derived:
    cdef readonly str name          # of the stream's column; None for a pair
    cdef bint has_work_to_undo      # false as long as `unstage` and `release` would do nothing
    cdef object source              # the store's dense column of that name, or None

    cdef int stage(self, Cells cells, Table batch, dict families) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef int follow(self, Cells stored) except -1
    cdef void commit(self, Py_ssize_t start, Piece piece) noexcept
    cdef int unstage(self, Py_ssize_t committed) except -1
    cdef int release(self, const slot_t* slots, Py_ssize_t count) except -1


cdef class NumberColumn(Derived):
    cdef Numbers view               # what operators and clauses read
    cdef Array[double] values       # by slot; empty while `shared`
    cdef bint may_share             # floats need no conversion for this column
    cdef bint shared                # the store's own column is all floats, and `view` reads that
    cdef const double* staged       # by row of the batch: the batch's own floats, or `converted`
    cdef vector[double] converted


cdef class RankColumn(NumberColumn):
    cdef Precision precision
    cdef object ranker              # returns the words for a query that ranks by it; None to refuse no value


cdef class RangeColumn(NumberColumn):
    cdef int domain                     # a mask of the families that it compares; all else is NaN
    cdef bint marks_widths              # the rest of a float32 or float16 says which it is
    cdef Array[int32_t] rests           # by slot; see conditions.pxd
    cdef vector[int32_t] staged_rests   # empty if all are 0


cdef class CodeColumn(Derived):
    cdef Codes view                 # what operators and clauses read
    cdef readonly Dictionary dictionary
    cdef Array[code_t] codes        # by slot; each holds a reference
    cdef vector[code_t] staged      # by row of the batch; each holds a reference

    cdef code_t find(self, key) except -1
    cdef code_t pin(self, key) except -1
    cdef int unpin(self, code_t code) except -1


cdef class ValueColumn(CodeColumn):
    pass


cdef class PairColumn(CodeColumn):
    cdef readonly CodeColumn left
    cdef readonly ValueColumn right


cdef bint stage_plainly(NumberColumn column, Cells cells, Py_ssize_t size) except -1
cdef void note_gaps(NumberColumn column, const double* values, Py_ssize_t count) noexcept
cdef object refuse(Table batch, Py_ssize_t row, str name, str problem)
