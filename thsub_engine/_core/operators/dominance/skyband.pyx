"""The operator of `Skyband`, and with k = 1 of `Skyline`."""

from libc.math cimport NAN
from libc.stdint cimport int32_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.dominance.band cimport Band, BandPoint, compact_band, in_band, step_band
from thsub_engine._core.operators.dominance.operator cimport DominanceOperator, add_change
from thsub_engine._core.operators.dominance.panes cimport filter_pane, worth_filtering
from thsub_engine._core.operators.dominance.workspace cimport load_values
from thsub_engine._core.pareto.dominance cimport Points
from thsub_engine._core.pareto.skyband cimport find_skyband
from thsub_engine._core.types cimport Change, Output, Step, slot_t
from thsub_engine._core.util.tuning cimport sized


cdef class SkybandOperator(DominanceOperator):
    """Keeps the rows that fewer than `k` rows of their group dominate."""

    cdef int solve(self) except -1 nogil:
        cdef vector[slot_t] kept
        cdef Points rows
        if worth_filtering(&self.space, self.slots.size() // sized(8, 1)):  # gain: 1.14x in a tumbling window
            filter_pane(&self.space, self.slots.data(), self.slots.size(), kept)
            self.slots.assign(kept.begin(), kept.end())
        load_values(&self.space, self.slots.data(), self.slots.size(), &rows)
        return find_skyband(rows, self.space.k, self.solution, &self.space.tests)

    cdef int step_banded(self, int32_t band, const Step* step, Py_ssize_t rows, Output* out) except -1 nogil:
        cdef Band* state = &self.bands[band]
        cdef int32_t position
        cdef slot_t slot
        step_band(state, &self.space, step, rows)
        for slot in self.space.withdrawn:
            add_change(out.removed, slot, NAN)
        for position in self.space.touched:
            _announce(&state.points[position], in_band(&state.points[position], &self.space), out)
        return compact_band(state, &self.space)

    cdef int answer_banded(self, int32_t band, vector[Change]& answer) except -1 nogil:
        cdef Band* state = &self.bands[band]
        cdef size_t position
        cdef int32_t i
        for position in range(state.points.size()):
            for i in range(state.points[position].published):
                add_change(answer, state.points[position].rows[i], NAN)
        return 0

    cdef int check_banded(self, int32_t band, Py_ssize_t rows) except -1:
        cdef size_t position
        cdef BandPoint* point
        for position in range(self.bands[band].points.size()):
            point = &self.bands[band].points[position]
            assert <size_t>point.published == point.rows.size() * in_band(point, &self.space), "a change is unannounced"
        return 0


cdef int _announce(BandPoint* point, bint wanted, Output* out) except -1 nogil:
    """Output the changes that put all of the point's rows in the answer, or none of them."""
    cdef int32_t i, rows = point.rows.size() if wanted else 0
    for i in range(rows, point.published):
        add_change(out.removed, point.rows[i], NAN)
    for i in range(point.published, rows):
        add_change(out.added, point.rows[i], NAN)
    point.published = rows
    return 0
