from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport slot_t


cdef int nest_orphans(Workspace* space, vector[slot_t]& roots) except -1 nogil
