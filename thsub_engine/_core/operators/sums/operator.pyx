"""Bounded sums. A row costs one look-up, and one exact addition for each sum that names its key."""

cimport cython
from cython.operator cimport dereference, preincrement
from libc.float cimport DBL_EPSILON
from libc.math cimport NAN, fabs, isnan
from libc.stdint cimport int32_t
from libcpp.pair cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.operators.sums.exact_sum cimport ExactSum, add_term, reset, settle
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.util.slot_map cimport SlotMap, adapt, contains, entry, erase, forget_all, insert
from thsub_engine._core.types cimport NO_SLOT, Change, Output, Step, code_t, query_t


cdef cppclass NamedSum:
    ExactSum total     # with its drift, the sum over the named keys that are present
    double within
    int32_t absent     # how many named keys have no row


# All of a sum that the usual update reads. Between `least` and `most` it is sure to be in bounds; NaN promises nothing.
cdef struct Drift:
    double amount      # changes that one float has taken without error, and that are not yet in the total
    double least
    double most
    query_t query
    bint touched       # it may have to announce in this step


# A key's part in a sum, and a sum's mention of a key. Each knows where the other is, so removal needs no search.
cdef struct Term:
    double weight
    int32_t sum
    int32_t mention


cdef struct Mention:
    code_t code
    int32_t term


cdef cppclass Key:
    vector[Term] terms
    double value
    code_t code
    bint present
    bint leaving       # its row departs in this step, and no new one has been seen yet


cdef enum:
    TERMS_A_CACHE_LINE = 4
    LINES_PREFETCHED = 16
    KEYS_AHEAD = 3
    SUMS_AHEAD = 8


ctypedef unordered_map[query_t, double].iterator BoundAt


