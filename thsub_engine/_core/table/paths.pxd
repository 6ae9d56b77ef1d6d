from thsub_engine._core.table.scalars cimport OTHER, UNHASHABLE
from thsub_engine._core.table.table cimport Table

cdef enum:
    MAPPINGS = 1 << UNHASHABLE | 1 << OTHER  # the families of the values that a path may lead into


cpdef bint is_path(name) except -1
cpdef list sources_of(str name)
cpdef Table with_paths(Table table, names)
