"""Gives each value of a key, group or category a small code, for as long as a row or query holds it.

This decides which values are equal: those that Python takes as equal, except that times compare as instants.

A batch is coded in blocks. Each pass over a block prefetches what the next one reads, and does not branch on a value.
The passes guess each code from its hash and check the guess, and only the values that they miss are looked up in full.
"""

from sys import getsizeof

cimport cython
from cpython.object cimport Py_EQ, PyObject_RichCompareBool
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from thsub_engine._core.store.code_table cimport (
    Bucket, advance_growth, erase_code, guess_code, home_bucket, is_growing, make_room, next_bucket, start_table,
    vacant_bucket,
)
from thsub_engine._core.table.column cimport Cells, read_cell, tag_at, value_at
from thsub_engine._core.table.scalars cimport (
    DURATION, INSTANT, INT_TAG, INTEGER, MISSING, OBJECT_TAG, REAL, UNHASHABLE, Reading, as_word,
)
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t
from thsub_engine._core.util.memory cimport set_collected
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.tuning cimport sized

cdef extern from "Python.h":
    ctypedef struct PyASCIIObject:
        Py_hash_t hash  # -1 until it is first asked for

cdef enum:
    BLOCK = 256         # rows in each pass
    LAG = 24            # rows from a prefetch to its read; the processor drops most prefetches of a longer burst
    FEWEST_IN_BLOCK = 4  # fewer rows are quicker one by one
    CACHED_CODES = 1 << 13  # so many fit in the processor's cache
    CACHE_SIZE = 1024   # entries in a batch's cache of codes
    TEXT_OFFSET = 56    # bytes from the start of a `str` to within its first characters

cdef object TIME_KEY = object()  # starts the tuple that stands for a time
cdef object UNHASHABLE_KEY = object()  # stands for every list, dict and the like


@cython.final
cdef class Dictionary:
    def __cinit__(self):
        start_table(&self.table)
        self.entries.resize(1)  # for MISSING_CODE
        self.objects = []
        set_collected(self.objects, False)

    def __len__(self):
        return self.entries.size() - self.unused.size() - 1

    def __sizeof__(self):
        """The values themselves are counted with the rows that have them."""
        arrays = bytes_of(self.table.current.items, self.table.old.items, self.entries, self.unused)
        return object.__sizeof__(self) + arrays + getsizeof(self.objects)

    cdef code_t code_of(self, Form form, int64_t word, value, bint acquire) except -1:
        """Return a value's code. With `acquire` it gets one if it has none, and the caller must release it."""
        return _look_up(self, form, word, value, acquire)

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
        cdef int64_t word = cells.words[0] if tag_at(cells, 0) == INT_TAG else 0
        if tag_at(cells, 0) == OBJECT_TAG:
            word = _hash_of_text(PySequence_Fast_ITEMS(cells.objects)[0])
        cdef code_t likely = guess_code(home_bucket(&self.table, _hash(word)), _hash(word))
        prefetch(&self.entries[likely])
        if likely < len(self.objects):
            _prefetch_text(PySequence_Fast_ITEMS(self.objects)[likely])
        return likely

    cdef int acquire_words(self, const int64_t* words, Py_ssize_t count, code_t* codes) except -1:
        """Acquire a code for each integer. If it fails, the codes that it has not acquired are as they were, or 0."""
        cdef Py_ssize_t start = 0, block = sized(BLOCK, FEWEST_IN_BLOCK)
        while count - start >= FEWEST_IN_BLOCK:
            _acquire_word_block(self, words + start, min(block, count - start), codes + start)
            start += block
        for start in range(start, count):
            codes[start] = _look_up(self, WHOLE, words[start], None, True)
        return 0

    cdef int acquire_objects(self, Cells cells, Py_ssize_t count, code_t* codes) except -1:
        """The same for each cell of a column with objects."""
        cdef Py_ssize_t start = 0, block = sized(BLOCK, FEWEST_IN_BLOCK)
        if _has_few_values(self, count):
            return _acquire_cached_objects(self, cells, count, codes)
        while count - start >= FEWEST_IN_BLOCK:
            _acquire_text_block(self, cells, start, min(block, count - start), codes + start)
            start += block
        for start in range(start, count):
            codes[start] = self.code_of_cell(cells, start, True)
        return 0

    cdef int release_all(self, const code_t* codes, const slot_t* slots, Py_ssize_t count) except -1:
        """Release the codes in these slots."""
        cdef Py_ssize_t start = 0, block = sized(BLOCK, FEWEST_IN_BLOCK)
        while count - start >= FEWEST_IN_BLOCK:
            _release_block(self, codes, slots + start, min(block, count - start))
            start += block
        for start in range(start, count):
            self.release(codes[slots[start]])
        return 0

    cdef int release(self, code_t code) except -1:
        if code == MISSING_CODE:
            return 0
        self.entries[code].references -= 1
        return 0 if self.entries[code].references else _remove(self, code)


