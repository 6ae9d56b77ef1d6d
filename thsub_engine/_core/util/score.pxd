# A row's score: weight * value, added up in float64, from 0.0, in column order, with no fused multiply-add.
#
# Ties and thresholds compare scores exactly, so all code that computes a score must get the same bits. Only
# `_add_up_scores` adds. The other functions name a layout of the values, and inlining leaves only that layout's code.

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.slot_ranges cimport is_range

cdef enum:
    SCORED_AT_ONCE = 8  # rows whose sums fit in registers


cdef enum ValueLayout:
    ONE_POINT           # values[0][column]
    LISTED_SLOTS        # values[column][slots[row]]
    CONSECUTIVE_SLOTS   # values[column][slots[0] + row], which loads as vectors (1.14x, 6 top-k queries, 24 columns)


cdef inline double score_point(const double* weights, Py_ssize_t width, const double* point) noexcept nogil:
    """The score of `width` adjacent values."""
    cdef double score
    _add_up_scores(weights, width, ONE_POINT, &point, NULL, 1, &score)
    return score


cdef inline double score_slot(
    const double* weights, Py_ssize_t width, const double* const* columns, slot_t slot
) noexcept nogil:
    """The score of one row of `width` columns."""
    cdef double score
    _add_up_scores(weights, width, LISTED_SLOTS, columns, &slot, 1, &score)
    return score


cdef inline void score_slots(
    const double* weights, Py_ssize_t width, const double* const* columns, const slot_t* slots, Py_ssize_t count,
    double* scores,
) noexcept nogil:
    """Score many rows, several at a time, so that their sums and cache misses overlap."""
    cdef Py_ssize_t done = 0
    cdef bint consecutive = count >= SCORED_AT_ONCE and is_range(slots, count)
    while consecutive and done + SCORED_AT_ONCE <= count:
        _add_up_scores(weights, width, CONSECUTIVE_SLOTS, columns, slots + done, SCORED_AT_ONCE, scores + done)
        done += SCORED_AT_ONCE
    while done + SCORED_AT_ONCE <= count:
        _add_up_scores(weights, width, LISTED_SLOTS, columns, slots + done, SCORED_AT_ONCE, scores + done)
        done += SCORED_AT_ONCE
    while done < count:
        scores[done] = score_slot(weights, width, columns, slots[done])
        done += 1


cdef inline void _add_up_scores(
    const double* weights, Py_ssize_t width, ValueLayout layout, const double* const* values, const slot_t* slots,
    Py_ssize_t rows, double* scores,
) noexcept nogil:
    cdef double sums[SCORED_AT_ONCE]
    cdef double value
    cdef Py_ssize_t row, column
    for row in range(rows):
        sums[row] = 0.0
    for column in range(width):
        for row in range(rows):
            if layout == ONE_POINT:
                value = values[0][column]
            else:
                value = values[column][slots[row] if layout == LISTED_SLOTS else slots[0] + row]
            sums[row] += weights[column] * value
    for row in range(rows):
        scores[row] = sums[row]
