cimport cython
from libc.stdint cimport int64_t

from thsub_engine._core.util.lock cimport EngineLock


# The records that will share one frame, and so one sync.
@cython.final
cdef class CommitGroup:
    cdef list records
    cdef bint is_done
    cdef EngineLock turn    # lets one of its callers at a time wait for the log; None until one has to
    cdef object error       # why they will never be in the log, or None


@cython.final
cdef class LogWriter:
    cdef object sync            # syncs a descriptor where there is no `fdatasync`; None if frames are not synced
    cdef EngineLock lock        # held while a frame is written and synced
    cdef int descriptor         # of the log's last file, or -1
    cdef bytes marker           # that file's
    cdef int64_t end            # of its last frame
    cdef int64_t promised       # the most that `end` will be when all records that have been appended are written
    cdef int64_t allocated      # the file has zeros from `end` to here, or less
    cdef readonly int64_t frame_number  # of the next frame
    cdef CommitGroup group      # takes the next record
    cdef readonly object error  # of a write or sync, from then until `resume`; or None
    cdef bint has_stray_bytes   # there may be a frame at `end` whose calls have raised

    cdef int reserve(self, Py_ssize_t size) except -1
    cdef CommitGroup append(self, bytes record)
    cdef int commit(self, CommitGroup group) except -1
