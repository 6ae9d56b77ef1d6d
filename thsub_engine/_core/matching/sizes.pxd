from thsub_engine._core.matching.condition_index cimport ConditionIndex, ConditionTier
from thsub_engine._core.util.sizes cimport bytes_of


cdef inline size_t index_bytes(ConditionIndex* index) noexcept:
    """The memory that an index owns."""
    cdef size_t i, size = bytes_of(index.conjunctions, index.free_handles, index.tiers, index.unindexed, index.found)
    cdef ConditionTier* tier
    for i in range(index.tiers.size()):
        tier = &index.tiers[i]
        size += bytes_of(tier.handles, tier.nodes, tier.branches, tier.children, tier.forest.words)
    return size
