"""Asserts, by brute force, what buffer.pxd says of a query's rows. For tests."""

from libc.math cimport isnan
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.buffer cimport count_dominators, orient, ranks_before
from thsub_engine._core.operators.nearby.local cimport LocalOperator
from thsub_engine._core.operators.nearby.query cimport BAND, Buffer, BufferedRow, Query, takes
from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.distance cimport MOST_AXES
from thsub_engine._core.util.score cimport score_point
from thsub_engine._core.util.slot_map cimport contains


cdef int check_buffer(Query* query, Buffer* buffer, vector[slot_t]& slots) except -1:
    cdef Buffer empty
    cdef double values[MOST_AXES]
    cdef size_t i
    cdef slot_t slot
    if buffer == NULL:
        buffer, empty.is_cut = &empty, False
    else:
        assert not (buffer.is_touched or buffer.has_lost_a_row or query.needs_loading), "a step is unfinished"
    unseen = {buffer.rows[i].slot: i for i in range(buffer.rows.size())}
    for slot in slots:
        if takes(query, slot, values):
            (_check_in_band if query.form == BAND else _check_ranked)(query, buffer, slot, values, unseen.pop(slot, -1))
    assert not unseen, "a buffer has a row that its query does not take"
    assert not buffer.is_cut or <Py_ssize_t>buffer.rows.size() >= query.k, "a buffer has too few rows"
    return 0


cdef int _check_ranked(Query* query, Buffer* buffer, slot_t slot, double* values, Py_ssize_t position) except -1:
    cdef BufferedRow row = BufferedRow(score_point(query.weights.data(), query.weights.size(), values), slot, 0, 0)
    if position >= 0:
        assert buffer.rows[position].score == row.score, "a score is stale"
        assert buffer.rows[position].is_published == (position < query.k), "a change is unpublished"
        assert not position or ranks_before(query, &buffer.rows[position - 1], &row), "a buffer is out of order"
        assert not buffer.is_cut or row.score >= buffer.threshold, "a row is under the threshold"
    elif not isnan(row.score):
        assert buffer.is_cut and row.score <= buffer.threshold, "a buffer lacks a row"
        assert ranks_before(query, &buffer.rows.back(), &row), "a buffer lacks a tied row"
    return 0


cdef int _check_in_band(Query* query, Buffer* buffer, slot_t slot, double* values, Py_ssize_t position) except -1:
    orient(query, values)
    expected = query.k if position < 0 else buffer.rows[position].dominators
    assert count_dominators(query, buffer, values) == expected, "a band lacks a row, or has miscounted one"
    assert position < 0 or (expected < query.k and buffer.rows[position].is_published), "a band has a wrong row"
    return 0


cdef int check_local(Query* query, vector[slot_t]& slots) except -1:
    cdef LocalOperator local = <LocalOperator>query.local
    cdef double values[MOST_AXES]
    cdef Py_ssize_t taken = 0
    cdef slot_t slot
    for slot in slots:
        assert takes(query, slot, values) == contains(&local.local_of, slot), "an operator has the wrong rows"
        taken += contains(&local.local_of, slot)
    assert taken == local.local_of.count, "an operator has kept a row"
    local.check()
    return 0
