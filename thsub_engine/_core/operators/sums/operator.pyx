"""Keeps bounded sums. A row costs one look-up, and one exact addition for each sum that has its key."""

cimport cython
from cython.operator cimport dereference, preincrement
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs, isnan
from libc.stdint cimport int32_t
from libcpp.pair cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.operators.sums.exact_sum cimport ExactSum, add_term, clear_sum, rounded
from thsub_engine._core.types cimport NO_SLOT, Change, Output, Step, code_t, query_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, contains, entry, erase, forget_all, insert


cdef cppclass WeightedSum:
    ExactSum total   # plus its drift, the sum over those of its keys that are present
    double within    # the query's bound
    int32_t absent   # how many of its keys have no row


# The part of a weighted sum that a small update reads. It is kept apart so that many fit in the cache.
cdef struct Drift:
    double amount    # the exact sum of the changes that are not yet in the total
    double low       # while `low <= amount <= high` the sum is within its bound; NaN if that is not known
    double high
    query_t query
    bint dirty       # the sum must be tested against its bound in this step


# One key's term in one sum. It and its TermRef point at each other, so that removing a sum needs no search.
cdef struct KeyTerm:
    double weight
    int32_t sum      # index in `sums`
    int32_t ref      # index in `term_refs[sum]`


cdef struct TermRef:
    code_t code      # the key's dictionary code
    int32_t term     # index in that key's `terms`


cdef cppclass SummedKey:
    vector[KeyTerm] terms
    double value     # of its row, if present
    code_t code
    bint present     # it has a row
    bint leaving     # its row departs in this step, and no new one has been seen yet


# Prefetching, timed on 10,000 sums of 20 keys.
cdef enum:
    KEYS_AHEAD = 3   # prefetch the terms of the key this many rows ahead: 1.2x faster
    TERMS_PER_LINE = 4  # in a cache line of 64 bytes
    LINES_PREFETCHED = 16  # at most, for one key
    SUMS_AHEAD = 8   # prefetch the dirty sum this many ahead: 1.16x faster with tight bounds


