"""An index over all the clauses of many conjunctions together, which finds exactly those that a row satisfies.

Wanted values are followed first, rarest first, through inverted lists. Each list leads to a node with lists of its
own, for the conjunctions that want another value, and a tree of boxes for the rest.

Those structures are static, so there are O(log n) *tiers* of them. Adding a conjunction costs O(log n) rebuilds of it
over time. Removing one only marks it, until a third are. A call that runs out of memory has changed nothing.
"""

from cython.operator cimport dereference
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset
from libcpp cimport bool as cpp_bool
from libcpp.algorithm cimport sort
from libcpp.pair cimport pair
from libcpp.unordered_map cimport unordered_map
from libcpp.utility cimport move
from libcpp.vector cimport vector

from thsub_engine._core.matching.bounds cimport (
    ANY_OF, HAS, INSIDE, LACKS, OUTSIDE, Bound, TestedColumn, bound_key, codes_at, column_of,
)
from thsub_engine._core.matching.box_tree cimport Box, build_boxes, place_bounds, search_boxes
from thsub_engine._core.store.conditions cimport Clause, satisfies_all
from thsub_engine._core.store.lists cimport SIGNATURE_BITS, RowCodes, code_bit
from thsub_engine._core.types cimport MISSING_CODE, code_t, slot_t
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    MOST_UNINDEXED = 8      # conjunctions that wait for a tier
    MOST_UNLISTED = 16      # conjunctions at a node that gets no inverted lists: they fill one leaf
    MOST_COPIES = 16        # of a conjunction in a tier, unless its first set alone has more members
    MOST_LEVELS = 8         # of inverted lists
    MOST_EXCLUSIONS = 4096  # excluded values of one clause, times the copies of its conjunction
    LEAST_SHARERS = 4       # conjunctions that must exclude a value for trees to test it
    MERGE_COST = 32         # of one conjunction, in searches of a tier
    NO_LEVEL = MOST_LEVELS  # of a bound that no inverted list proves


# A conjunction on its way into a tier.
cdef struct Member:
    Box box
    size_t first_bound      # in `TierBuilder.bounds`
    size_t first_set        # in `TierBuilder.sets`
    int32_t set_count


# A clause that wants one of some values, and has an inverted list for each.
cdef struct WantedSet:
    const Clause* clause
    int32_t column
    Py_ssize_t popularity   # how often its values are wanted in the tier


cdef cppclass TierBuilder:
    ConditionIndex* index
    ConditionTier tier
    unordered_map[uint64_t, int32_t] uses   # by the key of a HAS or a LACKS: how many clauses list that value
    vector[Bound] bounds
    vector[WantedSet] sets                  # each member's, by level
    vector[Member] members


ctypedef pair[uint64_t, int32_t] Posting  # the key of a HAS, and a member


# Adding and removing


cdef int32_t add_conjunction(ConditionIndex* index, const Clause* clauses, int32_t count, int32_t tag) except -1 nogil:
    """Add clauses, and return their handle. They are tested one by one until `update_tiers`."""
    cdef int32_t handle, used = 0
    if index.free_handles.empty():
        index.conjunctions.push_back(Conjunction(NULL, 0, -1, 0))
        index.free_handles.reserve(index.conjunctions.capacity())  # so that freeing one never allocates
        index.free_handles.push_back(index.conjunctions.size() - 1)
    handle = index.free_handles.back()
    index.unindexed.push_back(handle)
    index.free_handles.pop_back()
    index.conjunctions[handle] = Conjunction(clauses, 0, tag, 0)
    index.count += 1
    try:
        while used < count:
            _use_column(index, &clauses[used])
            used += 1
            index.conjunctions[handle].count = used
    finally:
        if used < count:
            remove_conjunction(index, handle)
    return handle


cdef void remove_conjunction(ConditionIndex* index, int32_t handle) noexcept nogil:
    cdef Conjunction* conjunction = &index.conjunctions[handle]
    cdef int32_t i, column
    for i in range(conjunction.count):
        column = _column_number(index, &conjunction.clauses[i])
        if column >= 0:
            index.columns[column].users -= 1
            if index.columns[column].users == 0:  # the store may free it; only removed boxes test it
                memset(&index.columns[column], 0, sizeof(TestedColumn))
                index.column_at.erase(_address(&conjunction.clauses[i]))
    conjunction[0] = Conjunction(NULL, 0, -1, 0)
    index.count -= 1
    index.removed += 1


cdef inline size_t _address(const Clause* clause) noexcept nogil:
    """The address of the clause's column, or 0 if only its `test` knows."""
    return <size_t>clause.numbers | <size_t>clause.number_lists | <size_t>clause.codes | <size_t>clause.lists


