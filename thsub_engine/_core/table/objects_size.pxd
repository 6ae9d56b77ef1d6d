# Estimates the memory of a column's Python objects from a sample, so that the time does not grow with the rows.

from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

cdef extern from "Python.h":
    Py_ssize_t references_to "Py_REFCNT"(PyObject* item)

cdef enum:
    SAMPLED_OBJECTS = 101
    FEW_REFERENCES = 4  # such as its cell, a dictionary and the caller's own row; with more, many cells share it


cdef inline Py_ssize_t bytes_of_objects(list objects) except -1:
    if not objects:
        return 0
    cdef Py_ssize_t i, count = min(len(objects), <Py_ssize_t>SAMPLED_OBJECTS)
    cdef PyObject* item
    cdef double sampled = 0, sharers
    for i in range(count):
        item = PySequence_Fast_ITEMS(objects)[i * len(objects) // count]
        sharers = references_to(item) if references_to(item) > FEW_REFERENCES else 1
        sampled += <double>type(<object>item).__sizeof__(<object>item) / sharers
    return objects.__sizeof__() + <Py_ssize_t>(sampled * len(objects) / count)
