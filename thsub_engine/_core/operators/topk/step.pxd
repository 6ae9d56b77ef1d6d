from thsub_engine._core.operators.topk.group_state cimport GroupState, StepScratch
from thsub_engine._core.operators.topk.query_set cimport qindex_t
from thsub_engine._core.types cimport Output, Step


cdef int run_step(GroupState* group, StepScratch* scratch, const Step* step, Output* out) except -1 nogil
cdef int fill_new_buffer(GroupState* group, StepScratch* scratch, qindex_t q) except -1 nogil
