from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport slot_t

cdef enum:
    GREATEST_K = 64


# Appends these rows to `kept`, in order, less most of those that k others of them dominate.
cdef int cull(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil
# Sets `corner` to each column's worst value, oriented, among k strong ones of these rows. k is at most GREATEST_K.
cdef int find_corner(Workspace* space, const slot_t* slots, Py_ssize_t count, double* corner) except -1 nogil
