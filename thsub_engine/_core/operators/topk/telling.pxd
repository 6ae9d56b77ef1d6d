from thsub_engine._core.operators.topk.board cimport Desk
from thsub_engine._core.types cimport slot_t


cdef int tell_departures(Desk* desk, const slot_t* slots, Py_ssize_t count) except -1 nogil
cdef int tell_arrivals(Desk* desk, const slot_t* slots, Py_ssize_t count) except -1 nogil
