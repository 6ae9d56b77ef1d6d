"""Gives each span its own router, and runs the window's steps through all of them."""

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.routing.router cimport Route, Router
from thsub_engine._core.table.scalars cimport Family
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport NEVER, Output, Step, slot_t
from thsub_engine._core.window.expiry_queue cimport first_stamp
from thsub_engine._core.window.span cimport Span
from thsub_engine._core.window.span_rows cimport SpanRows
from thsub_engine._core.window.timeline cimport Timeline


@cython.final
cdef class SpanRouter:
    """A span's rows, and the router of the queries that have that span."""

    def __init__(self, SpanRows rows not None):
        self.rows, self.router = rows, Router()
        if not rows.facts.keyed:  # rows leave only as they expire
            self.router.facts = &rows.facts


@cython.final
cdef class SpanSet:
    """A pipeline's spans. In its methods, a span of None is the whole window."""

    def __init__(self, Timeline timeline not None, Router whole not None):
        self.timeline, self.whole, self.spans, self.span_of = timeline, whole, [], {}

    def open(self, Span span not None):
        """Start to follow a span, and return its `SpanRouter`."""
        opened = SpanRouter(SpanRows(span, self.timeline))
        self.active.reserve(self.active.size() + 1)
        self.spans.append(opened)
        self.active.push_back(<PyObject*>opened)
        return opened

    def close(self, SpanRouter span not None):
        cdef Py_ssize_t at = self.spans.index(span)
        self.active.erase(self.active.begin() + at)
        del self.spans[at]

    def add(self, Route route not None, SpanRouter span):
        if span is not None:
            self.span_of[route] = span
        (self.whole if span is None else span.router).add(route)

    def remove(self, Route route not None):
        """Remove a route, if it is here."""
        cdef SpanRouter span = self.span_of.pop(route, None)
        (self.whole if span is None else span.router).remove(route)

    def routers(self):
        """The router of the whole window, and that of each span."""
        return [self.whole, *[span.router for span in self.spans]]

    def next_step(self):
        """A step to come before which no live row leaves a span, or None if none will."""
        cdef int64_t step = self.next_departure()
        return None if step == NEVER else step

    cdef void follow_store(self) noexcept:
        cdef size_t i
        for i in range(self.active.size()):
            (<SpanRouter>self.active[i]).rows.follow_store()

    cdef int check_times(self, Table batch, Family family) except -1:
        cdef SpanRouter span
        for span in self.spans:
            span.rows.span.check_times(batch, family)
        return 0

    cdef int mark(self, vector[slot_t]& slots, Py_ssize_t start, int64_t first_seq) except -1:
        cdef SpanRouter span
        for span in self.spans:
            span.rows.mark(slots.data(), start, slots.size(), first_seq)
        return 0

    cdef bint begin_own_step(self) noexcept nogil:
        """Move the timeline to the next closed window that changes a span, if the window itself changes only later."""
        cdef int64_t window_step = min(first_stamp(self.timeline.waiting), first_stamp(self.timeline.live))
        if window_step <= self.timeline.now + 1:
            return False
        cdef int64_t step = self.next_departure()
        if step >= window_step or step > self.timeline.clock.state.closed:
            return False
        self.timeline.now = step
        return True

    cdef int64_t next_departure(self) noexcept nogil:
        cdef int64_t step = NEVER
        cdef size_t i
        for i in range(self.active.size()):
            step = min(step, (<SpanRouter>self.active[i]).rows.next_departure())
        return max(step, self.timeline.now + 1)

    cdef int dispatch(self, const Step* step, Output* out) except -1 nogil:
        """Run each span's part of the timeline's step."""
        cdef size_t i
        for i in range(self.active.size()):
            _dispatch(<SpanRouter>self.active[i], step[0], out)
        return 0

    cdef void finish_step(self) noexcept nogil:
        """Move each span to its new start, once the step has been logged."""
        cdef size_t i
        for i in range(self.active.size()):
            (<SpanRouter>self.active[i]).rows.finish_step()

    cdef dict split(self, list routes):
        """List the routes by their `SpanRouter`."""
        cdef dict by_span = {}
        for route in routes:
            by_span.setdefault(self.span_of.get(route), []).append(route)
        return by_span


cdef inline int _dispatch(SpanRouter span, Step step, Output* out) except -1 nogil:
    span.rows.follow_store()
    span.rows.narrow(&step)
    return span.router.dispatch(&step, out, out) if step.arrived or step.departed else 0
