from thsub_engine._core.ranking.board cimport Desk
from thsub_engine._core.ranking.roster cimport Rank


cdef Py_ssize_t rescan_rows(Desk* desk, const Rank* old_bars) except -1 nogil
