"""Keeps the index of rows, which all of an operator's queries search."""

from libc.math cimport isnan
from libc.stdint cimport int32_t, uint64_t
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.operators.nearby.features cimport describe_row, drop_unused, prefetch_features, row_width
from thsub_engine._core.operators.nearby.rtree cimport (
    Entries, RForest, build_tree, check_tree, drop_tree, erase_entry, insert_entry, list_ids, node_t, prefetch_leaf,
    replace_entry, reset_forest,
)
from thsub_engine._core.types cimport Output, Step, slot_t
from thsub_engine._core.util.platform cimport AHEAD, is_position
from thsub_engine._core.util.slot_map cimport adapt, fetch


cdef int edit_rows(RowIndex* index, int32_t group, const Step* step, Output* out) except -1 nogil:
    """Upserts list their old and new rows in the same order, and one that stays in its place keeps its lane."""
    cdef RForest* forest = &index.forest
    cdef uint64_t bits = 0
    cdef Py_ssize_t i
    for i in range(-AHEAD, 0):
        _prefetch_rows(index, step, i)
    for i in range(max(step.arrived, step.departed)):
        _prefetch_rows(index, step, i)
        if i < step.arrived:
            _describe(index, step.arrivals[i], &bits, out)
        if i < step.departed:
            if i < step.arrived and replace_entry(forest, step.departures[i], step.arrivals[i], &index.values[0], bits):
                continue
            erase_entry(forest, &index.roots[group], step.departures[i])
        if i < step.arrived:
            insert_entry(forest, &index.roots[group], step.arrivals[i], &index.values[0], bits)
    return 0


cdef inline void _prefetch_rows(RowIndex* index, const Step* step, Py_ssize_t i) noexcept nogil:
    cdef RForest* forest = &index.forest
    if i + AHEAD < step.arrived:
        fetch(&forest.leaf_of, step.arrivals[i + AHEAD])
        prefetch_features(index.features, step.arrivals[i + AHEAD])
    if i + AHEAD < step.departed:
        fetch(&forest.leaf_of, step.departures[i + AHEAD])
    if is_position(i + AHEAD // 2, step.departed):
        prefetch_leaf(forest, step.departures[i + AHEAD // 2])


cdef int rebuild_rows(RowIndex* index, int32_t group, Py_ssize_t rows, const Step* step, Output* out) except -1 nogil:
    cdef vector[slot_t] slots
    cdef Entries entries
    cdef slot_t slot
    if step.departed < rows:
        for slot in step.departures[:step.departed]:
            erase_entry(&index.forest, &index.roots[group], slot)
        list_ids(&index.forest, index.roots[group], slots)
    drop_tree(&index.forest, index.roots[group])
    slots.insert(slots.end(), step.arrivals, step.arrivals + step.arrived)
    _describe_all(index, slots, entries, out)
    index.roots[group] = build_tree(&index.forest, entries)
    return 0


cdef int reindex_rows(RowIndex* index, Py_ssize_t capacity, Output* out) except -1 nogil:
    cdef RForest forest
    cdef vector[node_t] roots
    cdef vector[slot_t] slots
    cdef Entries entries
    cdef node_t root
    drop_unused(index.features.weighed)
    drop_unused(index.features.bounded)
    drop_unused(index.features.coded)
    reset_forest(&forest, index.features.places.width, row_width(index.features))
    adapt(&forest.leaf_of, index.forest.leaf_of.count, capacity)
    index.values.resize(forest.features)
    for root in index.roots:
        slots.clear()
        list_ids(&index.forest, root, slots)
        _describe_all(index, slots, entries, out)
        root = build_tree(&forest, entries)
        roots.push_back(root)
    index.forest = move(forest)
    index.roots.swap(roots)
    return 0


cdef int check_rows(RowIndex* index, int32_t group, vector[slot_t]& slots) except -1:
    cdef Entries entries
    cdef Output unread
    slots.clear()
    list_ids(&index.forest, index.roots[group], slots)
    _describe_all(index, slots, entries, &unread)
    return check_tree(&index.forest, index.roots[group], entries)


cdef inline int _describe(RowIndex* index, slot_t slot, uint64_t* bits, Output* out) except -1 nogil:
    """Write a row's bits, and its features to `index.values`."""
    cdef size_t j, axes = index.features.places.width
    cdef bint lacks_one = False
    bits[0] = describe_row(index.features, slot, index.values.data())
    for j in range(axes if index.features.place_users else 0):
        lacks_one |= isnan(index.features.places.axes[j].values[slot])
    for j in range(index.features.weighed.size()):
        lacks_one |= isnan(index.values[axes + j]) and index.features.weighed[j].users > 0
    if lacks_one:
        out.skipped.push_back(slot)
    return 0


cdef int _describe_all(RowIndex* index, vector[slot_t]& slots, Entries& entries, Output* out) except -1 nogil:
    cdef size_t i
    entries.ids.assign(slots.begin(), slots.end())
    entries.bits.resize(slots.size())
    entries.features.clear()
    entries.features.reserve(slots.size() * index.values.size())
    for i in range(slots.size()):
        _describe(index, slots[i], &entries.bits[i], out)
        entries.features.insert(entries.features.end(), index.values.begin(), index.values.end())
    return 0
