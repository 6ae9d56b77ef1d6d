cimport cython
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.leaderboard.rank_tree cimport RankedRow, RankForest, node_t
from thsub_engine._core.types cimport Change, Output, Step, code_t, query_t, slot_t
from thsub_engine._core.util.array cimport Array


cdef struct LeaderboardQuery:
    query_t id
    int32_t k
    bint shares_ranks
    Py_ssize_t old_size     # scratch: the length of its answer before the step,
    RankedRow old_last      # and that answer's last row


@cython.final
cdef class LeaderboardOperator(Operator):
    cdef RankForest forest
    cdef Array[node_t] roots                # by group; NO_NODE if it has no rows
    cdef vector[LeaderboardQuery] queries
    cdef bint shows_scores
    cdef tuple distances                    # keeps `forest.origins` alive
    cdef vector[RankedRow] arrivals         # scratch: the step's rows that have a score
    cdef vector[RankedRow] departures

    # For reading ranks and pages between steps.
    cdef Py_ssize_t locate(self, slot_t slot, node_t* root) noexcept
    cdef node_t tree_of(self, code_t group) noexcept
    cdef Py_ssize_t shared_rank(self, node_t root, slot_t slot) noexcept
    cdef int write_page(self, node_t root, Py_ssize_t start, Py_ssize_t stop, vector[Change]& rows) except -1

    cdef inline void _refresh_columns(self) noexcept nogil
    cdef LeaderboardQuery* _find_query(self, query_t query) noexcept nogil
    cdef inline Py_ssize_t _answer_size(self, const LeaderboardQuery* query, node_t root) noexcept nogil
    cdef inline void _note_old_answer(self, LeaderboardQuery* query, node_t root) noexcept nogil
    cdef inline int _erase_departures(self, node_t* root, const Step* step) except -1 nogil
    cdef inline int _insert_arrivals(self, node_t* root, const Step* step, Output* out) except -1 nogil
    cdef inline int _write_change(self, const LeaderboardQuery* query, node_t root, Output* out) except -1 nogil
    cdef int _write_range(
        self, query_t query, node_t root, Py_ssize_t start, Py_ssize_t stop, vector[Change]& changes
    ) except -1 nogil
    cdef inline Change _change(self, query_t query, slot_t slot) noexcept nogil
