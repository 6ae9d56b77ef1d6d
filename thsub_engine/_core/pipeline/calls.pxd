# How each call begins and ends. The bodies are here so that they are inlined.

from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.pipeline.recovery cimport recover
from thsub_engine._core.pipeline.steps cimport copy_out
from thsub_engine._core.util.lock cimport enter, leave
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    SHRINK_FACTOR = 16      # a pipeline is shrunk when it has this many times the room that its rows and queries need,
    SHRUNK_ROOM = 1 << 16   # and this many slots or codes more


cdef inline int begin_call(Pipeline pipeline, bint takes_one_row=False) except -1:
    """Take the lock, and recover if the last call was cut short."""
    enter(pipeline.lock)
    if pipeline.is_cut_short or not takes_one_row:
        pipeline.took_one_row = pipeline.writer.is_planned = False
    if pipeline.is_cut_short:
        try:
            recover(pipeline)
        except BaseException:
            leave(pipeline.lock)
            raise
    if not pipeline.spans.active.empty():
        pipeline.spans.follow_store()
    return 0


cdef inline Changes finish_call(Pipeline pipeline):
    """Return the changes of a call that may have removed rows."""
    shrink_if_sparse(pipeline)
    return pipeline.hand_over()


cdef inline int shrink_if_sparse(Pipeline pipeline) except -1:
    cdef Py_ssize_t needed = pipeline.timeline.held, factor = sized(SHRINK_FACTOR, 4)
    cdef Py_ssize_t room = _room(pipeline) - sized(SHRUNK_ROOM, 8)
    if room <= factor * needed or room <= pipeline.kept_room or pipeline.shrink is None:
        return 0
    copy_out(pipeline)
    if pipeline.keys is not None:  # deleted keys' versions, and conditions, hold codes too
        needed = max(needed, len(pipeline.keys.dictionary))
    if room > factor * (needed + pipeline.log.listed):
        try:
            pipeline.shrink()
        except MemoryError:
            pass  # nothing has changed, and `kept_room` keeps it from being tried in every call
        room = _room(pipeline) - sized(SHRUNK_ROOM, 8)
        pipeline.kept_room = room if room > factor * needed else 0
    return 0


cdef inline Py_ssize_t _room(Pipeline pipeline) noexcept:
    """How many slots there are, or key codes if those are more."""
    if pipeline.keys is None:
        return pipeline.store.facts.capacity
    return max(pipeline.store.facts.capacity, <Py_ssize_t>pipeline.keys.dictionary.entries.size())
