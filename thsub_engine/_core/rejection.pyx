"""Finds the bad rows of a batch, for `on_error="skip"`: those that would be refused if rows came one at a time.

It knows no rule about rows. It rehearses runs of them, which double in length while they pass and shrink to the row at
fault when they do not. So the time is linear however many rows are bad.
"""

import re
from operator import itemgetter

import numpy as np

from thsub_engine._core.errors import InputError
from thsub_engine._core.output.delta import row_codes

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libcpp.numeric cimport iota
from libcpp.vector cimport vector

from thsub_engine._core.table.subset cimport subset
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport slot_t

cdef object ROW_IN_MESSAGE = re.compile(r"(?<=^row )\d+|(?<=was closed by row )\d+(?= of this batch)")


@cython.final
cdef class GoodRows:
    """A batch from which bad rows are dropped. `rejected` lists them by their positions in what the caller gave."""

    cdef readonly Table batch
    cdef readonly list rejected

    def __init__(self, Table batch not None, list rejected):
        """`rejected` has the rows that were dropped before the batch was made, if any."""
        self.batch, self.rejected = batch, rejected or []

    def drop(self, dict errors not None):
        """Drop the rows of `batch` at these positions."""
        cdef vector[slot_t] kept
        cdef Py_ssize_t row
        dropped = np.array([position for position, _ in self.rejected], np.int64)
        positions = np.delete(np.arange(self.batch.size + len(dropped)), dropped)
        for row in range(self.batch.size):
            if row not in errors:
                kept.push_back(row)
        fresh = [(positions.item(row), renumbered(error, positions.item, row)) for row, error in errors.items()]
        self.batch, self.rejected = subset(self.batch, kept), sorted(self.rejected + fresh, key=itemgetter(0))


def find_bad_rows(Table batch not None, rehearse):
    """Map the position of each bad row to its error, whose row numbers `renumbered` must yet correct.

    `rehearse(rows)` raises what is wrong with some rows, given those that it has passed before.
    """
    cdef Py_ssize_t start = 0, size = 1
    cdef vector[slot_t] rows
    cdef dict errors = {}
    while start < batch.size:
        PyErr_CheckSignals()
        size = min(size, batch.size - start)
        rows.resize(size)
        iota(rows.begin(), rows.end(), <slot_t>start)
        try:
            rehearse(subset(batch, rows))
        except InputError as error:
            if size == 1:
                errors[start] = error.with_traceback(None)
                start += 1
            else:  # the row may be at fault only because of an earlier one that is bad too
                size = size // 2 if error.row is None else max(min(error.row, size - 1), 1)
        else:
            start, size = start + size, 2 * size
    return errors


def independent_errors(Table batch not None, tuple key not None, dict errors not None):
    """Keep the errors of those rows that follow no other good or doubtful row of their key."""
    (keys,) = row_codes([batch], key)
    cdef set seen = set()
    cdef dict independent = {}
    for row, own in enumerate(keys):
        if row in errors and own not in seen:
            independent[row] = errors[row]
        else:
            seen.add(own)
    return independent


def renumbered(error, position_of, row=None):
    """Return the error with each row number `n` as `position_of(n)`. If given, `row` is the row at fault."""
    own = error.row if row is None else row
    if own is None:
        return error
    shift = own - (error.row or 0)
    message = ROW_IN_MESSAGE.sub(lambda number: str(position_of(int(number[0]) + shift)), str(error))
    return type(error)(message, position_of(own), error.column)
