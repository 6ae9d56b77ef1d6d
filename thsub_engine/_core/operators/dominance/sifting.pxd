from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport slot_t


# Sets `left` to these rows, in order, less some that k others of them dominate. Returns false if few would go.
cdef bint sift(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& left) except -1 nogil
