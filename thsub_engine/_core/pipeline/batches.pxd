from libcpp.vector cimport vector

from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport code_t


cdef Changes push_batch(Pipeline pipeline, Table batch, list deleted, bint rehearse, tuple add)
cdef Changes push_good_rows(Pipeline pipeline, rows, list deleted, bint rehearse, tuple add)
cdef Table rehearse_batch(Pipeline pipeline, Table batch, tuple add, bint goes_on)
cdef int find_keys(Pipeline pipeline, list keys, vector[code_t]& codes) except -1
