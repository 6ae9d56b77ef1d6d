from thsub_engine._core.pipeline.pipeline cimport Pipeline


cdef int recover(Pipeline pipeline) except -1
