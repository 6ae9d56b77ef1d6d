cimport cython

from thsub_engine._core.table.table cimport Table

# Why a row was removed: positions in `REASONS`. They are part of the checkpoint format.
cdef enum:
    RESUBSCRIBED, OUTRANKED, CHANGED, EXPIRED, DELETED


@cython.final
cdef class Delta:
    cdef readonly object query, start, end
    cdef readonly Table removed, added
    cdef readonly tuple key         # the names of the key's columns
    # What it takes to put rows of several deltas in the order of the answer. They are not for users.
    cdef readonly tuple order       # of a ranking query: (column, descends) for each column that decides ties; or None
    cdef readonly bytes tie_breaks  # an int64 for each row of `removed` and then `added`; None if they are the `_seq`s
    cdef readonly bytes causes      # the number of a reason for each row of `removed`; None if they are not known


cdef Delta new_delta(query, start, end, Table removed, Table added, tuple key)
