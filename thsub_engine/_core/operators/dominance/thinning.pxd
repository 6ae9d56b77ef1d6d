from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.workspace cimport Workspace
from thsub_engine._core.types cimport Step, slot_t


cdef bint worth_thinning(const Workspace* space, Py_ssize_t count) noexcept nogil

# Appends these rows to `kept`, in order, less most of those that are outside their skyband.
cdef int thin_pane(Workspace* space, const slot_t* slots, Py_ssize_t count, vector[slot_t]& kept) except -1 nogil

# Sets `kept` to the arrivals that may ever be in the band, in order of expiry. Returns false if it does not try.
cdef bint thin_arrivals(Workspace* space, const Step* step, vector[slot_t]& kept) except -1 nogil

# Puts most of these roots of the forest under others of them, and leaves in `roots` those that remain roots.
cdef int nest_orphans(Workspace* space, vector[slot_t]& roots) except -1 nogil
