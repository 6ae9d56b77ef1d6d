# A lock that costs nothing while only one thread wants it: the GIL guards these fields, and the real lock is
# taken only once a second thread has to wait.

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident, PyThread_type_lock


@cython.final
cdef class EngineLock:
    cdef size_t owner           # the thread that is inside, or 0
    cdef int waiters
    cdef bint is_locked         # `lock` is held on the owner's behalf
    cdef PyThread_type_lock lock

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
