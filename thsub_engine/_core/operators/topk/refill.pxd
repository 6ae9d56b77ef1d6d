from thsub_engine._core.operators.topk.group_state cimport StepScratch


cdef int refill(StepScratch* scratch, bint may_guess) except -1 nogil
