"""Builds the clauses that conditions.pxd tests."""

import numpy as np

from thsub_engine._core.store.derived import split_bound

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX, INT32_MIN

from thsub_engine._core.store.derived cimport CodeColumn, RangeColumn
from thsub_engine._core.types cimport code_t


cdef class Conditions:
    def __cinit__(self):
        self.owned = []

    def __len__(self):
        return self.clauses.size()

    def add_range(self, RangeColumn column not None, low, high, bint low_open, bint high_open, bint negated):
        """A bound of None is no bound."""
        cdef Clause clause = Clause(&column.view, NULL, -INFINITY, INFINITY, INT32_MIN, INT32_MAX, NULL, 0, negated)
        if low is not None:
            clause.low, clause.low_rest = split_bound(low)
            clause.low_rest += low_open
        if high is not None:
            clause.high, clause.high_rest = split_bound(high)
            clause.high_rest -= high_open
        self.owned.append(column)
        self.clauses.push_back(clause)

    def add_values(self, CodeColumn column not None, codes, bint negated):
        """The caller keeps `codes` pinned."""
        members = np.array(sorted(set(codes)), np.int32).tobytes()
        self.owned += column, members
        self.clauses.push_back(
            Clause(NULL, &column.view, 0, 0, 0, 0, <const code_t*><const char*>members, len(members) // 4, negated)
        )
