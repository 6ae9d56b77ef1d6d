"""Lets one thread at a time into an engine."""

from thsub_engine._core.errors import ThsubError

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)

cdef extern from "pythread.h" nogil:
    enum:
        PY_LOCK_ACQUIRED
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interruptible)


@cython.final
cdef class EngineLock:
    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if self.lock == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.lock != NULL:
            PyThread_free_lock(self.lock)

    cdef int wait(self) except -1:
        cdef int status = -1
        if self.owner == <size_t>PyThread_get_thread_ident():
            raise ThsubError("the engine was called from inside one of its own calls; make this call after that one")
        if self.owner and not self.is_locked:
            self.is_locked = PyThread_acquire_lock(self.lock, NOWAIT_LOCK)
        self.waiters += 1
        try:
            while status != PY_LOCK_ACQUIRED:
                PyErr_CheckSignals()
                with nogil:
                    status = PyThread_acquire_lock_timed(self.lock, -1, True)
        finally:
            self.waiters -= 1
        self.is_locked = True
        return 0

    cdef void wake(self) noexcept:
        self.is_locked = False
        PyThread_release_lock(self.lock)
