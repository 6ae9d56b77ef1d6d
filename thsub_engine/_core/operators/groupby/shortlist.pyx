"""`Shortlist`: finds the few groups that can be in the top k by one aggregate, so that no other needs a row.

The groups that reach the *threshold* are chosen. When fewer than k are, a new threshold is found among the listed ones,
which reach a lower *floor*. Only when fewer than k are listed are all groups scanned. Each of the two margins grows
while its search comes sooner than the rows since the last one pay for, so a row costs amortised constant time.

Scores are floats that may merge near values. Groups that tie with the threshold are all chosen, so that is safe. Where
many tie and their values are truly equal, the floor and the threshold also have a last `by` value that reaches them.
"""

cimport cython
from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint8_t
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.accumulator cimport Accumulator
from thsub_engine._core.operators.groupby.records cimport GroupRecord, GroupRecords, Members, enqueue, group_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BLOCK = 256             # groups scored at once
    LEAST_EXTRA = 16        # groups listed beyond twice those that are chosen
    FEW_TIES = 16           # groups beyond the n-th that may tie with it, before the tie is broken
    SCANNED_A_MOVE = 4      # groups whose scanning a row's arrival or departure pays for
    IDLE_MOVES = 32         # for each group, after which the floor rises again
    KEPT_SCRATCH = 1 << 14  # scores


@cython.final
cdef class Shortlist:
    """`bounds` lists `(count, low, high)`: only groups whose counts are within those take part.

    `tie_breaker` is None if something other than `by` decides the queries' ties.
    """

    def __init__(self, Accumulator ranked not None, bint is_max, Py_ssize_t k, list bounds not None, tie_breaker):
        self.ranked, self.sign, self.k, self.bounds = ranked, 1 if is_max else -1, k, bounds
        self.tie_breaker = tie_breaker

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.listed, self.scores, self.sorted_scores)

    cdef int start(self, GroupRecords* records, int number) except -1:
        """Choose among all groups. No record has this list's bit yet."""
        self.records, self.bit = records, 1 << number
        self.listed.clear()
        self.chosen = self.spare = self.depth = self.listed_changes = self.moves = 0
        _scan(self)
        return _choose(self)

    cdef int touch_risen(self, Members arrived, Members departed) except -1:
        """Touch the step's groups that may have reached the floor. The listed ones are touched already."""
        self.ranked.touch_reaching(arrived, self.sign, self.floor)
        if self.bounds or self.ranked.direction != self.sign:
            self.ranked.touch_reaching(departed, self.sign, self.floor)
        return 0

    cdef int update(self) except -1:
        """Take the touched groups' new scores, and queue each group that is or was chosen and may have changed."""
        cdef Py_ssize_t start = 0, count = self.records.touched.size()
        if _has_unsound_ties(self):
            self.floor_tie = self.threshold_tie = None
            _score_listed(self)
            _scan(self)
            _choose(self)
        while start < count:
            _update_block(self, self.records.touched.data() + start, min(count - start, <Py_ssize_t>BLOCK))
            start += BLOCK
        self.moves += self.records.moves
        cdef bint is_short = self.chosen < self.k and (self.threshold > -INFINITY or self.threshold_tie is not None)
        if not is_short and (2 * self.listed_changes < <Py_ssize_t>self.listed.size() or _is_tight(self)):
            return 0
        if 8 * self.listed_changes < <Py_ssize_t>self.listed.size():
            self.spare = min(2 * self.spare + 1, <Py_ssize_t>self.records.by_group.size())
        elif not is_short:
            self.spare = 3 * self.spare // 4
        _relist(self)
        return _choose(self)

    cdef int check(self) except -1:
        cdef group_t group
        cdef double score
        cdef Py_ssize_t listed = 0, chosen = 0
        cdef GroupRecord record
        for group in range(<group_t>self.records.by_group.size()):
            _score(self, &group, 1, &score)
            record = self.records.by_group[group]
            assert record.listed & self.bit or not _reaches_floor(self, group, score), "a group is not listed"
            assert (record.chosen & self.bit != 0) == _reaches_threshold(self, group, score), "a wrong choice"
            listed += record.listed & self.bit != 0
            chosen += record.chosen & self.bit != 0
        assert listed == <Py_ssize_t>self.listed.size() and chosen == self.chosen, "groups are miscounted"
        assert self.threshold >= self.floor and (chosen >= self.k or self.threshold == -INFINITY), "too few are chosen"
        return 0