cdef inline int32_t _column_number(ConditionIndex* index, const Clause* clause) noexcept nogil:
    found = index.column_at.find(_address(clause))
    return -1 if found == index.column_at.end() else dereference(found).second


cdef int _use_column(ConditionIndex* index, const Clause* clause) except -1 nogil:
    cdef int32_t column = _column_number(index, clause)
    if _address(clause) == 0:
        return 0
    if column < 0:
        column = 0
        while <size_t>column < index.columns.size() and index.columns[column].users:
            column += 1
        index.columns.resize(max(index.columns.size(), <size_t>column + 1))
        index.column_at.insert(pair[size_t, int32_t](_address(clause), column))
        index.columns[column] = TestedColumn(clause.numbers, clause.number_lists, clause.codes, clause.lists, 0)
    index.columns[column].users += 1
    return 0


cdef int update_tiers(ConditionIndex* index) except -1 nogil:
    """Index what has been added, drop what has been removed, and merge the tiers, as far as each is due."""
    cdef size_t first = index.tiers.size(), size = index.unindexed.size()
    if 2 * index.removed > index.count or index.extra_searches > MERGE_COST * index.count:
        return _rebuild(index, 0)
    if size <= <size_t>sized(MOST_UNINDEXED, 1):
        return 0
    while first and index.tiers[first - 1].handles.size() <= 2 * size:
        first -= 1
        size += index.tiers[first].handles.size()
    return _rebuild(index, first)


cdef int _rebuild(ConditionIndex* index, size_t first) except -1 nogil:
    """Replace the tiers from `first` on, and the unindexed conjunctions, by one tier."""
    cdef TierBuilder builder
    cdef vector[int32_t] handles
    cdef int32_t handle
    cdef size_t i
    for i in range(first, index.tiers.size()):
        handles.insert(handles.end(), index.tiers[i].handles.begin(), index.tiers[i].handles.end())
    handles.insert(handles.end(), index.unindexed.begin(), index.unindexed.end())
    for handle in handles:
        if index.conjunctions[handle].tag >= 0:
            builder.tier.handles.push_back(handle)
    builder.index = index
    _build_tier(&builder)
    index.tiers.resize(first + (not builder.tier.handles.empty()))
    if not builder.tier.handles.empty():
        index.tiers[first] = move(builder.tier)
    index.unindexed.clear()
    index.extra_searches *= first > 0
    for handle in handles:
        if index.conjunctions[handle].tag < 0:
            index.free_handles.push_back(handle)
            index.removed -= 1
    return 0


# Searching


cdef int find_satisfied(ConditionIndex* index, slot_t slot, vector[int32_t]& tags) except -1 nogil:
    """Append, once each and in no set order, the tags of the conjunctions that the row satisfies."""
    cdef Conjunction* conjunction
    cdef int32_t handle
    cdef size_t i
    index.found.clear()
    for i in range(index.tiers.size()):
        _follow_lists(index, &index.tiers[i], slot)
        search_boxes(&index.tiers[i].forest, index.columns.data(), slot, index.roots, index.found)
        index.extra_searches += i > 0
    for handle in index.unindexed:
        index.found.push_back(handle)
    index.searches += 1
    index.candidates += index.found.size()
    for handle in index.found:
        _prefetch_clauses(&index.conjunctions[handle])
    for handle in index.found:
        conjunction = &index.conjunctions[handle]
        if conjunction.tag < 0:
            index.extra_searches += 1
        elif conjunction.last_search != index.searches:
            conjunction.last_search = index.searches
            if satisfies_all(conjunction.clauses, conjunction.count, slot):
                tags.push_back(conjunction.tag)
    return 0


cdef inline void _prefetch_clauses(const Conjunction* conjunction) noexcept nogil:
    cdef int32_t i
    for i in range(conjunction.count):
        prefetch(&conjunction.clauses[i])


cdef inline int _follow_lists(ConditionIndex* index, ConditionTier* tier, slot_t slot) except -1 nogil:
    """Set `roots` to the trees of all the nodes that the row's values lead to."""
    cdef ValueNode node
    cdef code_t room[SIGNATURE_BITS]
    cdef RowCodes row
    cdef int32_t branch
    cdef Py_ssize_t i
    index.roots.clear()
    index.open_nodes.clear()
    index.open_nodes.push_back(0)
    while not index.open_nodes.empty():
        node = tier.nodes[index.open_nodes.back()]
        index.open_nodes.pop_back()
        if node.root >= 0:
            index.roots.push_back(node.root)
            prefetch(&tier.forest.words[node.root])
        for branch in range(node.first_branch, node.first_branch + node.branch_count):
            row = codes_at(&index.columns[tier.branches[branch].column], slot, room)
            for i in range(row.count):
                if tier.branches[branch].signature & code_bit(row.codes[i]):
                    child = tier.children.find(_edge(branch, row.codes[i]))
                    if child != tier.children.end():
                        index.open_nodes.push_back(dereference(child).second)
    return 0


