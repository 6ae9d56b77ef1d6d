from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport Step, slot_t


cdef bint worth_filtering(const Workspace* space, Py_ssize_t count) noexcept nogil
cdef int filter_arrivals(Workspace* space, const Step* step, vector[slot_t]& kept) except -1 nogil
cdef int filter_pane(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil
