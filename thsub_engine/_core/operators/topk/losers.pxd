# Rows that tie with many bars pass the screen, and lose only on place. Their later equals then need no test.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.roster cimport Roster, row_bits
from thsub_engine._core.types cimport slot_t

cdef enum:
    LOSER_BITS = 5


# A row that every query turned away on rank alone.
cdef struct Loser:
    uint64_t bits
    int64_t place
    int64_t era


cdef cppclass Losers:
    vector[Loser] table     # by a hash of the values; empty until there is one
    vector[double] values   # by cell of the table, then by axis
    int64_t era             # counts the times that a bar fell or a query came, which may let a loser's equals in


cdef inline int note_loser(Losers* losers, const Roster* roster, slot_t slot) except -1 nogil:
    cdef size_t axis, cell = loser_cell(roster, slot), axes = roster.values.size()
    losers.values.resize(axes << LOSER_BITS)
    losers.table.resize(1 << LOSER_BITS)
    losers.table[cell] = Loser(row_bits(roster, slot), roster.facts.tie_break[slot], losers.era)
    for axis in range(axes):
        losers.values[cell * axes + axis] = roster.values[axis][slot]
    return 0


cdef inline bint follows_loser(const Losers* losers, const Roster* roster, slot_t slot) noexcept nogil:
    if losers.table.empty():
        return False
    cdef size_t axis, cell = loser_cell(roster, slot), axes = roster.values.size()
    if losers.table[cell].era != losers.era or losers.table[cell].bits != row_bits(roster, slot):
        return False
    for axis in range(axes):
        if losers.values[cell * axes + axis] != roster.values[axis][slot]:
            return False
    return roster.facts.tie_break[slot] >= losers.table[cell].place


cdef inline size_t loser_cell(const Roster* roster, slot_t slot) noexcept nogil:
    cdef uint64_t bits = 0, mixed = 0
    cdef size_t axis
    for axis in range(roster.values.size()):
        memcpy(&bits, &roster.values[axis][slot], sizeof(bits))
        mixed = (mixed ^ bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ULL
    return mixed >> (64 - LOSER_BITS)
