"""Gives memory back after a burst, by moving the rows that are left to new parts, as loading a checkpoint would.

That renumbers slots and dictionary codes, and so every structure that is indexed by them comes out small. It is
compiled so that Ctrl-C cannot strike between putting the new parts in and taking them out again.
"""

from thsub_engine._core.snapshot import restore, restore_counts, take

from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.util.array cimport trim_heap


def shrink(planner, new_pipeline):
    """Rebuild a planner's pipeline and queries, all or nothing. The caller holds the lock, and no step is under way."""
    cdef Pipeline pipeline = planner.pipeline
    _rebuild(pipeline, planner, new_pipeline())
    trim_heap()
    if pipeline.overdue is not None:
        pipeline.overdue.trims_heap = True


cdef int _rebuild(Pipeline pipeline, planner, Pipeline spare) except -1:
    undelivered, announced, plans = pipeline.undelivered(), planner.announced(), vars(planner).copy()
    rows, tie_breaks, flags, facts = take(pipeline)
    restore(spare, rows, tie_breaks, flags, facts)
    if pipeline.change_feed is not None:
        spare.change_feed.restore(*pipeline.change_feed.state())
    spare.log.has_sums, pipeline.overdue = pipeline.log.has_sums, None
    _exchange(pipeline, spare)
    try:
        planner.start_again(announced)
    except BaseException:
        _exchange(pipeline, spare)
        vars(planner).update(plans)
        raise
    finally:
        pipeline.overdue = undelivered if undelivered else None
        restore_counts(pipeline, facts)
    return 0


cdef void _exchange(Pipeline one, Pipeline other) noexcept:
    """Exchange all the parts that hold rows or queries. The lock stays, since threads may be waiting for it."""
    one.store, other.store = other.store, one.store
    one.clock, other.clock = other.clock, one.clock
    one.keys, other.keys = other.keys, one.keys
    one.key_columns, other.key_columns = other.key_columns, one.key_columns
    one.change_feed, other.change_feed = other.change_feed, one.change_feed
    one.timeline, other.timeline = other.timeline, one.timeline
    one.merger, other.merger = other.merger, one.merger
    one.writer, other.writer = other.writer, one.writer
    one.router, other.router = other.router, one.router
    one.spans, other.spans = other.spans, one.spans
    one.groups, other.groups = other.groups, one.groups
    one.log, other.log = other.log, one.log
    one.one_row, other.one_row = other.one_row, one.one_row
    one.blank = None