cdef inline uint64_t _edge(int32_t branch, code_t code) noexcept nogil:
    return <uint64_t>branch << 32 | code


# Building a tier


cdef int _build_tier(TierBuilder* builder) except -1 nogil:
    cdef vector[int32_t] everyone
    cdef int32_t handle
    cdef size_t i
    for handle in builder.tier.handles:
        _count_values(builder, &builder.index.conjunctions[handle])
    for handle in builder.tier.handles:
        _add_member(builder, handle)
    place_bounds(&builder.tier.forest, builder.bounds, builder.index.columns.size())
    for i in range(builder.members.size()):
        builder.members[i].box.bounds = builder.bounds.data() + builder.members[i].first_bound
        everyone.push_back(i)
    _build_node(builder, everyone, 0)
    return 0


cdef inline bint _is_set(const Clause* clause) noexcept nogil:
    return clause.codes != NULL or clause.lists != NULL


cdef int _count_values(TierBuilder* builder, const Conjunction* conjunction) except -1 nogil:
    cdef const Clause* clause
    cdef int32_t i, j, column
    cdef uint64_t key
    for i in range(conjunction.count):
        clause = &conjunction.clauses[i]
        column = _column_number(builder.index, clause)
        for j in range(clause.member_count):
            key = bound_key(column, LACKS if clause.negated else HAS, clause.members[j])
            counted = builder.uses.insert(pair[uint64_t, int32_t](key, 0)).first
            dereference(counted).second = dereference(counted).second + 1
    return 0


cdef inline int32_t _uses(TierBuilder* builder, uint64_t key) noexcept nogil:
    return dereference(builder.uses.find(key)).second


cdef int _add_member(TierBuilder* builder, int32_t handle) except -1 nogil:
    cdef const Conjunction* conjunction = &builder.index.conjunctions[handle]
    cdef Member member = Member(Box(NULL, 0, handle), builder.bounds.size(), builder.sets.size(), 0)
    cdef Py_ssize_t copies = _choose_sets(builder, conjunction, &member)
    cdef int32_t i, j, level
    for i in range(conjunction.count):
        level = NO_LEVEL
        for j in range(member.set_count):
            level = j if builder.sets[member.first_set + j].clause == &conjunction.clauses[i] else level
        _add_bounds(builder, &conjunction.clauses[i], i, level, copies)
    member.box.count = _keep_distinct(builder.bounds, member.first_bound)
    builder.members.push_back(member)
    return 0


cdef Py_ssize_t _choose_sets(TierBuilder* builder, const Conjunction* conjunction, Member* member) except -1 nogil:
    """List the sets to follow, rarest first, and return the most lists that the conjunction can end in."""
    cdef Py_ssize_t copies = 1
    cdef WantedSet wanted
    cdef int32_t i, j
    cdef size_t at
    for i in range(conjunction.count):
        if _is_set(&conjunction.clauses[i]) and not conjunction.clauses[i].negated:
            wanted = WantedSet(&conjunction.clauses[i], _column_number(builder.index, &conjunction.clauses[i]), 0)
            for j in range(wanted.clause.member_count):
                wanted.popularity += _uses(builder, bound_key(wanted.column, HAS, wanted.clause.members[j]))
            builder.sets.push_back(wanted)
    sort(builder.sets.begin() + member.first_set, builder.sets.end(), _is_rarer)
    for at in range(member.first_set, builder.sets.size()):
        wanted = builder.sets[at]
        if member.set_count and wanted.clause.member_count > 1 and copies * wanted.clause.member_count > MOST_COPIES:
            continue
        if member.set_count < MOST_LEVELS:
            builder.sets[member.first_set + member.set_count] = wanted
            member.set_count, copies = member.set_count + 1, copies * wanted.clause.member_count
    builder.sets.resize(member.first_set + member.set_count)
    return copies


cdef inline cpp_bool _is_rarer(const WantedSet& one, const WantedSet& other) noexcept nogil:
    return one.popularity < other.popularity if one.popularity != other.popularity else one.column < other.column


