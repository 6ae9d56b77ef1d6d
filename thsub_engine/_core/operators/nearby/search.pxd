from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.query cimport Buffer, Query
from thsub_engine._core.operators.nearby.row_index cimport RowIndex
from thsub_engine._core.operators.nearby.rtree cimport node_t
from thsub_engine._core.types cimport Output, slot_t


# Fills a buffer afresh from a group's tree, and reports the published rows that it no longer has.
# A band is left unfinished once it has more than `widest` rows.
cdef int refill(RowIndex* index, node_t root, Query* query, Buffer* buffer, size_t widest, Output* out) except -1 nogil
# Appends every row of a group's tree that the query takes.
cdef int list_taken(RowIndex* index, node_t root, Query* query, vector[slot_t]& slots) except -1 nogil