cdef int _score(Shortlist self, const group_t* groups, Py_ssize_t count, double* scores) except -1:
    """Write the scores of at most BLOCK groups, and NaN for those that take no part."""
    cdef const GroupRecord* records = self.records.by_group.data()
    cdef double[BLOCK] counts
    cdef double low, high
    cdef Accumulator counter
    cdef Py_ssize_t i
    self.ranked.estimate(groups, count, scores)
    for counter, low, high in self.bounds:
        counter.estimate(groups, count, counts)
        for i in range(count):
            scores[i] = scores[i] if low <= counts[i] <= high else NAN
    for i in range(count):
        scores[i] = self.sign * scores[i] if records[groups[i]].rows else NAN
    return 0


cdef inline bint _reaches(Shortlist self, group_t group, double score, double least, last) except -1:
    if last is not None and score == least:
        self.tie_breaker.drop_later(&group, &score, 1, least, last)
    return score >= least


cdef inline bint _reaches_floor(Shortlist self, group_t group, double score) except -1:
    return _reaches(self, group, score, self.floor, self.floor_tie)


cdef inline bint _reaches_threshold(Shortlist self, group_t group, double score) except -1:
    return _reaches(self, group, score, self.threshold, self.threshold_tie)


cdef inline bint _can_break_ties(Shortlist self, double score) noexcept:
    return self.tie_breaker is not None and self.tie_breaker.can_order() and self.ranked.is_exact(score)


cdef inline bint _has_unsound_ties(Shortlist self) noexcept:
    """Whether values have come that leave a broken tie in doubt."""
    if self.floor_tie is not None and not _can_break_ties(self, self.floor):
        return True
    return self.threshold_tie is not None and not _can_break_ties(self, self.threshold)


cdef int _update_block(Shortlist self, const group_t* groups, Py_ssize_t count) except -1:
    cdef double[BLOCK] scores
    cdef GroupRecord* records = self.records.by_group.data()
    cdef GroupRecord* record
    cdef uint8_t bit = self.bit
    cdef Py_ssize_t i
    _score(self, groups, count, scores)
    for i in range(count):
        record = &records[groups[i]]
        if not record.listed & bit and _reaches_floor(self, groups[i], scores[i]):
            self.listed.push_back(groups[i])
            record.listed |= bit
        if record.chosen & bit:
            enqueue(self.records, groups[i])
        _set_chosen(self, groups[i], _reaches_threshold(self, groups[i], scores[i]))
        self.listed_changes += record.listed & bit != 0
    return 0


cdef inline int _set_chosen(Shortlist self, group_t group, bint is_chosen) except -1:
    cdef GroupRecord* record = &self.records.by_group[group]
    if (record.chosen & self.bit != 0) != is_chosen:
        enqueue(self.records, group)
        record.chosen ^= self.bit
        self.chosen += 1 if is_chosen else -1
    return 0


cdef inline Py_ssize_t _depth(Shortlist self) noexcept:
    return max(self.depth, 2 * (self.k + self.spare) + sized(LEAST_EXTRA, 0))


cdef inline bint _is_tight(Shortlist self) noexcept:
    """Whether a new threshold would spare no group a row, and the list is short enough."""
    return self.chosen <= self.k + 1 and <Py_ssize_t>self.listed.size() <= 2 * _depth(self)


cdef int _score_listed(Shortlist self) except -1:
    """Score the listed groups, and drop those below the floor."""
    cdef Py_ssize_t start = 0, count = self.listed.size()
    self.scores.resize(count)
    while start < count:
        _score(self, self.listed.data() + start, min(count - start, <Py_ssize_t>BLOCK), self.scores.data() + start)
        start += BLOCK
    return _drop_below_floor(self)