cdef inline uint32_t _hash(int64_t word) noexcept nogil:
    """Mix a word by two rounds of Fibonacci hashing: the multiplier is 2 ** 64 over the golden ratio."""
    cdef uint64_t mixed = <uint64_t>word * 0x9E3779B97F4A7C15ULL
    return ((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline int64_t _hash_of_text(PyObject* value) except -1:
    """Python's hash of a `str`, or 0 for any other object."""
    if type(<object>value) is not str:
        return 0
    return (<PyASCIIObject*>value).hash if (<PyASCIIObject*>value).hash != -1 else hash(<object>value)


cdef inline void _prefetch_text(PyObject* text) noexcept:
    prefetch(text)
    prefetch(<char*>text + TEXT_OFFSET)


# One value


cdef inline code_t _look_up(Dictionary dictionary, Form form, int64_t word, value, bint acquire) except -1:
    cdef uint32_t mixed = _hash(word)
    cdef Bucket* bucket = home_bucket(&dictionary.table, mixed)
    cdef CodeEntry* entry
    while bucket.code != MISSING_CODE:
        if bucket.hash == mixed:
            entry = &dictionary.entries[bucket.code]
            if entry.word == word and entry.form == form and (
                form != HASHED or PyObject_RichCompareBool(dictionary.objects[bucket.code], value, Py_EQ)
            ):
                entry.references += acquire
                return bucket.code
        bucket = next_bucket(&dictionary.table, mixed, bucket)
    return _add(dictionary, form, word, value, bucket) if acquire else UNKNOWN_CODE


cdef inline code_t _add(Dictionary dictionary, Form form, int64_t word, value, Bucket* vacant) except -1:
    """Give a code to a new value, whose probe has ended at `vacant`."""
    if dictionary.unused.empty() or is_growing(&dictionary.table):
        _grow(dictionary)
        vacant = vacant_bucket(&dictionary.table, _hash(word))
    cdef code_t code = dictionary.unused.back()
    if form == HASHED:
        while len(dictionary.objects) <= code:
            dictionary.objects.append(None)
        dictionary.objects[code] = value
        if type(value) is not str:
            dictionary.had_non_text = True
            set_collected(dictionary.objects, True)
    dictionary.unused.pop_back()
    dictionary.entries[code] = CodeEntry(word, 1, form)
    vacant[0] = Bucket(_hash(word), code)
    return code


cdef int _grow(Dictionary dictionary) except -1:
    """Make sure that some code is unused, and do a share of the table's growth."""
    cdef size_t codes = dictionary.entries.size()
    advance_growth(&dictionary.table)
    if dictionary.unused.empty():
        make_room(&dictionary.table, codes)
        if dictionary.unused.capacity() < codes:
            dictionary.unused.reserve(2 * codes)  # so that `release` never allocates
        dictionary.entries.push_back(CodeEntry(0, 0, WHOLE))
        dictionary.unused.push_back(codes)
    return 0


cdef inline int _remove(Dictionary dictionary, code_t code) except -1:
    erase_code(&dictionary.table, _hash(dictionary.entries[code].word), code)
    dictionary.unused.push_back(code)
    if code < len(dictionary.objects):
        dictionary.objects[code] = None
    return 0


# Blocks


cdef inline bint _is_cached(Dictionary dictionary) noexcept nogil:
    """Whether the dictionary is so small that prefetching costs more than it gains."""
    return <Py_ssize_t>dictionary.entries.size() <= sized(CACHED_CODES, 6)


cdef inline void _guess_block(
    Dictionary dictionary, const int64_t* words, Py_ssize_t count, code_t* guesses
) noexcept nogil:
    """Guess each word's code, or else give MISSING_CODE, and prefetch its entry."""
    cdef const Bucket* homes[BLOCK]
    cdef uint32_t hashes[BLOCK]
    cdef const CodeEntry* entries = dictionary.entries.data()
    cdef const Bucket* buckets = dictionary.table.current.items.data()
    cdef int shift = dictionary.table.current.shift
    cdef uint32_t mixed
    cdef Py_ssize_t i
    if _is_cached(dictionary) and not is_growing(&dictionary.table):
        for i in range(count):
            mixed = _hash(words[i])
            guesses[i] = guess_code(buckets + (mixed >> shift), mixed)
        return
    for i in range(count + LAG):
        if i < count:
            hashes[i] = _hash(words[i])
            homes[i] = home_bucket(&dictionary.table, hashes[i])
            prefetch(homes[i])
        if i >= LAG:
            guesses[i - LAG] = guess_code(homes[i - LAG], hashes[i - LAG])
            prefetch(entries + guesses[i - LAG])


cdef int _acquire_word_block(Dictionary dictionary, const int64_t* words, Py_ssize_t count, code_t* codes) except -1:
    cdef code_t guesses[BLOCK]
    cdef int missed[BLOCK]
    cdef CodeEntry* entries = dictionary.entries.data()
    cdef CodeEntry* entry
    cdef int i, is_right, misses = 0
    _guess_block(dictionary, words, count, guesses)
    for i in range(count):
        entry = entries + guesses[i]
        is_right = (entry.word == words[i]) & (entry.form == WHOLE) & (guesses[i] != MISSING_CODE)
        entry.references += is_right
        codes[i], missed[misses] = guesses[i] & -is_right, i
        misses += 1 - is_right
    for i in missed[:misses]:
        codes[i] = _look_up(dictionary, WHOLE, words[i], None, True)
    return 0


cdef int _acquire_text_block(
    Dictionary dictionary, Cells cells, Py_ssize_t start, Py_ssize_t count, code_t* codes
) except -1:
    """Here a guess is right only if the code stands for the very same object."""
    cdef int64_t words[BLOCK]
    cdef code_t guesses[BLOCK]
    cdef int missed[BLOCK]
    cdef PyObject** values = PySequence_Fast_ITEMS(cells.objects) + start
    cdef PyObject** known = PySequence_Fast_ITEMS(dictionary.objects)
    cdef CodeEntry* entries = dictionary.entries.data()
    cdef PyObject* other
    cdef int i, is_right, misses = 0, listed = len(dictionary.objects)
    for i in range(count):
        if i + LAG < count:
            prefetch(&(<PyASCIIObject*>values[i + LAG]).hash)
        words[i] = _hash_of_text(values[i])
    _guess_block(dictionary, words, count, guesses)
    for i in range(count):
        if i + LAG < count and guesses[i + LAG] < listed:
            prefetch(known + guesses[i + LAG])
        other = known[guesses[i]] if guesses[i] < listed else NULL
        is_right = (other == values[i]) & (words[i] != 0)
        entries[guesses[i]].references += is_right
        codes[i], missed[misses] = guesses[i] & -is_right, i
        misses += 1 - is_right
    for i in missed[:misses]:
        if guesses[i] < listed:
            _prefetch_text(known[guesses[i]])
    for i in missed[:misses]:
        if words[i]:
            codes[i] = _look_up(dictionary, HASHED, words[i], <object>values[i], True)
        else:
            codes[i] = dictionary.code_of_cell(cells, start + i, True)
    return 0


cdef int _release_block(Dictionary dictionary, const code_t* by_slot, const slot_t* slots, Py_ssize_t count) except -1:
    cdef code_t codes[BLOCK]
    cdef CodeEntry* entries = dictionary.entries.data()
    cdef code_t code
    cdef Py_ssize_t i, unheld = 0, prefetched = 0 if _is_cached(dictionary) else count
    for i in range(min(prefetched, <Py_ssize_t>LAG)):
        prefetch(entries + by_slot[slots[i]])
    entries[MISSING_CODE].references = BLOCK + 1  # so that it needs no test
    for i in range(count):
        if i + LAG < prefetched:
            prefetch(entries + by_slot[slots[i + LAG]])
        code = by_slot[slots[i]]
        entries[code].references -= 1
        codes[unheld] = code
        unheld += entries[code].references == 0
    entries[MISSING_CODE].references = 0
    for code in codes[:unheld]:
        prefetch(home_bucket(&dictionary.table, _hash(entries[code].word)))
        if code < len(dictionary.objects):
            prefetch(PySequence_Fast_ITEMS(dictionary.objects)[code])
    for code in codes[:unheld]:
        _remove(dictionary, code)
    return 0


cdef inline bint _has_few_values(Dictionary dictionary, Py_ssize_t rows) noexcept:
    """Whether a batch's cache of codes pays. On 50 values it gains 1.8 to 2.5 times."""
    return rows >= sized(CACHE_SIZE // 4, 8) and 1 < dictionary.entries.size() <= <size_t>sized(CACHE_SIZE // 2, 8)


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
