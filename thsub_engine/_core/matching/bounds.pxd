# Bounds: simple facts that hold of every row that meets a clause. An index prunes by them, and the clauses decide.

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.lists cimport CodeLists, ExactNumber, RowCodes, code_bit, codes_of
from thsub_engine._core.types cimport Codes, Numbers, code_t, slot_t
from thsub_engine._core.util.array cimport Array


cdef enum BoundKind:
    INSIDE      # some number of the row is at least `low` and at most `high`
    OUTSIDE     # the row's number is at least `low` or at most `high`
    ANY_OF      # the row's signature shares a bit with `signature`
    HAS         # the row has the key's code
    LACKS       # it does not


cdef struct Bound:
    uint64_t key            # see `bound_key`; no two bounds of one list of conditions have the same
    double low              # two bounds merge into the lesser `low`, the greater `high`, and both signatures' bits
    double high
    uint64_t signature
    float positions[2]      # of `low` and `high` among all on their column, from 0 to 1; they only guide splits
    int32_t level           # of the inverted lists that prove it, so that trees below need not test it


# A column that some clause tests. At most one of the pointers is set; none is once its last user has gone.
cdef struct TestedColumn:
    const Numbers* numbers
    Array[vector[ExactNumber]]* number_lists
    const Codes* codes
    const CodeLists* lists
    Py_ssize_t users


cdef enum:
    KIND_BITS = 3


cdef inline uint64_t bound_key(int32_t column, BoundKind kind, code_t code) noexcept nogil:
    """Keys sort by column, kind and code. An ANY_OF has its clause's position for a code, and a range has 0."""
    return (<uint64_t>column << KIND_BITS | <uint64_t>kind) << 32 | <uint32_t>code


cdef inline int32_t column_of(uint64_t key) noexcept nogil:
    return key >> (32 + KIND_BITS)


cdef inline BoundKind kind_of(uint64_t key) noexcept nogil:
    return <BoundKind>(key >> 32 & ((1 << KIND_BITS) - 1))


cdef inline RowCodes codes_at(const TestedColumn* column, slot_t slot, code_t* room) noexcept nogil:
    """Read a cell's codes, as `codes_of` does."""
    if column.codes != NULL:
        return RowCodes(column.codes.codes + slot, 1, code_bit(column.codes.codes[slot]))
    if column.lists == NULL:
        return RowCodes(NULL, 0, 0)
    return codes_of(column.lists, slot, room)
