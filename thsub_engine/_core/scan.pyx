"""Tests a table's rows against one `Match` without storing them, for `evaluate`.

The pipeline holds no row and is not used again. A chunk at a time passes through the same few slots of its derived
columns, which stay in the cache.
"""

import numpy as np

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.numeric cimport iota
from libcpp.vector cimport vector

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.derived cimport Derived, RangeColumn
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport Change, Output, Step, slot_t
from thsub_engine._core.util.slot_ranges cimport Piece
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    CHUNK_ROWS = 2048


def note_families(Pipeline pipeline not None, Table batch not None):
    """Have the store know the batch's columns as if it held them, so that the query is checked and planned by them."""
    if batch.size:
        pipeline.store.families = pipeline.store.match(batch, False)


def matching_positions(Pipeline pipeline not None, Table batch not None):
    """Return the positions of the batch's rows that meet the one query that has been subscribed since."""
    cdef vector[slot_t] slots
    cdef vector[int64_t] positions
    cdef Py_ssize_t start = 0
    slots.resize(min(batch.size, sized(CHUNK_ROWS, 3)))
    positions.reserve(1)  # so that its data is not NULL
    iota(slots.begin(), slots.end(), 0)
    pipeline.store.reserve(slots.size())
    pipeline.store.stage(batch, pipeline.store.match(batch, False))
    while start < batch.size:
        slots.resize(min(<Py_ssize_t>slots.size(), batch.size - start))
        _test_chunk(pipeline, start, Piece(slots.data(), slots.size(), True), positions)
        start += slots.size()
        PyErr_CheckSignals()
    return np.frombuffer((<const char*>positions.data())[:positions.size() * sizeof(int64_t)], np.int64)


cdef int _test_chunk(Pipeline pipeline, Py_ssize_t start, Piece piece, vector[int64_t]& positions) except -1:
    cdef Derived column
    cdef Output out
    cdef Change match
    cdef Step step
    memset(&step, 0, sizeof(step))
    step.arrivals, step.arrived = piece.slots, piece.count
    for column in pipeline.store.derived:
        if type(column) is RangeColumn and (<RangeColumn>column).staged_rests.empty():
            (<RangeColumn>column).view.values = (<RangeColumn>column).staged + start  # read in place: 1.1x
        else:
            column.commit(start, piece)
    pipeline.router.dispatch(&step, &out, &out)
    for match in out.added:
        positions.push_back(start + match.slot)
    for column in pipeline.store.derived:
        column.release(piece.slots, piece.count)
    return 0
