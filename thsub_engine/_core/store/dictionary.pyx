"""Gives each value of a key, group or category a small code, for as long as a row or query holds it.

This decides which values are equal: those that Python takes as equal, except that times compare as instants.
"""

cimport cython
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset
from libcpp.vector cimport vector

from thsub_engine._core.table.column cimport Cells, read_cell, tag_at, value_at
from thsub_engine._core.table.scalars cimport (
    DURATION, INSTANT, INT_TAG, INTEGER, MISSING, OBJECT_TAG, REAL, UNHASHABLE, Reading, as_word,
)
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t
from thsub_engine._core.util.platform cimport AHEAD, prefetch
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    CACHE_SIZE = 1024   # entries in a batch's cache of codes
    TEXT_OFFSET = 56    # bytes from the start of a `str` to within its first characters

cdef object TIME_KEY = object()  # starts the tuple that stands for a time
cdef object UNHASHABLE_KEY = object()  # stands for every list, dict and the like


@cython.final
cdef class Dictionary:
    def __cinit__(self):
        self.buckets.resize(8)
        self.shift = 32 - 3  # for 2 ** 3 buckets
        self.entries.resize(1)  # for MISSING_CODE
        self.unused.reserve(4)  # as in `_double`
        self.objects = []

    def __len__(self):
        return self.entries.size() - self.unused.size() - 1

    cdef code_t code_of(self, Form form, int64_t word, value, bint acquire) except -1:
        """Return a value's code. With `acquire` it gets one if it has none, and the caller must release it."""
        cdef uint32_t mixed = _hash(word)
        cdef size_t mask = self.buckets.size() - 1, at = mixed >> self.shift
        cdef Bucket* bucket = &self.buckets[at]
        cdef CodeEntry* entry
        while bucket.code != MISSING_CODE:
            entry = &self.entries[bucket.code]
            if bucket.hash == mixed and entry.word == word and entry.form == form:
                if form != HASHED or PyObject_RichCompareBool(self.objects[bucket.code], value, Py_EQ):
                    entry.references += acquire
                    return bucket.code
            at = (at + 1) & mask
            bucket = &self.buckets[at]
        return _add(self, form, word, value) if acquire else UNKNOWN_CODE

    cdef code_t code_of_cell(self, Cells cells, Py_ssize_t i, bint acquire) except -1:
        cdef Reading reading
        if tag_at(cells, i) == INT_TAG:
            return self.code_of(WHOLE, cells.words[i], None, acquire)
        if tag_at(cells, i) == OBJECT_TAG and type(cells.objects[i]) is str:
            return self.code_of(HASHED, hash(cells.objects[i]), cells.objects[i], acquire)
        read_cell(cells, i, &reading)
        if reading.family == MISSING:
            return MISSING_CODE
        if reading.family == INTEGER and reading.whole == <int64_t>reading.whole:
            return self.code_of(WHOLE, <int64_t>reading.whole, None, acquire)
        # A Decimal or a Fraction is the same key as a float only if it is exactly that float.
        if reading.family == REAL and -2.0**63 <= reading.real < 2.0**63 and (
            tag_at(cells, i) != OBJECT_TAG or cells.objects[i] == reading.real
        ):
            if reading.real == <double><int64_t>reading.real:
                return self.code_of(WHOLE, <int64_t>reading.real, None, acquire)
            return self.code_of(FRACTIONAL, as_word(reading.real), None, acquire)
        if INSTANT <= reading.family <= DURATION:
            value = TIME_KEY, <int>reading.family, reading.whole
        else:
            value = UNHASHABLE_KEY if reading.family == UNHASHABLE else value_at(cells, i)
        return self.code_of(HASHED, hash(value), value, acquire)

    cdef code_t likely_code(self, Cells cells) except -1:
        """Guess the code of a single int or str from its hash alone, and prefetch what `code_of` will read."""
        cdef uint32_t mixed = _hash_of_text(cells.objects[0]) if cells.tag == OBJECT_TAG else 0
        cdef code_t likely = _likely_code(self, _hash(cells.words[0]) if cells.tag == INT_TAG else mixed)
        prefetch(&self.entries[likely])
        _prefetch_text(self, likely)
        return likely

    cdef int acquire_words(self, const int64_t* words, Py_ssize_t count, code_t* codes) except -1:
        """Acquire a code for each integer. Prefetching gains 1.3 times on a million keys."""
        cdef Py_ssize_t i
        if _has_few_values(self, count):
            return _acquire_cached_words(self, words, count, codes)
        for i in range(count):
            if i + 2 * AHEAD < count:
                prefetch(&self.buckets[_hash(words[i + 2 * AHEAD]) >> self.shift])
                prefetch(&self.entries[_likely_code(self, _hash(words[i + AHEAD]))])
            codes[i] = self.code_of(WHOLE, words[i], None, True)
        return 0

    cdef int acquire_objects(self, Cells cells, Py_ssize_t count, code_t* codes) except -1:
        """Acquire a code for each cell of a column with objects. Prefetching gains 1.9 times on upserts by text."""
        cdef Py_ssize_t i
        cdef code_t likely
        if _has_few_values(self, count):
            return _acquire_cached_objects(self, cells, count, codes)
        for i in range(count):
            if i + 3 * AHEAD < count:
                prefetch(&self.buckets[_hash_of_text(cells.objects[i + 3 * AHEAD]) >> self.shift])
                likely = _likely_code(self, _hash_of_text(cells.objects[i + 2 * AHEAD]))
                prefetch(&self.entries[likely])
                if likely < len(self.objects):
                    prefetch(PySequence_Fast_ITEMS(self.objects) + likely)
                _prefetch_text(self, _likely_code(self, _hash_of_text(cells.objects[i + AHEAD])))
            codes[i] = self.code_of_cell(cells, i, True)
        return 0

    cdef int release_all(self, const code_t* codes, const slot_t* slots, Py_ssize_t count) except -1:
        """Release the codes in these slots. Prefetching gains 1.15 times on a window of 500,000 keys."""
        cdef Py_ssize_t i
        cdef CodeEntry* entry
        cdef Py_ssize_t prefetched = count if self.entries.size() > CACHE_SIZE else 0
        for i in range(count):
            if i + 3 * AHEAD < prefetched:
                prefetch(&codes[slots[i + 3 * AHEAD]])
                prefetch(&self.entries[codes[slots[i + 2 * AHEAD]]])
                entry = &self.entries[codes[slots[i + AHEAD]]]
                if entry.references == 1:
                    prefetch(&self.buckets[_hash(entry.word) >> self.shift])
            self.release(codes[slots[i]])
        return 0

    cdef int release(self, code_t code) except -1:
        if code == MISSING_CODE:
            return 0
        self.entries[code].references -= 1
        if self.entries[code].references == 0:
            _remove_bucket(self, code)
            self.unused.push_back(code)
            if code < len(self.objects):
                self.objects[code] = None
        return 0


