# Netting of one step's output. `output/netting.py` does the same for deltas that have left the engine.

from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport sort
from libcpp.vector cimport vector

from thsub_engine._core.types cimport Change


cdef inline cpp_bool _by_query_and_slot(const Change& one, const Change& other) noexcept nogil:
    return one.query < other.query or (one.query == other.query and one.slot < other.slot)


cdef inline bint _same_score(double one, double other) noexcept nogil:
    return one == other or (one != one and other != other)


cdef inline int net_changes(vector[Change]& removed, vector[Change]& added) except -1 nogil:
    """Drop from both lists each row that they both have, for the same query and with the same score."""
    cdef size_t i, j = 0, kept_removed = 0, kept_added = 0
    sort(removed.begin(), removed.end(), _by_query_and_slot)
    sort(added.begin(), added.end(), _by_query_and_slot)
    for i in range(removed.size()):
        while j < added.size() and _by_query_and_slot(added[j], removed[i]):
            added[kept_added] = added[j]
            kept_added, j = kept_added + 1, j + 1
        if (
            j < added.size()
            and not _by_query_and_slot(removed[i], added[j])
            and _same_score(removed[i].score, added[j].score)
        ):
            j += 1
        else:
            removed[kept_removed] = removed[i]
            kept_removed += 1
    removed.resize(kept_removed)
    added.erase(added.begin() + kept_added, added.begin() + j)
    return 0
