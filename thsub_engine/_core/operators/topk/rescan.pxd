from thsub_engine._core.operators.topk.board cimport Desk
from thsub_engine._core.operators.topk.roster cimport Rank


cdef Py_ssize_t rescan_rows(Desk* desk, const Rank* old_bars) except -1 nogil
