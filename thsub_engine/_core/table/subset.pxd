from libcpp.vector cimport vector

from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t


cdef Table subset(Table batch, vector[slot_t]& rows)
