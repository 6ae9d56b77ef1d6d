# What all the groups of one dominance operator share.

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.util.slot_ranges cimport RANGE_BLOCK
from thsub_engine._core.util.slot_map cimport SlotMap
from thsub_engine._core.types cimport RowFacts, slot_t


cdef struct Axis:
    const double* values  # by slot; good for one step
    double sign           # -1 for a column to maximise


cdef cppclass Workspace:
    const RowFacts* facts
    vector[Axis] axes
    int width
    int64_t k
    bint by_place             # whether equal rows are kept in order of their places
    bint stirred              # whether this step has given any point a row, or taken one
    int64_t tests
    SlotMap forest
    vector[slot_t] leaving    # departures that are in the forest
    vector[slot_t] orphans    # the first of each list of roots that await a witness
    vector[slot_t] withdrawn  # announced rows that this step has taken out of the band's points
    vector[int32_t] touched   # points that this step may have moved into or out of the band, or given a row
    vector[double] gathered


cdef inline void read_rows(
    const Workspace* space, const slot_t* slots, Py_ssize_t count, double* values
) noexcept nogil:
    """By row, then column, and oriented so that smaller is better."""
    cdef Py_ssize_t i, j, width = space.width
    cdef Axis axis
    for j in range(width):
        axis = space.axes.const_data()[j]
        for i in range(count):
            values[i * width + j] = axis.values[slots[i]] * axis.sign


cdef inline void read_row(const Workspace* space, slot_t slot, double* values) noexcept nogil:
    read_rows(space, &slot, 1, values)


cdef inline const double* block_of(
    const double* column, const slot_t* slots, Py_ssize_t rows, bint in_a_run, double* scratch
) noexcept nogil:
    """RANGE_BLOCK values that start with those of these rows: the column's own, or else copies in `scratch`."""
    cdef Py_ssize_t i
    if in_a_run:
        return column + slots[0]
    for i in range(rows):
        scratch[i] = column[slots[i]]
    for i in range(rows, RANGE_BLOCK):
        scratch[i] = 0
    return scratch


cdef inline int gather(Workspace* space, const slot_t* slots, Py_ssize_t count, Points* rows) except -1 nogil:
    """Read these rows into the workspace's one buffer."""
    if <Py_ssize_t>space.gathered.size() < count * space.width:
        space.gathered.resize(count * space.width)
    read_rows(space, slots, count, space.gathered.data())
    rows[0] = Points(space.gathered.data(), count, space.width)
    return 0