@cython.final
cdef class SumOperator(Operator):
    """Every sum over one column and one `where`."""

    cdef ExactSum everything                        # the sum of all rows
    cdef unordered_map[query_t, double] overall     # the bound of each query that asks for that sum
    cdef vector[Key] keys                           # those that are present or named
    cdef SlotMap key_of                             # by code
    cdef code_t greatest_code
    cdef vector[NamedSum] sums
    cdef vector[Drift] drifts                       # by sum
    cdef vector[vector[Mention]] mentions           # by sum
    cdef vector[int32_t] unused_sums
    cdef unordered_map[query_t, int32_t] sum_of
    cdef vector[int32_t] touched                    # scratch, one longer than `sums`
    cdef Py_ssize_t touched_count

    def __cinit__(self):
        self.key_of.words = 1
        forget_all(&self.key_of)

    def add(self, query_t query, list codes, list weights, double within):
        """Register the weighted sum of the keys with these distinct codes, or with None the sum of all rows."""
        if codes is None:
            self.overall.insert(pair[query_t, double](query, within))
            return
        if self.inputs.keys == NULL or weights is None or len(codes) != len(weights):
            raise ValueError("a sum of named keys needs a key column and a weight for each code")
        cdef int32_t index = self._new_sum(query, within)
        try:
            self.mentions[index].reserve(len(codes))
            for code, weight in zip(codes, weights):
                self._name_key(index, code, weight)
        except MemoryError:
            self.remove(query)
            raise

    def remove(self, query_t query):
        cdef vector[Mention] mentions
        if self.overall.erase(query) or not self.sum_of.count(query):
            return
        cdef int32_t index = self.sum_of[query]
        self.unused_sums.push_back(index)
        self.sum_of.erase(query)
        for i in range(self.mentions[index].size()):
            self._drop_term(self.mentions[index][i])
        self.mentions[index].swap(mentions)
        reset(&self.sums[index].total)

    cdef int32_t _new_sum(self, query_t query, double within) except -1:
        if self.unused_sums.empty():
            self.touched.resize(self.sums.size() + 2)
            self.drifts.resize(self.sums.size() + 1)
            self.mentions.resize(self.sums.size() + 1)
            self.unused_sums.reserve(self.mentions.capacity())  # so that neither this nor `remove` can fail halfway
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

    cdef inline Key* _key(self, code_t code) noexcept nogil:
        """It moves when any key is made or dropped."""
        return &self.keys[entry(&self.key_of, code)[0]]

    cdef inline int _make_key(self, code_t code) except -1 nogil:
        """Unless there is one of this code."""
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

    cdef void _drop_if_idle(self, Key* key) noexcept nogil:
        """The last key takes its place."""
        cdef code_t code = key.code
        if key.present or not key.terms.empty():
            return
        if key != &self.keys.back():
            entry(&self.key_of, self.keys.back().code)[0] = key - self.keys.data()
            key[0] = move(self.keys.back())
        self.keys.pop_back()
        erase(&self.key_of, code)

    cdef int _name_key(self, int32_t index, code_t code, double weight) except -1:
        self._make_key(code)
        cdef Key* key = self._key(code)
        try:
            key.terms.push_back(Term(weight, index, self.mentions[index].size()))
        except MemoryError:
            self._drop_if_idle(key)
            raise
        self.mentions[index].push_back(Mention(code, key.terms.size() - 1))
        if key.present:
            return add_term(&self.sums[index].total, weight * key.value, 1)
        self.sums[index].absent += 1
        return 0

    cdef void _drop_term(self, Mention mention) noexcept:
        cdef Key* key = self._key(mention.code)
        cdef Term last = key.terms.back()
        key.terms[mention.term] = last
        self.mentions[last.sum][last.mention].term = mention.term
        key.terms.pop_back()
        self._drop_if_idle(key)

    cdef int open_group(self, int32_t group) except -1 nogil:
        """The one group's state belongs to the queries, and is back at zero whenever its last row has left."""
        return 0

    cdef int step_group(self, int32_t group, const Step* step, Output* out) except -1 nogil:
        cdef const double* values = self.ranked[0].values
        cdef Py_ssize_t i
        for i in range(step.departed):
            add_term(&self.everything, values[step.departures[i]], -1)
        for i in range(step.arrived):
            add_term(&self.everything, values[step.arrivals[i]], 1)
        if self.inputs.keys != NULL:
            self._move_keys(step)
        self._announce_overall(step, out)
        return self._announce_touched(step, out)

    cdef int _move_keys(self, const Step* step) except -1 nogil:
        """A replaced row and its successor make one pass over their key's terms."""
        cdef const double* values = self.ranked[0].values
        cdef const code_t* codes = self.inputs.keys.codes
        cdef Py_ssize_t i, gone = step.departed
        cdef Key* key
        for i in range(step.departed):
            self._key(codes[step.departures[i]]).leaving = True
        for i in range(step.arrived):
            self._make_key(codes[step.arrivals[i]])
        for i in range(step.arrived):
            key = self._key(codes[step.arrivals[i]])
            gone -= key.leaving
            if i + KEYS_AHEAD < step.arrived:
                _prefetch_terms(self._key(codes[step.arrivals[i + KEYS_AHEAD]]))
            if key.present and _is_near(key.value, values[step.arrivals[i]]):
                self._nudge_key(key, values[step.arrivals[i]])
            else:
                self._set_key(key, True, values[step.arrivals[i]])
        for i in range(step.departed if gone else 0):
            key = self._key(codes[step.departures[i]])
            if key.leaving:
                self._set_key(key, False, 0)
                self._drop_if_idle(key)
        return 0

    cdef int _set_key(self, Key* key, bint present, double value) except -1 nogil:
        cdef bint was_present = key.present
        cdef double old_value = key.value
        cdef NamedSum* sums = self.sums.data()
        cdef NamedSum* named
        cdef Term term
        for term in key.terms:
            named = sums + term.sum
            if was_present:
                add_term(&named.total, term.weight * old_value, -1)
            if present:
                add_term(&named.total, term.weight * value, 1)
            named.absent += was_present - present
            self._touch(term.sum, True)
        key.value, key.present, key.leaving = value, present, False
        return 0

    cdef int _nudge_key(self, Key* key, double value) except -1 nogil:
        """The usual update, to a near value: one addition a term, and no second look at a sum that is in bounds."""
        cdef double change, amount, old_value = key.value
        cdef Drift* drifts = self.drifts.data()
        cdef Drift* drift
        cdef Term term
        for term in key.terms:
            drift = drifts + term.sum
            change = term.weight * value - term.weight * old_value
            amount = drift.amount + change
            if amount - change == drift.amount and amount - drift.amount == change:
                drift.amount = amount
                self._touch(term.sum, not ((drift.least <= amount) & (amount <= drift.most)))
            else:
                add_term(&self.sums[term.sum].total, term.weight * old_value, -1)
                add_term(&self.sums[term.sum].total, term.weight * value, 1)
                self._touch(term.sum, True)
        key.value, key.leaving = value, False
        return 0

    cdef inline void _touch(self, int32_t index, bint wanted) noexcept nogil:
        """With no jump, so that the cache misses of a key's terms overlap."""
        self.touched[self.touched_count] = index
        self.touched_count += wanted & ~self.drifts[index].touched
        self.drifts[index].touched |= wanted

    cdef int _announce_overall(self, const Step* step, Output* out) except -1 nogil:
        cdef double value = settle(&self.everything)
        cdef BoundAt at = self.overall.begin()
        while at != self.overall.end() and not step.loading:
            _announce(dereference(at).first, value, dereference(at).second, step, out)
            preincrement(at)
        return 0

    cdef int _announce_touched(self, const Step* step, Output* out) except -1 nogil:
        cdef Py_ssize_t i
        cdef int32_t index
        cdef double value, within, reported
        for i in range(self.touched_count):
            if i + SUMS_AHEAD < self.touched_count:
                index = self.touched[i + SUMS_AHEAD]
                prefetch(&self.sums[index])
                prefetch(&self.sums[index].absent)
                prefetch(step.reported + self.drifts[index].query)
            index = self.touched[i]
            value, within = self._value(index), self.sums[index].within
            if not step.loading:
                reported = _announce(self.drifts[index].query, value, within, step, out)
                _fence(&self.drifts[index], value, reported, within)
        self.touched_count = 0
        return 0

    cdef inline double _value(self, int32_t index) except? -1 nogil:
        """The true sum, or NaN. It takes up the drift."""
        cdef NamedSum* named = &self.sums[index]
        add_term(&named.total, self.drifts[index].amount, 1)
        _clear_drift(&self.drifts[index])
        cdef double value = settle(&named.total)
        return NAN if named.absent else value

    cdef int answer(self, query_t query, Output* out) except -1 nogil:
        cdef double value = settle(&self.everything) if self.overall.count(query) else self._value(self.sum_of[query])
        if not isnan(value):
            out.added.push_back(Change(query, NO_SLOT, value))
        return 0

    cdef void clear(self) noexcept nogil:
        cdef size_t index
        Operator.clear(self)
        reset(&self.everything)
        self.touched_count = 0
        for index in range(self.sums.size()):
            reset(&self.sums[index].total)
            self.sums[index].absent = self.mentions[index].size()
            _clear_drift(&self.drifts[index])
        for index in range(self.keys.size(), 0, -1):
            self.keys[index - 1].present = self.keys[index - 1].leaving = False
            self._drop_if_idle(&self.keys[index - 1])

    def check(self):
        cdef Key* key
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
            terms -= self.mentions[index].size()
            if not self.mentions[index].empty():
                self._check_sum(index)
        assert terms == 0 and self.touched_count == 0

    cdef int _check_sum(self, int32_t index) except -1:
        cdef NamedSum fresh
        cdef ExactSum kept = self.sums[index].total
        cdef NamedSum* named = &self.sums[index]
        cdef Mention mention
        cdef Key* key
        reset(&fresh.total)
        fresh.absent = 0
        for i in range(self.mentions[index].size()):
            mention = self.mentions[index][i]
            key = self._key(mention.code)
            assert key.terms.at(mention.term).sum == index and <size_t>key.terms[mention.term].mention == i
            add_term(&fresh.total, key.terms[mention.term].weight * key.value if key.present else 0, 1)
            fresh.absent += not key.present
        assert named.absent == fresh.absent and not self.drifts[index].touched
        add_term(&kept, self.drifts[index].amount, 1)
        assert repr(settle(&kept)) == repr(settle(&fresh.total))
        return 0