cdef inline bint _has_few_values(Dictionary dictionary, Py_ssize_t rows) noexcept:
    """Whether a batch's cache of codes pays. On 50 values it gains 1.2 to 1.6 times, and for text 1.8 to 2.5."""
    return rows >= sized(CACHE_SIZE // 4, 4) and 1 < dictionary.entries.size() <= <size_t>sized(CACHE_SIZE // 2, 8)


cdef int _acquire_cached_words(Dictionary dictionary, const int64_t* words, Py_ssize_t count, code_t* codes) except -1:
    cdef code_t cache[CACHE_SIZE]
    cdef code_t* guess
    cdef Py_ssize_t i
    memset(cache, 0, sizeof(cache))
    for i in range(count):
        guess = &cache[words[i] & (CACHE_SIZE - 1)]
        if guess[0] != MISSING_CODE and dictionary.entries[guess[0]].word == words[i]:
            dictionary.entries[guess[0]].references += 1
        else:
            guess[0] = dictionary.code_of(WHOLE, words[i], None, True)
        codes[i] = guess[0]
    return 0


cdef int _acquire_cached_objects(Dictionary dictionary, Cells cells, Py_ssize_t count, code_t* codes) except -1:
    """Cache codes by the object's address, since rows often share one object for each value."""
    cdef PyObject* seen[CACHE_SIZE]
    cdef code_t cache[CACHE_SIZE]
    cdef PyObject** objects = PySequence_Fast_ITEMS(cells.objects)
    cdef Py_ssize_t i, at
    memset(seen, 0, sizeof(seen))
    for i in range(count):
        at = _hash(<size_t>objects[i]) & (CACHE_SIZE - 1)
        if seen[at] == objects[i] and objects[i] != <PyObject*>None:
            dictionary.entries[cache[at]].references += cache[at] != MISSING_CODE
        else:
            seen[at], cache[at] = objects[i], dictionary.code_of_cell(cells, i, True)
        codes[i] = cache[at]
    return 0


cdef inline uint32_t _hash(int64_t word) noexcept:
    """Mix a word by two rounds of Fibonacci hashing: the multiplier is 2 ** 64 over the golden ratio."""
    cdef uint64_t mixed = <uint64_t>word * 0x9E3779B97F4A7C15ULL
    return ((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline uint32_t _hash_of_text(value) except? 0:
    return _hash(hash(value)) if type(value) is str else 0


cdef inline code_t _likely_code(Dictionary dictionary, uint32_t mixed) noexcept:
    """Return the first code with this hash, or MISSING_CODE."""
    cdef size_t at = mixed >> dictionary.shift
    while dictionary.buckets[at].hash != mixed and dictionary.buckets[at].code != MISSING_CODE:
        at = (at + 1) & (dictionary.buckets.size() - 1)
    return dictionary.buckets[at].code


cdef inline int _prefetch_text(Dictionary dictionary, code_t code) except -1:
    if code < len(dictionary.objects):
        prefetch(PySequence_Fast_ITEMS(dictionary.objects)[code])
        prefetch(<char*>PySequence_Fast_ITEMS(dictionary.objects)[code] + TEXT_OFFSET)
    return 0


cdef inline void _insert_bucket(Dictionary dictionary, Bucket bucket) noexcept:
    cdef size_t at = bucket.hash >> dictionary.shift
    while dictionary.buckets[at].code != MISSING_CODE:
        at = (at + 1) & (dictionary.buckets.size() - 1)
    dictionary.buckets[at] = bucket


cdef int _double(Dictionary dictionary) except -1:
    cdef vector[Bucket] old
    old.resize(2 * dictionary.buckets.size())
    dictionary.unused.reserve(dictionary.buckets.size())  # so that `release` never allocates
    old.swap(dictionary.buckets)
    dictionary.shift -= 1
    for bucket in old:
        if bucket.code != MISSING_CODE:
            _insert_bucket(dictionary, bucket)
    return 0


cdef code_t _add(Dictionary dictionary, Form form, int64_t word, value) except -1:
    if dictionary.unused.empty():
        if 2 * dictionary.entries.size() > dictionary.buckets.size():
            _double(dictionary)
        dictionary.entries.push_back(CodeEntry(0, 0, WHOLE))
        dictionary.unused.push_back(dictionary.entries.size() - 1)
    cdef code_t code = dictionary.unused.back()
    if form == HASHED:
        while len(dictionary.objects) <= code:
            dictionary.objects.append(None)
        dictionary.objects[code] = value
    dictionary.unused.pop_back()
    dictionary.entries[code] = CodeEntry(word, 1, form)
    _insert_bucket(dictionary, Bucket(_hash(word), code))
    return code


cdef void _remove_bucket(Dictionary dictionary, code_t code) noexcept:
    """Empty the code's bucket, and shift later ones back so that every probe still reaches its own."""
    cdef size_t at, mask = dictionary.buckets.size() - 1
    cdef size_t hole = _hash(dictionary.entries[code].word) >> dictionary.shift
    while dictionary.buckets[hole].code != code:
        hole = (hole + 1) & mask
    at = (hole + 1) & mask
    while dictionary.buckets[at].code != MISSING_CODE:
        if (at - (dictionary.buckets[at].hash >> dictionary.shift)) & mask >= (at - hole) & mask:
            dictionary.buckets[hole] = dictionary.buckets[at]
            hole = at
        at = (at + 1) & mask
    dictionary.buckets[hole].code = MISSING_CODE
