"""Divides the number line into cells, and fits the monotonic hash that finds a value's cell."""

from libc.math cimport INFINITY, isfinite
from libc.stdint cimport int32_t
from libcpp.algorithm cimport sort, unique
from libcpp.vector cimport vector

from thsub_engine._core.util.sorting cimport key_of


cdef int fit_cells(
    Tier* tier, const Interval* intervals, vector[int32_t]& members, size_t stride, bint falling, bint rising
) except -1 nogil:
    _cut(tier, intervals, members, stride)
    if falling or rising:
        _cut_ahead(tier.tops, falling, rising)
    tier.tops.push_back(key_of(INFINITY))
    return _fit_hash(tier)


cdef int _cut(Tier* tier, const Interval* intervals, vector[int32_t]& members, size_t stride) except -1 nogil:
    """Cut at every `stride`-th bound. A bound that many intervals share becomes a cut, and so is inside no cell."""
    cdef vector[ordinal_t] cuts
    cdef size_t i
    cdef int32_t handle
    cuts.reserve(2 * members.size())
    for handle in members:
        if intervals[handle].low != key_of(-INFINITY):
            cuts.push_back(intervals[handle].low - 1)
        if intervals[handle].high != key_of(INFINITY):
            cuts.push_back(intervals[handle].high)
    sort(cuts.begin(), cuts.end())
    tier.tops.reserve(cuts.size() // stride + 1)
    for i in range(1, cuts.size() // stride + 1):
        if tier.tops.empty() or tier.tops.back() != cuts[i * stride - 1]:
            tier.tops.push_back(cuts[i * stride - 1])
    return 0


cdef int _cut_ahead(vector[ordinal_t]& cuts, bint falling, bint rising) except -1 nogil:
    """Double the cuts towards which bounds drift, spaced like the outermost quarter. It gains 2 times on a trend."""
    cdef Py_ssize_t i, count = cuts.size(), quarter = (count + 2) // 4
    cdef double first, last, down, up
    if quarter == 0:
        return 0
    first, last = value_of(cuts.front()), value_of(cuts.back())
    down, up = (first - value_of(cuts[quarter])) / quarter, (last - value_of(cuts[count - 1 - quarter])) / quarter
    for i in range(1, count + 1):
        if falling and isfinite(first + i * down):
            cuts.push_back(key_of(first + i * down))
        if rising and isfinite(last + i * up):
            cuts.push_back(key_of(last + i * up))
    sort(cuts.begin(), cuts.end())
    cuts.erase(unique(cuts.begin(), cuts.end()), cuts.end())
    return 0


cdef int _fit_hash(Tier* tier) except -1 nogil:
    """Spread the cuts over twice as many buckets, leaving out the outermost 1/64, which may be outliers."""
    cdef size_t cell, bucket, cuts = tier.tops.size() - 1, outliers = cuts // 64
    cdef double origin = value_of(tier.tops[outliers]), end = value_of(tier.tops[cuts - outliers - (cuts > 0)])
    cdef double scale = 2 * cuts / (end - origin)
    tier.origin, tier.scale, tier.last_bucket = 0, 0, 2 * cuts
    if isfinite(origin) and isfinite(scale):
        tier.origin, tier.scale = origin, scale
    tier.directory.resize(2 * cuts + 2)
    for cell in range(cuts):
        tier.directory[hash_of(tier, value_of(tier.tops[cell])) + 1] += 1
    for bucket in range(1, tier.directory.size()):
        tier.directory[bucket] += tier.directory[bucket - 1]
    return 0