cdef inline void _clear_drift(Drift* drift) noexcept nogil:
    drift.amount, drift.least, drift.most, drift.touched = 0, NAN, NAN, False


cdef inline bint _is_near(double a, double b) noexcept nogil:
    """If so, their products with any weight are within a factor of two, and subtract without error (Sterbenz)."""
    return fabs(a - b) <= 0.25 * fabs(a)


cdef inline void _prefetch_terms(Key* key) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(min(<Py_ssize_t>key.terms.size() // TERMS_A_CACHE_LINE + 1, <Py_ssize_t>LINES_PREFETCHED)):
        prefetch(key.terms.data() + i * TERMS_A_CACHE_LINE)


cdef inline void _fence(Drift* drift, double value, double reported, double within) noexcept nogil:
    """Set how far a sum at `value` may drift unseen, leaving room for every rounding in the test of its bound."""
    cdef double room = within - 4 * DBL_EPSILON * (fabs(value) + 2 * within)
    drift.least = reported - value - room
    drift.most = reported - value + room


cdef double _announce(query_t query, double value, double within, const Step* step, Output* out) except? -1 nogil:
    """Write the change, if one is due, and return what stands reported. NaN is an empty answer."""
    cdef double reported = step.reported[query]
    if fabs(value - reported) <= within or value == reported:
        return reported
    if not isnan(reported):
        out.removed.push_back(Change(query, NO_SLOT, reported))
    if not isnan(value):
        out.added.push_back(Change(query, NO_SLOT, value))
    return value
