cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.change_log cimport ChangeLog
from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.routing.router cimport Router
from thsub_engine._core.routing.spans cimport SpanRouter, SpanSet
from thsub_engine._core.store.derived cimport CodeColumn
from thsub_engine._core.store.row_writer cimport RowWriter
from thsub_engine._core.store.store cimport Store
from thsub_engine._core.table.one_row cimport OneRow
from thsub_engine._core.types cimport Output, slot_t
from thsub_engine._core.util.lock cimport EngineLock
from thsub_engine._core.window.clock cimport Clock
from thsub_engine._core.window.feed cimport Feed
from thsub_engine._core.window.merger cimport RowMerger
from thsub_engine._core.window.timeline cimport Timeline


cdef class Pipeline


# What runs the queries over groups, after the routers. `group_rows.pyx` has the one subclass.
cdef class GroupStages:
    cdef list due           # the operators that have changes to publish
    cdef bint has_logged    # something waits for `flush`

    # Run the queries on the step's changed groups, and log their output. `confirm_step` follows once all is logged.
    cdef int log_step(self, Pipeline stream) except -1
    cdef int confirm_step(self) except -1
    # Copy what has been logged into the call's buffer, which may be None if there is nothing.
    cdef int flush(self, Pipeline stream, ChangeBuffer buffer) except -1
    # Drop an unconfirmed step, and start again from operators that have been loaded anew.
    cdef int reload(self, Pipeline stream) except -1


@cython.final
cdef class Pipeline:
    cdef readonly Store store
    cdef readonly Clock clock
    cdef readonly Router router     # of the queries that have no span
    cdef readonly SpanSet spans
    cdef readonly ChangeLog log
    cdef readonly CodeColumn keys   # or None
    cdef readonly list key_columns  # the derived column of each part of the key
    cdef readonly Feed change_feed  # or None
    cdef public GroupStages groups  # None unless a query has `over=`
    cdef Timeline timeline
    cdef RowMerger merger
    cdef tuple key                  # column names
    cdef frozenset declared         # the names in `columns=`, or None
    cdef Py_ssize_t max_rows
    cdef public bint skips_errors   # bad rows are dropped from a batch, and the rest are taken
    cdef readonly list rejections   # of the push under way, or None
    cdef public object replan       # if set, called with the columns' new families before a batch is staged
    cdef public object review       # if set, called with the columns' families before a push changes them
    cdef public object shrink       # if set, called when most of the room for rows is unused; see shrinking.pyx
    cdef Py_ssize_t kept_room       # slots or codes that the last such call failed to give back

    cdef Output output              # of the step being run
    cdef ChangeBuffer change_buffer  # changes not yet returned to the caller, or None
    cdef public Changes overdue     # earlier ones, set aside for a checkpoint or read from one; or None
    cdef ChangeBuffer blank         # has the stream's columns and no line; None once it is stale
    cdef Changes nothing            # made from it, for each call that changes nothing (3x on `push_one`); or None
    cdef OneRow one_row             # the batch of `push_one` and `update_one`
    cdef RowWriter writer           # of that batch
    cdef bint took_one_row          # the last call was one of those, and succeeded
    cdef vector[slot_t] slots       # of the chunk being taken

    cdef EngineLock lock
    cdef bint damaged               # a step was cut short, so the operators and the timeline must be rebuilt
    cdef bint is_cut_short          # the last call was, so steps may be due
    cdef bint is_logged             # the timeline's step has been logged, but not finished
    cdef readonly bint finished
    cdef int64_t late, skipped, dominance_tests  # for `Engine.stats`
    cdef readonly int64_t rejected  # likewise

    cdef slot_t live_slot(self, key) except -2
    cdef int load(self, list routes, Output* matches) except -1
    cdef int feed(self, Router router, SpanRouter span, vector[slot_t]& rows, Output* matches) except -1
    cdef void tally(self, Output* out) noexcept nogil
    cdef ChangeBuffer blank_buffer(self)
    cdef Changes hand_over(self)


cdef void reset_output(Output* out) noexcept nogil