cdef int _add_bounds(
    TierBuilder* builder, const Clause* clause, int32_t position, int32_t level, Py_ssize_t copies
) except -1 nogil:
    """Append the bounds that a clause implies."""
    cdef int32_t i, column = _column_number(builder.index, clause)
    cdef bint is_one = clause.lists != NULL and clause.member_count == 1
    cdef Bound bound
    memset(&bound, 0, sizeof(bound))
    bound.level = level
    if _is_set(clause) and clause.negated:
        return _add_exclusions(builder, clause, bound, column, copies)
    if _is_set(clause):
        bound.key = bound_key(column, HAS, clause.members[0]) if is_one else bound_key(column, ANY_OF, 0)
        bound.key += position if clause.lists != NULL and not is_one else 0  # a list may meet several sets
        for i in range(clause.member_count):
            bound.signature |= code_bit(clause.members[i])
    elif column >= 0 and not clause.negated:
        bound.key, bound.low, bound.high = bound_key(column, INSIDE, 0), clause.low, clause.high
    elif clause.numbers != NULL and clause.by_width == NULL:
        bound.key, bound.low, bound.high = bound_key(column, OUTSIDE, 0), clause.high, clause.low
    else:
        return 0
    builder.bounds.push_back(bound)
    return 0


cdef int _add_exclusions(
    TierBuilder* builder, const Clause* clause, Bound bound, int32_t column, Py_ssize_t copies
) except -1 nogil:
    """Append a bound for the missing value, and for each excluded value that other conjunctions exclude too."""
    cdef int32_t i
    bound.key = bound_key(column, LACKS, MISSING_CODE)
    builder.bounds.push_back(bound)
    for i in range(clause.member_count if copies == 1 or copies * clause.member_count <= MOST_EXCLUSIONS else 0):
        bound.key = bound_key(column, LACKS, clause.members[i])
        if _uses(builder, bound.key) >= sized(LEAST_SHARERS, 2):
            builder.bounds.push_back(bound)
    return 0


cdef inline cpp_bool _has_lower_key(const Bound& one, const Bound& other) noexcept nogil:
    return one.key < other.key


cdef int32_t _keep_distinct(vector[Bound]& bounds, size_t first) except -1 nogil:
    """Sort the bounds from `first` on, keep one for each key, and count them."""
    cdef size_t i, stop = first
    sort(bounds.begin() + first, bounds.end(), _has_lower_key)
    for i in range(first, bounds.size()):
        if stop == first or bounds[i].key != bounds[stop - 1].key:
            bounds[stop] = bounds[i]
            stop += 1
    bounds.resize(stop)
    return stop - first


cdef int32_t _build_node(TierBuilder* builder, vector[int32_t]& members, int32_t level) except -1 nogil:
    """Build the node of the members that have followed `level` lists, and all below it. Return its number."""
    cdef ConditionTier* tier = &builder.tier
    cdef vector[Posting] postings
    cdef vector[Box] boxes
    cdef WantedSet wanted
    cdef int32_t member, i, number = tier.nodes.size()
    for member in members:
        if level >= builder.members[member].set_count or members.size() <= <size_t>sized(MOST_UNLISTED, 2):
            boxes.push_back(builder.members[member].box)
            continue
        wanted = builder.sets[builder.members[member].first_set + level]
        for i in range(wanted.clause.member_count):
            postings.push_back(Posting(bound_key(wanted.column, HAS, wanted.clause.members[i]), member))
    tier.nodes.push_back(ValueNode(-1, tier.branches.size(), 0))
    if not boxes.empty():
        tier.nodes[number].root = build_boxes(&tier.forest, boxes.data(), boxes.size(), level)
    sort(postings.begin(), postings.end())
    tier.nodes[number].branch_count = _add_branches(tier, postings)
    _build_children(builder, postings, tier.nodes[number].first_branch, level + 1)
    return number


cdef int32_t _add_branches(ConditionTier* tier, vector[Posting]& postings) except -1 nogil:
    """Add a branch for each column of the sorted postings, and count them."""
    cdef size_t i, first = tier.branches.size()
    for i in range(postings.size()):
        if i == 0 or column_of(postings[i].first) != tier.branches.back().column:
            tier.branches.push_back(Branch(0, column_of(postings[i].first)))
        tier.branches[tier.branches.size() - 1].signature |= code_bit(<code_t>postings[i].first)
    return tier.branches.size() - first


cdef int _build_children(
    TierBuilder* builder, vector[Posting]& postings, int32_t branch, int32_t level
) except -1 nogil:
    """Build a node for each value of the sorted postings, whose branches are numbered from `branch`."""
    cdef vector[int32_t] members
    cdef int32_t child
    cdef size_t i
    for i in range(postings.size()):
        members.push_back(postings[i].second)
        if i + 1 == postings.size() or postings[i + 1].first != postings[i].first:
            branch += column_of(postings[i].first) != builder.tier.branches[branch].column
            child = _build_node(builder, members, level)
            builder.tier.children.insert(pair[uint64_t, int32_t](_edge(branch, <code_t>postings[i].first), child))
            members.clear()
    return 0
