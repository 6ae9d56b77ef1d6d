"""`GroupNumbering`: gives each group a small number, and finds its `by` values again.

Where every row is in one group, the number is the code that the store has for the row anyway. With lists or a `where`
the numbers come from dictionaries of its own, so that memory follows the groups that have rows.
"""

from sys import getsizeof

cimport cython
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.operators.groupby.columns cimport ByColumn
from thsub_engine._core.operators.groupby.records cimport Members, group_t
from thsub_engine._core.store.derived cimport CodeColumn, PairColumn
from thsub_engine._core.store.dictionary cimport Dictionary
from thsub_engine._core.store.lists cimport SIGNATURE_BITS, CodeListColumn, RowCodes, codes_of
from thsub_engine._core.types cimport code_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.sizes cimport bytes_of
from thsub_engine._core.util.slot_ranges cimport is_range

cdef enum:
    KEPT_SCRATCH = 1 << 15  # codes


@cython.final
cdef class GroupNumbering:
    """`shared` codes the combinations of `columns`, in their order, or is None."""

    def __init__(self, list columns not None, CodeColumn shared):
        self.columns, self.shared, self.dictionaries = columns, shared, []
        while isinstance(shared, PairColumn):
            self.dictionaries.insert(0, shared.dictionary)
            shared = (<PairColumn>shared).left
        self.dictionaries.insert(0, None)  # the first column's code is its number
        self.clear()

    def __sizeof__(self):
        return object.__sizeof__(self) + bytes_of(self.spent) + sum(map(getsizeof, self.dictionaries))

    cdef int clear(self) except -1:
        """Forget every group."""
        if self.shared is None:
            self.dictionaries = [Dictionary() for _ in self.columns]
            self.spent.clear()
            self.spent.resize(len(self.columns))
        return 0

    cdef Py_ssize_t extent(self) except -1:
        """Return a bound on the numbers in use."""
        if self.shared is not None:
            return self.shared.dictionary.entries.size()
        return (<Dictionary>self.dictionaries[len(self.columns) - 1]).entries.size()

    cdef Members find(self, const slot_t* slots, Py_ssize_t count, bint arriving, MemberLists* lists) except *:
        """Pair rows with their groups. The numbers of departing rows stay valid until `release`."""
        cdef Py_ssize_t i
        if self.shared is not None and count and is_range(slots, count):
            return Members(self.shared.view.codes + slots[0], slots, count)
        lists.groups.resize(count)
        cdef group_t* groups = lists.groups.data()
        cdef const code_t* codes
        if self.shared is not None:
            codes = self.shared.view.codes
            for i in range(count):
                groups[i] = codes[slots[i]]
            return Members(groups, slots, count)
        for i in range(count):
            groups[i] = 0
        lists.slots.assign(slots, slots + count)
        for i in range(len(self.columns)):
            _refine(self, i, arriving, lists)
        return Members(lists.groups.data(), lists.slots.data(), lists.slots.size())

    cdef int release(self) except -1:
        """Free the numbers of the groups that have no rows left."""
        cdef Dictionary dictionary
        cdef code_t code
        cdef size_t i
        for i in range(self.spent.size()):
            dictionary = self.dictionaries[i]
            for code in self.spent[i]:
                dictionary.release(code)
                dictionary.release(code)
            clear_and_cap(self.spent[i], KEPT_SCRATCH)
        return 0

    cdef int to_codes(self, group_t* groups, Py_ssize_t count, Py_ssize_t position) except -1:
        """Replace each of these groups, which have rows, by its code in one of the columns."""
        cdef Dictionary dictionary
        cdef Py_ssize_t i, column
        for column in range(len(self.columns) - 1, position - 1, -1):
            if (dictionary := <Dictionary>self.dictionaries[column]) is not None:
                for i in range(count):
                    groups[i] = <code_t>(dictionary.entries[groups[i]].word >> (32 if column > position else 0))
        return 0

    cdef dict values_of(self, const group_t* groups, Py_ssize_t count):
        """Return the `by` columns of these groups, which have rows."""
        cdef vector[group_t] codes
        cdef ByColumn column
        cdef Py_ssize_t position
        cdef dict cells = {}
        for position in range(len(self.columns) - 1, -1, -1):
            column = self.columns[position]
            codes.assign(groups, groups + count)
            self.to_codes(codes.data(), count, position)
            cells[column.name] = column.values_of(codes.data(), count)
        return cells


cdef int _refine(GroupNumbering numbering, Py_ssize_t position, bint arriving, MemberLists* lists) except -1:
    """Split the rows' groups by one more column. Each member holds a reference, and a departing one takes a second."""
    cdef ByColumn column = numbering.columns[position]
    cdef vector[int64_t] pairs
    cdef vector[slot_t] slots
    cdef code_t room[SIGNATURE_BITS]
    cdef code_t code
    cdef RowCodes row
    cdef size_t i
    pairs.reserve(lists.slots.size())
    for i in range(lists.slots.size()):
        if not column.has_lists:
            pairs.push_back(<int64_t>lists.groups[i] << 32 | column.coded.view.codes[lists.slots[i]])
            continue
        row = codes_of(&(<CodeListColumn>column.coded).lists, lists.slots[i], room)
        for code in row.codes[:row.count]:
            pairs.push_back(<int64_t>lists.groups[i] << 32 | code)
            slots.push_back(lists.slots[i])
    if column.has_lists:
        lists.slots.swap(slots)
    lists.groups.resize(pairs.size())
    cdef group_t* groups = lists.groups.data()
    (<Dictionary>numbering.dictionaries[position]).acquire_words(pairs.data(), pairs.size(), groups)
    if not arriving:
        numbering.spent[position].insert(numbering.spent[position].end(), groups, groups + pairs.size())
    return 0