@cython.final
cdef class SumOperator(Operator):
    """Keeps all the sums that have the same column and the same `where`."""

    cdef ExactSum total_of_all                         # the sum of all rows
    cdef unordered_map[query_t, double] bounds_of_all  # the bound of each query that asks for that sum
    cdef Array[SummedKey] keys                         # those that have a row or a term
    cdef SlotMap key_of                                # from a dictionary code to an index in `keys`
    cdef code_t greatest_code
    cdef vector[WeightedSum] sums
    cdef vector[Drift] drifts                          # by sum
    cdef vector[vector[TermRef]] term_refs             # by sum
    cdef vector[int32_t] unused_sums                   # indexes in `sums` to use again
    cdef unordered_map[query_t, int32_t] sum_of        # from a query to an index in `sums`
    cdef vector[int32_t] dirty                         # the dirty sums; one longer than `sums`, for `_mark_dirty`
    cdef Py_ssize_t dirty_count

    def __cinit__(self):
        self.key_of.words = 1
        forget_all(&self.key_of)

    def add(self, query_t query, list codes, list weights, double within):
        """Register the weighted sum of the keys with these distinct codes, or with None the sum of all rows."""
        if codes is None:
            self.bounds_of_all.insert(pair[query_t, double](query, within))
            return
        if self.inputs.keys == NULL or weights is None or len(codes) != len(weights):
            raise ValueError("a weighted sum needs a key column and a weight for each code")
        cdef int32_t index = self._new_sum(query, within)
        try:
            self.term_refs[index].reserve(len(codes))
            for code, weight in zip(codes, weights):
                self._add_key_term(index, code, weight)
        except MemoryError:
            self.remove(query)
            raise

    def remove(self, query_t query):
        if self.bounds_of_all.erase(query) or not self.sum_of.count(query):
            return
        cdef int32_t index = self.sum_of[query]
        self.unused_sums.push_back(index)
        self.sum_of.erase(query)
        for i in range(self.term_refs[index].size()):
            self._drop_term(self.term_refs[index][i])
        release(self.term_refs[index])
        clear_sum(&self.sums[index].total)

    def __sizeof__(self):
        cdef size_t i, size = bytes_of(self.keys, self.key_of.cells, self.sums, self.drifts, self.term_refs)
        for i in range(self.keys.size()):
            size += bytes_of(self.keys[i].terms)
        for i in range(self.sums.size()):
            size += bytes_of(self.sums[i].total.wide)
        return Operator.__sizeof__(self) + size + bytes_of(self.bounds_of_all, self.sum_of, self.dirty)

    cdef int32_t _new_sum(self, query_t query, double within) except -1:
        if self.unused_sums.empty():
            self.dirty.resize(self.sums.size() + 2)
            self.drifts.resize(self.sums.size() + 1)
            self.term_refs.resize(self.sums.size() + 1)
            self.unused_sums.reserve(self.term_refs.capacity())  # so that neither this nor `remove` can fail halfway
            self.sums.resize(self.sums.size() + 1)
            self.unused_sums.push_back(self.sums.size() - 1)
        cdef int32_t index = self.unused_sums.back()
        self.sum_of.insert(pair[query_t, int32_t](query, index))
        self.unused_sums.pop_back()
        self.drifts[index].query = query
        self.sums[index].within = within
        self.sums[index].absent = 0
        _clear_drift(&self.drifts[index])
        return index

    cdef inline SummedKey* _key(self, code_t code) noexcept nogil:
        """Look up a key. The pointer is valid until any key is added or dropped."""
        return &self.keys[entry(&self.key_of, code)[0]]

    cdef inline int _ensure_key(self, code_t code) except -1 nogil:
        """Add a key with this code, unless there is one."""
        cdef size_t count = self.keys.size()
        if contains(&self.key_of, code):
            return 0
        self.greatest_code = max(self.greatest_code, code)
        adapt(&self.key_of, count + 1, self.greatest_code + 1)
        self.keys.reserve(count + 1 if count < self.keys.capacity() else 2 * count + 1)
        insert(&self.key_of, code)[0] = count
        self.keys.resize(count + 1)
        self.keys[count].code = code
        return 0

    cdef void _drop_if_unused(self, SummedKey* key) noexcept nogil:
        """Drop a key that has no row and no term, by moving the last key over it."""
        cdef code_t code = key.code
        if key.present or not key.terms.empty():
            return
        if key != &self.keys.back():
            entry(&self.key_of, self.keys.back().code)[0] = key - self.keys.data()
            key[0] = move(self.keys.back())
        self.keys.pop_back()
        erase(&self.key_of, code)

    cdef int _add_key_term(self, int32_t index, code_t code, double weight) except -1:
        self._ensure_key(code)
        cdef SummedKey* key = self._key(code)
        try:
            key.terms.push_back(KeyTerm(weight, index, self.term_refs[index].size()))
        except MemoryError:
            self._drop_if_unused(key)
            raise
        self.term_refs[index].push_back(TermRef(code, key.terms.size() - 1))
        if key.present:
            return add_term(&self.sums[index].total, weight * key.value, 1)
        self.sums[index].absent += 1
        return 0

    cdef void _drop_term(self, TermRef ref) noexcept:
        cdef SummedKey* key = self._key(ref.code)
        cdef KeyTerm last = key.terms.back()
        key.terms[ref.term] = last
        self.term_refs[last.sum][last.ref].term = ref.term
        key.terms.pop_back()
        self._drop_if_unused(key)

    cdef int open_group(self, int32_t group) except -1 nogil:
        """Do nothing: there is one group, and its sums are back at zero whenever its last row has left."""
        return 0

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef const double* values = self.ranked[0].values
        cdef Py_ssize_t i
        for i in range(step.departed):
            add_term(&self.total_of_all, values[step.departures[i]], -1)
        for i in range(step.arrived):
            add_term(&self.total_of_all, values[step.arrivals[i]], 1)
        if self.inputs.keys != NULL:
            self._update_keys(step)
        self._announce_sums_of_all(step, out)
        return self._announce_dirty(step, out)

    cdef int _update_keys(self, const Step* step) except -1 nogil:
        """Apply a step to the weighted sums. An upsert makes one pass over its key's terms, not two."""
        cdef const double* values = self.ranked[0].values
        cdef const code_t* codes = self.inputs.keys.codes
        cdef Py_ssize_t i, deleted = step.departed
        cdef SummedKey* key
        for i in range(step.departed):
            self._key(codes[step.departures[i]]).leaving = True
        for i in range(step.arrived):
            self._ensure_key(codes[step.arrivals[i]])
        for i in range(step.arrived):
            key = self._key(codes[step.arrivals[i]])
            deleted -= key.leaving
            if i + KEYS_AHEAD < step.arrived:
                _prefetch_terms(self._key(codes[step.arrivals[i + KEYS_AHEAD]]))
            if key.present and _is_near(key.value, values[step.arrivals[i]]):
                self._add_drift(key, values[step.arrivals[i]])
            else:
                self._set_key(key, True, values[step.arrivals[i]])
        for i in range(step.departed if deleted else 0):
            key = self._key(codes[step.departures[i]])
            if key.leaving:
                self._set_key(key, False, 0)
                self._drop_if_unused(key)
        return 0

    cdef int _set_key(self, SummedKey* key, bint present, double value) except -1 nogil:
        cdef bint was_present = key.present
        cdef double old_value = key.value
        cdef WeightedSum* sums = self.sums.data()
        cdef WeightedSum* weighted
        cdef KeyTerm term
        for term in key.terms:
            weighted = sums + term.sum
            if was_present:
                add_term(&weighted.total, term.weight * old_value, -1)
            if present:
                add_term(&weighted.total, term.weight * value, 1)
            weighted.absent += was_present - present
            self._mark_dirty(term.sum, True)
        key.value, key.present, key.leaving = value, present, False
        return 0

    cdef int _add_drift(self, SummedKey* key, double value) except -1 nogil:
        """Apply a small change with one addition a term, and test only sums that pass their limits: 2-3x faster."""
        cdef double change, amount, old_value = key.value
        cdef Drift* drifts = self.drifts.data()
        cdef Drift* drift
        cdef KeyTerm term
        for term in key.terms:
            drift = drifts + term.sum
            change = term.weight * value - term.weight * old_value
            amount = drift.amount + change
            if amount - change == drift.amount and amount - drift.amount == change:  # no rounding
                drift.amount = amount
                self._mark_dirty(term.sum, not ((drift.low <= amount) & (amount <= drift.high)))
            else:
                add_term(&self.sums[term.sum].total, term.weight * old_value, -1)
                add_term(&self.sums[term.sum].total, term.weight * value, 1)
                self._mark_dirty(term.sum, True)
        key.value, key.leaving = value, False
        return 0

    cdef inline void _mark_dirty(self, int32_t index, bint wanted) noexcept nogil:
        """Mark a sum if `wanted`. There is no branch, so that the cache misses of a key's terms overlap."""
        self.dirty[self.dirty_count] = index
        self.dirty_count += wanted & ~self.drifts[index].dirty
        self.drifts[index].dirty |= wanted

    cdef int _announce_sums_of_all(self, const Step* step, Output* out) except -1 nogil:
        cdef double value = rounded(&self.total_of_all)
        cdef unordered_map[query_t, double].iterator at = self.bounds_of_all.begin()
        while at != self.bounds_of_all.end() and not step.loading:
            _announce(dereference(at).first, value, dereference(at).second, step, out)
            preincrement(at)
        return 0

    cdef int _announce_dirty(self, const Step* step, Output* out) except -1 nogil:
        cdef Py_ssize_t i
        cdef int32_t index
        cdef double value, within, announced
        for i in range(self.dirty_count):
            if i + SUMS_AHEAD < self.dirty_count:
                index = self.dirty[i + SUMS_AHEAD]
                prefetch(&self.sums[index])
                prefetch(&self.sums[index].absent)
                prefetch(step.announced + self.drifts[index].query)
            index = self.dirty[i]
            value, within = self._value(index), self.sums[index].within
            if not step.loading:
                announced = _announce(self.drifts[index].query, value, within, step, out)
                _set_drift_limits(&self.drifts[index], value, announced, within)
        self.dirty_count = 0
        return 0

    cdef inline double _value(self, int32_t index) except? -1 nogil:
        """Move the drift into the total, and return the sum, or NaN if a key is absent."""
        cdef WeightedSum* weighted = &self.sums[index]
        add_term(&weighted.total, self.drifts[index].amount, 1)
        _clear_drift(&self.drifts[index])
        cdef double value = rounded(&weighted.total)
        return NAN if weighted.absent else value

    cdef int answer(self, query_t query, Output* out) except -1 nogil:
        cdef double value = self._value(self.sum_of[query]) if self.sum_of.count(query) else rounded(&self.total_of_all)
        if not isnan(value):
            out.added.push_back(Change(query, NO_SLOT, value))
        return 0

    cdef void clear(self) noexcept nogil:
        cdef size_t index
        Operator.clear(self)
        clear_sum(&self.total_of_all)
        self.dirty_count = 0
        for index in range(self.sums.size()):
            clear_sum(&self.sums[index].total)
            self.sums[index].absent = self.term_refs[index].size()
            _clear_drift(&self.drifts[index])
        for index in range(self.keys.size(), 0, -1):
            self.keys[index - 1].present = self.keys[index - 1].leaving = False
            self._drop_if_unused(&self.keys[index - 1])

    def check(self):
        cdef SummedKey* key
        cdef Py_ssize_t terms = 0, present = 0
        cdef size_t index
        assert <size_t>self.key_of.count == self.keys.size()
        for index in range(self.keys.size()):
            key = &self.keys[index]
            assert key == self._key(key.code) and (key.present or not key.terms.empty()) and not key.leaving
            terms += key.terms.size()
            present += key.present
        assert self.inputs.keys == NULL or present == (0 if self.tallies.empty() else self.tallies[0].rows)
        assert self.sum_of.size() + self.unused_sums.size() == self.sums.size()
        for index in range(self.sums.size()):
            terms -= self.term_refs[index].size()
            if not self.term_refs[index].empty():
                self._check_sum(index)
        assert terms == 0 and self.dirty_count == 0

    cdef int _check_sum(self, int32_t index) except -1:
        cdef WeightedSum fresh
        cdef ExactSum kept = self.sums[index].total
        cdef WeightedSum* weighted = &self.sums[index]
        cdef TermRef ref
        cdef SummedKey* key
        clear_sum(&fresh.total)
        fresh.absent = 0
        for i in range(self.term_refs[index].size()):
            ref = self.term_refs[index][i]
            key = self._key(ref.code)
            assert key.terms.at(ref.term).sum == index and <size_t>key.terms[ref.term].ref == i
            add_term(&fresh.total, key.terms[ref.term].weight * key.value if key.present else 0, 1)
            fresh.absent += not key.present
        assert weighted.absent == fresh.absent and not self.drifts[index].dirty
        add_term(&kept, self.drifts[index].amount, 1)
        assert repr(rounded(&kept)) == repr(rounded(&fresh.total))
        return 0


