"""`GroupChanges`: one call's changes of groups' rows, and how they are merged with those of the stream's rows.

Each `GroupBy` has its own store, and so its own buffer. Its rows have a `_seq` there, which no user sees.
"""

from thsub_engine._core import limits

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport fill_n, stable_sort
from libcpp.vector cimport vector

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.change_log cimport LoggedStep
from thsub_engine._core.output.delta cimport Delta
from thsub_engine._core.table.column cimport Cells, word_cells
from thsub_engine._core.table.scalars cimport INT_TAG
from thsub_engine._core.table.sparse cimport rows_at
from thsub_engine._core.table.table cimport Table, new_table, stacked
from thsub_engine._core.types cimport slot_t


# The lines of one delta. Deltas and lines are numbered through all the buffers in turn.
cdef struct DeltaLines:
    int64_t step, pushed
    uint32_t position   # of its query, in the order of subscription
    Py_ssize_t number, start, stop


@cython.final
@cython.freelist(4)
cdef class GroupChanges:
    def __cinit__(self):
        self.buffers = {}

    cdef Table table(self, ChangeBuffer stream):
        cdef bint has_stream = self.reads_stream or stream.size
        if len(self.buffers) == 1 and not has_stream:
            for buffer in self.buffers.values():
                if _has_columns(buffer, self.blanks):
                    return _table_of_groups(buffer)
        cdef list buffers = list(self.buffers.values())
        cdef list tables = [_table_of_groups(buffer) for buffer in buffers]
        cdef Table own = stream.table()
        extras = [name for name in own.cells if name in limits.OUTPUT_NAMES]
        cdef Table whole = stacked([own if has_stream else own.select(extras), new_table(self.blanks, 0, 0), *tables])
        whole = whole.select([*[name for name in whole.cells if name not in limits.OUTPUT_NAMES], *extras])
        return whole if len(buffers) + (stream.size > 0) < 2 else _in_order(whole, [stream, *buffers])

    cdef list deltas(self, ChangeBuffer stream):
        cdef vector[DeltaLines] order
        cdef list deltas = stream.deltas()
        cdef ChangeBuffer buffer
        cdef Delta delta
        for buffer in self.buffers.values():
            for delta in buffer.deltas():
                delta.removed, delta.added = without_seq(delta.removed), without_seq(delta.added)
                delta.tie_breaks = None
                deltas.append(delta)
        if len(self.buffers) + (stream.size > 0) < 2:
            return deltas
        _sort_deltas([stream, *self.buffers.values()], order)
        return [deltas[lines.number] for lines in order]


cpdef Table without_seq(Table rows):
    """Return groups' rows as users see them."""
    cdef dict cells = rows.cells.copy()
    del cells["_seq"]
    return new_table(cells, rows.start, rows.size)


cdef inline bint _has_columns(ChangeBuffer buffer, dict columns) except -1:
    for name in columns:
        if name not in buffer.rows.cells:
            return False
    return True


cdef Table _table_of_groups(ChangeBuffer buffer):
    cdef Table table = buffer.table()
    cdef Cells seqs = word_cells(INT_TAG, table.size)
    fill_n(seqs.words, table.size, -1)
    table.cells["_seq"] = seqs
    return table


cdef inline cpp_bool _comes_before(const DeltaLines& one, const DeltaLines& other) noexcept nogil:
    if one.step != other.step:
        return one.step < other.step
    return one.pushed < other.pushed if one.pushed != other.pushed else one.position < other.position


cdef int _sort_deltas(list buffers, vector[DeltaLines]& order) except -1:
    """List the deltas of all these buffers by step, and then by subscription."""
    cdef ChangeBuffer buffer
    cdef LoggedStep step
    cdef Py_ssize_t start, stop, offset = 0
    cdef uint32_t position
    for buffer in buffers:
        stop = 0
        for step in buffer.steps:
            while stop < step.stop:
                start, position = stop, buffer.keys[stop] >> 1
                while stop < step.stop and buffer.keys[stop] >> 1 == position:
                    stop += 1
                order.push_back(
                    DeltaLines(step.step, step.pushed, position, order.size(), offset + start, offset + stop)
                )
        offset += buffer.size
    stable_sort(order.begin(), order.end(), _comes_before)
    return 0


cdef Table _in_order(Table lines, list buffers):
    cdef vector[DeltaLines] order
    cdef vector[slot_t] rows
    cdef Py_ssize_t row
    _sort_deltas(buffers, order)
    rows.reserve(lines.size)
    for delta in order:
        for row in range(delta.start, delta.stop):
            rows.push_back(row)
    cdef dict cells = {}
    for name, column in lines.cells.items():
        cells[name] = rows_at(column, rows.data(), rows.size())
    return new_table(cells, 0, lines.size)
