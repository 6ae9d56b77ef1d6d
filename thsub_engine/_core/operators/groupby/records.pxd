# What a `GroupBy` keeps for each group, apart from its aggregates.

from libc.stdint cimport int32_t, uint8_t
from libcpp.vector cimport vector

from thsub_engine._core.types cimport slot_t
from thsub_engine._core.util.array cimport Array
from thsub_engine._core.util.buffer cimport Buffer

# A group's number. Numbers are small, and are used again. All state of a group without rows is zero.
ctypedef int32_t group_t

cdef enum:
    CACHED_GROUPS = 1 << 13  # with more, their state is prefetched
    MOST_SHORTLISTS = 8  # each has a bit in `listed` and in `chosen`
    TOUCHED = 255        # no `listed` is greater, so one comparison finds a listed group that is not yet touched

# A group's flags.
cdef enum:
    QUEUED = 1      # it is in `GroupRecords.queued`
    PUBLISHED = 2   # the queries have a row for it
    LINGERS = 4     # no query needs that row, which stays one more step so that the reason for its leaving is known


cdef struct GroupRecord:
    int32_t rows
    uint8_t touch       # TOUCHED if it is in `GroupRecords.touched`, and otherwise 0
    uint8_t flags
    uint8_t listed      # the shortlists that list it
    uint8_t chosen      # those whose threshold it reaches


cdef cppclass GroupRecords:
    Array[GroupRecord] by_group
    Buffer[group_t] touched     # the groups that have gained or lost a row in this step, less those that no query needs
    vector[group_t] queued      # the groups whose published rows may have to change
    Py_ssize_t moves            # how many rows they have gained and lost


# The arrivals or the departures of a step. A row with a list in `by` comes once for each of its groups.
cdef struct Members:
    const group_t* groups
    const slot_t* slots
    Py_ssize_t count


cdef inline int touch(GroupRecords* records, group_t group) except -1 nogil:
    """Add a group that is not touched to those that are."""
    records.touched.resize(records.touched.size() + 1)
    records.touched[records.touched.size() - 1] = group
    records.by_group[group].touch = TOUCHED
    return 0


cdef inline bint is_reaching(const GroupRecord* record, double score, double floor) noexcept nogil:
    """Whether a group reaches a floor and is not touched. Each half is common and both are rare, so it is one test."""
    return <int>(score >= floor) > record.touch


cdef inline int enqueue(GroupRecords* records, group_t group) except -1 nogil:
    if not records.by_group[group].flags & QUEUED:
        records.queued.push_back(group)
        records.by_group[group].flags |= QUEUED
    return 0
