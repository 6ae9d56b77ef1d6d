from thsub_engine._core.operators.groupby.records cimport GroupRecords, Members, group_t
from thsub_engine._core.table.column cimport Cells
from thsub_engine._core.types cimport RowFacts


cdef class Accumulator:
    cdef const RowFacts* facts      # the operator sets these three
    cdef GroupRecords* records
    cdef Py_ssize_t extent          # every group is below this
    cdef int direction              # 1 if no departure raises a value, -1 if none lowers one, and otherwise 0

    # Make room for `extent` groups.
    cdef int resize(self) except -1
    # Forget every row.
    cdef int clear(self) except -1
    # Add rows to their groups (sign 1), or take them out (sign -1). A step's departures come first.
    cdef int update(self, Members members, int sign) except -1 nogil
    # Write a float for each group that never falls as its value rises; NaN if that is missing.
    cdef int estimate(self, const group_t* groups, Py_ssize_t count, double* estimates) except -1
    # Whether the groups that have this estimate all have the same value.
    cdef bint is_exact(self, double estimate) noexcept
    # Touch each of these groups whose estimate, times `sign`, is at least `floor`.
    cdef int touch_reaching(self, Members members, double sign, double floor) except -1
    # Return the values of groups that have rows.
    cdef Cells values_of(self, const group_t* groups, Py_ssize_t count)
