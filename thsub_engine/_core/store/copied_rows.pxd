cimport cython
from libc.stdint cimport int64_t

from thsub_engine._core.store.columns cimport ColumnSet
from thsub_engine._core.types cimport slot_t


@cython.final
cdef class CopiedRows:
    cdef dict cells     # name -> Cells, for the dense columns and then `_seq`
    cdef dict rare      # row -> {rare column: its one cell}, or None
    cdef dict sparse    # name -> SparseCells, made from `rare` when first needed; or None

    cdef int write(
        self, Py_ssize_t start, ColumnSet source, const int64_t* seqs, const slot_t* slots, Py_ssize_t count
    ) except -1
    cdef dict columns(self, dict schema, bint only_schema)
