from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.query cimport Buffer, Query
from thsub_engine._core.types cimport slot_t


# `buffer` is NULL if the query has none for this group, whose rows are `slots`.
cdef int check_buffer(Query* query, Buffer* buffer, vector[slot_t]& slots) except -1
cdef int check_local(Query* query, vector[slot_t]& slots) except -1
