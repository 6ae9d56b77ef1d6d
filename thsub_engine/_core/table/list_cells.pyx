"""Makes the cells of a frame's column of lists."""

from libc.stdint cimport int64_t


cdef extern from "Python.h":
    void PyObject_GC_UnTrack(void* value)


def split_lists(list elements not None, const int64_t[::1] lengths not None):
    """Cut numbers or text into lists of these lengths. A negative length gives None.

    Such lists are in no cycle, so they are hidden from the cycle collector, as Python hides tuples of numbers. Its
    passes over them would otherwise be most of the cost.
    """
    cdef Py_ssize_t i, start = 0
    cdef list cell, cells = [None] * lengths.shape[0]
    for i in range(lengths.shape[0]):
        if lengths[i] >= 0:
            cell = elements[start : start + lengths[i]]
            PyObject_GC_UnTrack(<void*>cell)
            cells[i] = cell
            start += lengths[i]
    return cells
