"""Finishes a call that Ctrl-C or a failed allocation has cut short."""

from libc.stdint cimport int64_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.pipeline.pipeline cimport Pipeline, reset_output
from thsub_engine._core.pipeline.steps cimport copy_out, run_due_steps, run_step
from thsub_engine._core.routing.spans cimport SpanRouter
from thsub_engine._core.types cimport Output, slot_t


cdef int recover(Pipeline pipeline) except -1:
    """Finish what a call that was cut short left undone."""
    if pipeline.is_logged:
        pipeline.timeline.finish_step()
        pipeline.is_logged = False
    if pipeline.damaged:
        pipeline.log.forget_retired()
        pipeline.timeline.rebuild()
        _reload_operators(pipeline)
        if pipeline.groups is not None:
            pipeline.groups.reload(pipeline)
    pipeline.damaged = True
    if pipeline.change_feed is not None:
        pipeline.change_feed.expire()
    run_step(pipeline)
    run_due_steps(pipeline)
    pipeline.is_cut_short = pipeline.damaged = False
    return copy_out(pipeline)


cdef int _reload_operators(Pipeline pipeline) except -1:
    """Rebuild the operators from the rows that were live before the timeline's step."""
    cdef vector[slot_t] live, before
    cdef vector[uint8_t] is_arrival
    cdef Output unread
    cdef slot_t slot
    cdef SpanRouter span
    before.assign(pipeline.timeline.departures.begin(), pipeline.timeline.departures.end())
    is_arrival.resize(pipeline.store.facts.capacity)
    for slot in pipeline.timeline.arrivals:
        is_arrival[slot] = True
    pipeline.timeline.live_rows(live)
    for slot in live:
        if not is_arrival[slot]:
            before.push_back(slot)
    pipeline.router.clear()
    reset_output(&pipeline.output)
    pipeline.spans.follow_store()
    for span in pipeline.spans.spans:
        span.router.clear()
        pipeline.feed(span.router, span, before, &unread)
    cdef int64_t now = pipeline.timeline.now
    # A loaded row must not have expired already.
    for slot in before:
        pipeline.timeline.now = min(pipeline.timeline.now, pipeline.store.stamps[slot] - 1)
    try:
        return pipeline.feed(pipeline.router, None, before, &unread)
    finally:
        pipeline.timeline.now = now
