# Finds why each removed row of a step has left its answer. That depends on the row and the step, and on the query only
# through its span.

from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t

from thsub_engine._core.output.change_log cimport ChangeLog, Line
from thsub_engine._core.output.delta cimport CHANGED, DELETED, EXPIRED, OUTRANKED
from thsub_engine._core.routing.spans cimport SpanRouter, SpanSet
from thsub_engine._core.store.store cimport LIVE, PHASE
from thsub_engine._core.types cimport NO_SLOT, code_t, slot_t
from thsub_engine._core.window.span_rows cimport SpanRows, is_after
from thsub_engine._core.window.timeline cimport Timeline

cdef extern from "Python.h":
    PyObject* item_of "PyList_GET_ITEM"(PyObject* items, Py_ssize_t i) nogil  # the engine's lock guards the list


cdef inline uint8_t reason_for(Timeline timeline, slot_t slot) noexcept nogil:
    """Return the reason for a row that an answer has lost in the timeline's current step."""
    if timeline.store.states[slot] & PHASE == LIVE:
        return OUTRANKED
    if timeline.keys is None:
        return EXPIRED
    cdef code_t code = timeline.keys.codes[slot]
    if timeline.by_key[code].live != NO_SLOT:
        return CHANGED
    if <size_t>code < timeline.has_expired.size():
        return EXPIRED if timeline.has_expired[code] else DELETED
    return EXPIRED if timeline.store.facts.windowed and timeline.store.stamps[slot] <= timeline.now else DELETED


cdef inline void note_reasons(ChangeLog log, Timeline timeline, SpanSet spans) noexcept nogil:
    """Give each removed line of the step last sealed its reason, before the spans move on."""
    cdef size_t i, steps = log.steps.size(), first = log.steps[steps - 2].stop if steps > 1 else 0
    cdef const Line* lines = log.lines.data()
    cdef uint8_t* reasons = log.reasons.data()
    cdef const uint8_t* states = timeline.store.states.data()
    cdef size_t stop = log.lines.size()
    cdef uint8_t[4] by_phase = [EXPIRED, EXPIRED, EXPIRED, EXPIRED]
    by_phase[<int>LIVE] = OUTRANKED
    if timeline.keys is None and not log.has_sums:  # with no branch, and so for added lines too: 1.1x on matches
        for i in range(first, stop):
            reasons[i] = by_phase[states[lines[i].slot] & PHASE]
    else:
        for i in range(first, stop):
            if not lines[i].key & 1:
                reasons[i] = CHANGED if lines[i].slot == NO_SLOT else reason_for(timeline, lines[i].slot)
    for i in range(first, first if spans.active.empty() else stop):
        if reasons[i] == OUTRANKED and not lines[i].key & 1:
            if _left_span(spans, item_of(<PyObject*>log.spans, lines[i].key >> 1), lines[i].slot):
                reasons[i] = EXPIRED


cdef inline bint _left_span(SpanSet spans, PyObject* span, slot_t slot) noexcept nogil:
    cdef PyObject* rows
    cdef size_t i
    for i in range(spans.active.size()):
        rows = <PyObject*>(<SpanRouter>spans.active[i]).rows
        if <PyObject*>(<SpanRows>rows).span == span:
            return not is_after(<SpanRows>rows, slot, (<SpanRows>rows).next_start.expired)
    return False
