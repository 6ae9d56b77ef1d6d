# Giving memory back. A vector that is reused from call to call must not keep what one huge call needed.

from cpython.ref cimport PyObject
from libcpp.vector cimport vector

cdef extern from "util/platform.h" namespace "thsub" nogil:
    # Frees what a C++ value owns, and zeroes the rest.
    void reset[T](T& value) noexcept
    # Clears, and frees the memory.
    void release[T](vector[T]& items)
    # Clears, and frees the memory if there is room for more than `kept` items.
    void clear_and_cap[T](vector[T]& items, size_t kept)

cdef extern from "Python.h":
    bint PyObject_GC_IsTracked(object item)
    void PyObject_GC_Track(void* item)
    void PyObject_GC_UnTrack(void* item)
    Py_ssize_t Py_REFCNT(PyObject* item)
    void Py_SET_REFCNT(PyObject* item, Py_ssize_t count)


cdef inline void add_references(PyObject* item, Py_ssize_t change) noexcept:
    """Count many references to one object at once, as `[item] * n` does. Some reference must remain."""
    Py_SET_REFCNT(item, Py_REFCNT(item) + change)


cdef inline void set_collected(list items, bint collected) noexcept:
    """Say whether the cycle collector reads a list. One of text is in no cycle, and a long one would be a pause."""
    if not collected:
        PyObject_GC_UnTrack(<void*>items)
    elif not PyObject_GC_IsTracked(items):
        PyObject_GC_Track(<void*>items)