cdef int _relist(Shortlist self) except -1:
    """Score the listed groups, and move the floor if too few or too many reach it."""
    cdef Py_ssize_t groups = self.records.by_group.size()
    _score_listed(self)
    if <Py_ssize_t>self.listed.size() < self.k and (self.floor > -INFINITY or self.floor_tie is not None):
        if self.moves * sized(SCANNED_A_MOVE, 1) < groups:
            self.depth = 2 * _depth(self)
        self.moves = 0
        return _scan(self)
    if self.moves > sized(IDLE_MOVES, 2) * groups:
        self.depth, self.moves = self.depth // 2, 0
    if <Py_ssize_t>self.listed.size() > 2 * _depth(self):
        _raise_floor(self)
    return 0


cdef int _scan(Shortlist self) except -1:
    """List the best of all groups anew. The floor rises as the list fills."""
    cdef group_t[BLOCK] groups
    cdef double[BLOCK] scores
    cdef GroupRecord* records = self.records.by_group.data()
    cdef Py_ssize_t i, count, start = 0, room = 2 * _depth(self), extent = self.records.by_group.size()
    self.floor, self.floor_tie = -INFINITY, None
    self.scores.resize(self.listed.size())
    while start < extent:
        count = min(extent - start, <Py_ssize_t>BLOCK)
        for i in range(count):
            groups[i] = start + i
        _score(self, groups, count, scores)
        if self.floor_tie is not None:
            self.tie_breaker.drop_later(groups, scores, count, self.floor, self.floor_tie)
        for i in range(count):
            if scores[i] >= self.floor and not records[start + i].listed & self.bit:
                self.listed.push_back(start + i)
                self.scores.push_back(scores[i])
                records[start + i].listed |= self.bit
        if <Py_ssize_t>self.listed.size() > room:
            _raise_floor(self)
            room = max(room, 2 * <Py_ssize_t>self.listed.size())
        start += count
    return 0


cdef double _nth_score(Shortlist self, Py_ssize_t n) except? -1:
    """Return the n-th best score of the listed groups, counted from 1."""
    self.sorted_scores.assign(self.scores.begin(), self.scores.end())
    nth_element(self.sorted_scores.begin(), self.sorted_scores.end() - n, self.sorted_scores.end())
    return self.sorted_scores[self.sorted_scores.size() - n]


cdef object _nth_tie(Shortlist self, Py_ssize_t n, double score):
    """Return the last `by` value that the best n listed groups need at the n-th score, or None to let all in."""
    cdef vector[group_t] tied
    cdef size_t i
    cdef Py_ssize_t better = 0, equal = 0
    for i in range(self.scores.size()):
        better += self.scores[i] > score
        equal += self.scores[i] == score
    if better + equal <= n + sized(FEW_TIES, 0) or not _can_break_ties(self, score):
        return self.floor_tie if score == self.floor else None
    for i in range(self.scores.size()):
        if self.scores[i] == score:
            tied.push_back(self.listed[i])
    return self.tie_breaker.nth_value(tied, n - better)


cdef int _raise_floor(Shortlist self) except -1:
    cdef double score = _nth_score(self, _depth(self))
    self.floor, self.floor_tie = score, _nth_tie(self, _depth(self), score)
    return _drop_below_floor(self)


cdef int _drop_below_floor(Shortlist self) except -1:
    cdef size_t i, kept = 0
    for i in range(self.listed.size()):
        if _reaches_floor(self, self.listed[i], self.scores[i]):
            self.listed[kept], self.scores[kept] = self.listed[i], self.scores[i]
            kept += 1
        else:
            _set_chosen(self, self.listed[i], False)
            self.records.by_group[self.listed[i]].listed &= ~self.bit
    self.listed.resize(kept)
    self.scores.resize(kept)
    return 0


cdef int _choose(Shortlist self) except -1:
    """Set the threshold from the scores of the listed groups."""
    cdef Py_ssize_t i, count = self.listed.size()
    if count >= self.k + self.spare:
        self.threshold = _nth_score(self, self.k + self.spare)
        self.threshold_tie = _nth_tie(self, self.k + self.spare, self.threshold)
    else:
        self.threshold, self.threshold_tie = self.floor, self.floor_tie
    for i in range(count):
        _set_chosen(self, self.listed[i], _reaches_threshold(self, self.listed[i], self.scores[i]))
    self.listed_changes = 0
    clear_and_cap(self.scores, KEPT_SCRATCH)
    clear_and_cap(self.sorted_scores, KEPT_SCRATCH)
    return 0