cdef inline void _clear_drift(Drift* drift) noexcept nogil:
    drift.amount, drift.low, drift.high, drift.dirty = 0, NAN, NAN, False


cdef inline bint _is_near(double a, double b) noexcept nogil:
    """Whether `w*a - w*b` is exact for any weight, as the products are within a factor of two (Sterbenz)."""
    return fabs(a - b) <= 0.25 * fabs(a)


cdef inline void _prefetch_terms(SummedKey* key) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(min(<Py_ssize_t>key.terms.size() // TERMS_PER_LINE + 1, <Py_ssize_t>LINES_PREFETCHED)):
        prefetch(key.terms.data() + i * TERMS_PER_LINE)


cdef inline void _set_drift_limits(Drift* drift, double value, double announced, double within) noexcept nogil:
    """Set how far a sum at `value` may drift untested. docs/internals/sums.md derives the rounding allowance."""
    cdef double reach = within - 4 * DBL_EPSILON * (fabs(value) + 2 * within)
    drift.low = announced - value - reach
    drift.high = announced - value + reach


cdef double _announce(query_t query, double value, double within, const Step* step, Output* out) except? -1 nogil:
    """Write a change if the sum has left its bound, and return the announced value. NaN is an empty answer."""
    cdef double announced = step.announced[query]
    if fabs(value - announced) <= within or value == announced:
        return announced
    if not isnan(announced):
        out.removed.push_back(Change(query, NO_SLOT, announced))
    if not isnan(value):
        out.added.push_back(Change(query, NO_SLOT, value))
    return value
