cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t

from thsub_engine._core.table.scalars cimport (
    FLOAT16_BIT,
    FLOAT16_TAG,
    FLOAT32_BIT,
    FLOAT32_TAG,
    MISSING,
    NONE_TAG,
    NOT_A_TIME,
    OBJECT_TAG,
    OTHER,
    REAL,
    TUPLE_BIT,
    Family,
    Reading,
    as_real,
    box,
    kinds,
    read_object,
)
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.slot_ranges cimport Piece, scatter

cdef extern from "<bitset>" nogil:
    cdef cppclass TagSet "std::bitset<256>":
        void set(size_t tag)
        void reset()
        bint test(size_t tag)
        bint operator!=(TagSet)
        TagSet operator|(TagSet)


@cython.final
cdef class Cells:
    cdef Py_ssize_t size
    cdef int64_t* words         # one for each cell, or NULL if no cell has needed one
    cdef Array[int64_t] owned   # where `words` points, unless they are borrowed
    cdef object lender          # the array that borrowed words belong to
    cdef list objects           # one for each cell (None unless its tag is OBJECT_TAG), or None if no cell is one
    cdef uint8_t tag            # of every cell, while `tags` is empty; NO_TAG before the first
    cdef Array[uint8_t] tags    # of each cell, once they differ

    # The column's type. It goes with every copy of some cells, so that all parts of a column are exported alike.
    cdef int families           # a mask of the families of its values
    cdef TagSet past_tags       # with `tag`, every tag that it has had
    cdef object example         # stands for its objects; see examples.pyx
    cdef object frame_type      # its `Categories` or Arrow type in the data frame that it came from, or None

    cdef int append(self, value) except -1
    cdef int hold(self, value) except -1
    cdef int append_word(self, uint8_t tag, int64_t word) except -1
    cdef int pad(self, Py_ssize_t size) except -1
    cdef int resize(self, Py_ssize_t size) except -1
    cdef int accept(self, Cells source) except -1
    cdef bint widen_type(self, Cells source) except -1
    cdef int gather(self, Cells source, const slot_t* slots, Py_ssize_t count) except -1
    cdef int copy_cell(self, Py_ssize_t at, Cells source, Py_ssize_t i) except -1
    cdef int put(self, Py_ssize_t at, uint8_t tag, int64_t word) except -1
    cdef int drop_objects(self, const slot_t* slots, Py_ssize_t count) except -1


cdef Cells new_cells()
cdef Cells empty_like(Cells source)
cdef Cells word_cells(uint8_t tag, Py_ssize_t size)
cdef Cells text_cells(list texts)
cdef int scatter_objects(list by_slot, Piece piece, list values, Py_ssize_t start) except -1
cdef bint same_value(Cells left, Py_ssize_t i, Cells right, Py_ssize_t j) except -1


cdef inline uint8_t tag_at(Cells cells, Py_ssize_t i) noexcept nogil:
    return cells.tag if cells.tags.empty() else cells.tags[i]


cdef inline void prefetch_elements(PyObject* value) noexcept:
    """Prefetch a list's pointers to its elements, if the value is a list."""
    if type(<object>value) is list:
        prefetch(PySequence_Fast_ITEMS(<object>value))


cdef inline int fill_slots(Cells cells, Cells source, Py_ssize_t start, Piece piece) except -1:
    """Copy the cells of `source` from `start` on into these slots. Call `accept` first."""
    cdef Py_ssize_t i
    if not cells.tags.empty():
        for i in range(piece.count):
            cells.tags[piece.slots[i]] = NONE_TAG if source is None else tag_at(source, start + i)
    if source is None:
        return 0
    if source.words != NULL:
        scatter[int64_t](cells.words, piece, source.words + start)
    if source.objects is not None:
        scatter_objects(cells.objects, piece, source.objects, start)
    return 0


cdef inline object value_at(Cells cells, Py_ssize_t i):
    """Return a cell as the Python value that was pushed."""
    cdef uint8_t tag = tag_at(cells, i)
    if tag == OBJECT_TAG:
        return cells.objects[i]
    return box(tag, cells.words[i]) if kinds[tag].family != MISSING else None


cdef inline int read_cell(Cells cells, Py_ssize_t i, Reading* reading) except -1:
    """Find a cell's family and exact value, without making a Python object."""
    cdef uint8_t tag = tag_at(cells, i)
    if tag == OBJECT_TAG:
        return read_object(cells.objects[i], reading)
    reading.family = kinds[tag].family
    if reading.family == REAL:
        reading.real = as_real(cells.words[i])
        if reading.real != reading.real:
            reading.family = MISSING
    elif reading.family != MISSING:
        reading.whole = cells.words[i]
        if kinds[tag].nanoseconds:
            reading.whole *= kinds[tag].nanoseconds
            if cells.words[i] == NOT_A_TIME:
                reading.family = MISSING
    return 0


cdef inline int family_bits(Cells cells, Py_ssize_t i, Family family) noexcept:
    """Return what a cell of this family adds to a mask of families."""
    cdef uint8_t tag = tag_at(cells, i)
    if family == REAL and (tag == FLOAT32_TAG or tag == FLOAT16_TAG):
        return FLOAT32_BIT if tag == FLOAT32_TAG else FLOAT16_BIT
    if family == OTHER and isinstance(cells.objects[i], (tuple, frozenset)):
        return 1 << OTHER | TUPLE_BIT
    return <int>(family != MISSING) << family
