# What a column has held, as a mask of families (see scalars.pxd). The planner and the schema checker go by it.

from thsub_engine._core.table.column cimport Cells, family_bits, read_cell
from thsub_engine._core.table.scalars cimport (
    BEGAN_WITH_NUMBER_BIT,
    BEGAN_WITH_TEXT_BIT,
    MISSING,
    OTHER,
    TEXT,
    TUPLE_BIT,
    UNHASHABLE,
    Reading,
)

cdef enum:
    BEGINNING = BEGAN_WITH_NUMBER_BIT | BEGAN_WITH_TEXT_BIT
    LISTS = 1 << UNHASHABLE | TUPLE_BIT
    UNRANKABLE = 1 << TEXT | 1 << OTHER | LISTS


cdef inline int merged_families(int known, Cells cells) except -1:
    """Return a column's mask after it has taken these cells. Its first value that is not missing begins it."""
    cdef Py_ssize_t i
    cdef Reading reading
    cdef int fresh = cells.families & ~BEGINNING
    if known & BEGINNING:
        return known | fresh
    for i in range(cells.size if fresh else 0):
        read_cell(cells, i, &reading)
        if reading.family != MISSING:
            return known | fresh | (BEGAN_WITH_TEXT_BIT if reading.family >= TEXT else BEGAN_WITH_NUMBER_BIT)
    return known


cdef inline int without_departed_lists(int known, Cells held) except -1:
    """Return a column's mask less the kinds of list that are not among its held cells."""
    cdef Py_ssize_t i
    cdef Reading reading
    cdef int found = 0
    for i in range(0 if held is None else held.size):
        read_cell(held, i, &reading)
        found |= family_bits(held, i, reading.family)
    return known & (found | ~LISTS)


cdef inline int restored_families(int saved, Cells held) except -1:
    """Return a column's mask, given that of a checkpoint and the rows in it.

    Format 1 does not say what a column began with. If it has had both, it is taken to be what most held values are.
    """
    cdef Py_ssize_t i, texts = 0, numbers = 0
    cdef Reading reading
    saved |= held.families & ~BEGINNING
    if saved == 0 or saved & BEGINNING:
        return saved
    for i in range(held.size if saved & UNRANKABLE else 0):
        read_cell(held, i, &reading)
        texts += reading.family >= TEXT
        numbers += MISSING < reading.family < TEXT
    if not saved & ~UNRANKABLE or texts >= max(numbers, 1):
        return saved | BEGAN_WITH_TEXT_BIT
    return saved | BEGAN_WITH_NUMBER_BIT
