# Admits stored rows, runs the steps that they bring about, and copies the changes out. The bodies are here so that
# they are inlined.

from thsub_engine._core.output.change_buffer cimport ChangeBuffer
from thsub_engine._core.output.reasons cimport note_reasons
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.types cimport Output, Step
from thsub_engine._core.window.clock cimport NO_WINDOW

cdef enum:
    CHUNK_ROWS = 4096       # committed at a time, so that a huge batch through a small window needs little memory
    ROWS_WITHOUT_GIL = 128  # fewer keep the GIL, which is 1.2x on `push_one`


cdef inline int admit_chunk(Pipeline pipeline, Py_ssize_t start, Py_ssize_t count) except -1:
    """Admit the rows that the store has just written, which are the batch's from `start` on."""
    pipeline.timeline.make_room(count)
    if not pipeline.spans.active.empty():
        pipeline.spans.mark(pipeline.slots, start, pipeline.clock.state.pushed)
    if pipeline.change_feed is not None:
        pipeline.change_feed.admit(pipeline.slots.data(), count)
    elif pipeline.clock.measure == NO_WINDOW:
        pipeline.timeline.admit_unwindowed(pipeline.slots.data(), count)
    elif count < ROWS_WITHOUT_GIL or pipeline.groups is not None:  # each step of groups takes the GIL
        _admit(pipeline, start, count)
    else:
        with nogil:
            _admit(pipeline, start, count)
    return 0


cdef inline int _admit(Pipeline pipeline, Py_ssize_t start, Py_ssize_t count) except -1 nogil:
    """Give a chunk to the timeline, and run each step as its window closes."""
    cdef Py_ssize_t done = 0
    while done < count:
        done += pipeline.timeline.admit(pipeline.slots.data() + done, start + done, count - done)
        run_due_steps(pipeline)
    return 0


cdef inline int run_due_steps(Pipeline pipeline) except -1 nogil:
    while pipeline.timeline.now < pipeline.clock.state.closed:
        if (not pipeline.spans.active.empty() and pipeline.spans.begin_own_step()) or pipeline.timeline.next_step():
            run_step(pipeline)
    return 0


cdef inline int run_step(Pipeline pipeline) except -1 nogil:
    cdef Py_ssize_t rows = pipeline.timeline.arrivals.size() + pipeline.timeline.departures.size()
    if rows >= (ROWS_WITHOUT_GIL if pipeline.groups is None else CHUNK_ROWS):
        with nogil:
            _log_step(pipeline)
    elif rows or not pipeline.spans.active.empty():
        _log_step(pipeline)
    pipeline.is_logged = True
    pipeline.timeline.finish_step()
    pipeline.is_logged = False
    return 0


cdef inline int _log_step(Pipeline pipeline) except -1 nogil:
    """Give the timeline's step to the operators, and log what they change."""
    cdef Output* out = &pipeline.output
    cdef Step step = Step(
        pipeline.timeline.now,
        pipeline.timeline.arrivals.data(), pipeline.timeline.arrivals.size(),
        pipeline.timeline.departures.data(), pipeline.timeline.departures.size(),
        False, pipeline.timeline.one_expiry, pipeline.log.announced.data(),
    )
    pipeline.router.dispatch(&step, out, out)
    if not pipeline.spans.active.empty():
        pipeline.spans.dispatch(&step, out)
    if pipeline.groups is not None:
        with gil:
            pipeline.groups.log_step(pipeline)
    if not (out.removed.empty() and out.added.empty()):
        pipeline.log.seal(out, step.now, pipeline.clock.state.pushed, pipeline.timeline.retired.size())
        note_reasons(pipeline.log, pipeline.timeline, pipeline.spans)
    if pipeline.groups is not None:
        with gil:
            pipeline.groups.confirm_step()
    if not pipeline.spans.active.empty():
        pipeline.spans.finish_step()
    pipeline.tally(out)
    return 0


cdef inline bint has_rows_to_copy(Pipeline pipeline) noexcept:
    if not pipeline.timeline.late.empty() or not pipeline.log.steps.empty():
        return True
    return pipeline.groups is not None and pipeline.groups.has_logged


cdef inline int copy_out(Pipeline pipeline) except -1:
    """Copy the logged and late rows out of the store, and then free the slots of retired rows."""
    cdef size_t late = pipeline.timeline.late.size()
    cdef bint is_blank = pipeline.change_buffer is None and not late and pipeline.log.steps.empty()
    if is_blank and not pipeline.store.columns.varies:
        if pipeline.groups is not None and pipeline.groups.has_logged:
            pipeline.change_buffer = pipeline.blank_buffer().empty_copy()
    elif has_rows_to_copy(pipeline):
        if pipeline.change_buffer is None:
            pipeline.change_buffer = ChangeBuffer.__new__(ChangeBuffer, pipeline.clock, pipeline.key)
        try:
            pipeline.change_buffer.take(pipeline.log, pipeline.timeline.late, pipeline.timeline.retired)
        finally:
            pipeline.late += late - pipeline.timeline.late.size()
    if pipeline.groups is not None:
        pipeline.groups.flush(pipeline, pipeline.change_buffer)
    if not pipeline.timeline.retired.empty():
        pipeline.store.recycle(pipeline.timeline.retired)
    return 0
