# What all the groups of one dominance operator share: its settings, its columns, and scratch for a step.

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.types cimport RowFacts, slot_t
from thsub_engine._core.util.row_order cimport RowOrder, compare_ties_by_call
from thsub_engine._core.util.slot_map cimport SlotMap


cdef struct OrientedColumn:
    const double* values  # by slot; valid for one step
    double sign           # -1 for a column to maximise, so that smaller is always better


cdef cppclass Workspace:
    const RowFacts* facts
    const RowOrder* order     # of rows that tie, if columns decide that; otherwise NULL
    vector[OrientedColumn] columns
    int width
    int64_t k
    bint ordered_rows         # whether each point keeps its rows in a heap by tie-break
    SlotMap forest            # a `ForestNode` for each row that a band holds
    int64_t tests             # dominance tests in this step

    # What `step_band` reports to the operator.
    bint points_changed       # whether any point has gained or lost a row
    vector[slot_t] withdrawn  # published rows that are no longer in a point
    vector[int32_t] touched   # points that may have entered or left the band, or gained a row

    vector[slot_t] leaving    # scratch: the departures that are in the forest
    vector[slot_t] orphans    # scratch: the first of each list of rows that have lost their witness
    vector[double] loaded     # scratch: the buffer of `load_values` and of the pane filter


cdef inline void read_rows(
    const Workspace* space, const slot_t* slots, Py_ssize_t count, double* values
) noexcept nogil:
    """Copy these rows' oriented values from the store into a row-major matrix."""
    cdef Py_ssize_t i, j, width = space.width
    cdef OrientedColumn column
    for j in range(width):
        column = space.columns.const_data()[j]
        for i in range(count):
            values[i * width + j] = column.values[slots[i]] * column.sign


cdef inline void read_row(const Workspace* space, slot_t slot, double* values) noexcept nogil:
    read_rows(space, &slot, 1, values)


cdef inline int load_values(Workspace* space, const slot_t* slots, Py_ssize_t count, Points* rows) except -1 nogil:
    """Read these rows into the workspace's buffer, which the next call overwrites."""
    if <Py_ssize_t>space.loaded.size() < count * space.width:
        space.loaded.resize(count * space.width)
    read_rows(space, slots, count, space.loaded.data())
    rows[0] = Points(space.loaded.data(), count, space.width)
    return 0


cdef inline bint wins_tie(const Workspace* space, slot_t row, slot_t other) noexcept nogil:
    if space.order != NULL:
        return compare_ties_by_call(space.order, row, other) < 0
    return space.facts.tie_break[row] < space.facts.tie_break[other]
