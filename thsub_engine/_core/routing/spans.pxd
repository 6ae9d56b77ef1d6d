cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.routing.router cimport Router
from thsub_engine._core.table.scalars cimport Family
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.types cimport Output, Step, slot_t
from thsub_engine._core.window.span_rows cimport SpanRows
from thsub_engine._core.window.timeline cimport Timeline


@cython.final
cdef class SpanRouter:
    cdef readonly SpanRows rows
    cdef readonly Router router


@cython.final
cdef class SpanSet:
    cdef Timeline timeline
    cdef Router whole               # of the routes that have no span
    cdef list spans                 # the `SpanRouter`s
    cdef vector[PyObject*] active   # the same, for use without the GIL
    cdef dict span_of               # by route, if it has one

    cdef void follow_store(self) noexcept
    cdef int check_times(self, Table batch, Family family) except -1
    cdef int mark(self, vector[slot_t]& slots, Py_ssize_t start, int64_t first_seq) except -1
    cdef bint begin_own_step(self) noexcept nogil
    cdef int64_t next_departure(self) noexcept nogil
    cdef int dispatch(self, const Step* step, Output* out) except -1 nogil
    cdef void finish_step(self) noexcept nogil
    cdef dict split(self, list routes)
