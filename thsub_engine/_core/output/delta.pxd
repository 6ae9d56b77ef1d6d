cimport cython

from thsub_engine._core.table.table cimport Table


@cython.final
cdef class Delta:
    cdef readonly object query, start, end
    cdef readonly Table removed, added
    cdef readonly tuple key  # the names of the key's columns


cdef Delta new_delta(query, start, end, Table removed, Table added, tuple key)
