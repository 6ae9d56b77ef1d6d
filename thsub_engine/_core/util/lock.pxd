cimport cython
from cpython.pythread cimport PyThread_get_thread_ident, PyThread_type_lock


# The GIL guards these fields, so the system's lock is needed only when a second thread has to wait.
@cython.final
cdef class EngineLock:
    cdef size_t owner               # the thread that is inside, or 0
    cdef int waiters                # threads that are blocked on `lock`
    cdef PyThread_type_lock lock
    cdef bint is_locked             # `lock` is held on the owner's behalf
    cdef bint is_reentrant          # the owner may enter again, by `with`
    cdef int reentries              # how many times it has
    cdef object __weakref__

    cdef int wait(self) except -1
    cdef void wake(self) noexcept


cdef inline int enter(EngineLock lock) except -1:
    if lock.owner or lock.waiters:
        lock.wait()
    lock.owner = PyThread_get_thread_ident()
    return 0


cdef inline void leave(EngineLock lock) noexcept:
    lock.owner = 0
    if lock.is_locked:
        lock.wake()
