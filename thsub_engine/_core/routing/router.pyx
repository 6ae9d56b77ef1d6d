"""Sends a step's rows to the operators and matches whose conditions they meet, and runs only those operators.

A route with one range or one set is in its column's interval index, where a listed value is an interval of one point,
its dictionary code. Other routes are in one `ConditionIndex`. A departing row is routed again, unless the matches of
its step have been cached.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, nextafter
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.intervals.hashed_lists cimport HashedLists, stab_many
from thsub_engine._core.matching.condition_index cimport (
    NO_HANDLE, add_conjunction, find_satisfied, remove_conjunction, update_tiers,
)
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.store.conditions cimport Clause, Conditions, satisfies, satisfies_all
from thsub_engine._core.types cimport Change, Output, Step, query_t, slot_t
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.util.slot_ranges cimport all_equal
from thsub_engine._core.util.threads cimport run_parallel, thread_count
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    STAB_BLOCK = 32         # rows looked up in an index at once
    SCAN_BLOCK = 256        # rows whose first range is tested at once
    KEPT_ROWS = 2048        # a route's longer lists of rows are freed after their step
    MOST_CACHED = 1 << 19   # matches, at 16 bytes each
    FEWEST_CACHED = 32      # rows in a step whose matches are worth caching
    MOST_SCANNED = 3        # scanning so few routes is 1.8 to 2.4 times as fast as an index
    THREADED_ROWS = 40_000  # over all of a step's operators; two threads then gain 1.2 to 1.3 times on 20 to 50

cdef object ALL_COLUMNS = object()  # as the column of a route in the `ConditionIndex`


@cython.final
cdef class Route:
    """Conditions, and where the rows that meet them go: to an operator or, for a Match, straight to the output."""

    def __init__(self, Conditions conditions not None, Operator target=None, query_t query=-1):
        self.conditions, self.target, self.query = conditions, target, query


@cython.final
cdef class Router:
    def __init__(self, routes=()):
        self.routes, self.entries, self.spare_numbers, self.lists_by_column = [], {}, [], {}
        for route in routes:
            self.add(route)

    def add(self, Route route not None):
        cdef RouteTest test = RouteTest(route.conditions.clauses.data(), route.query, route.conditions.clauses.size())
        _clear_cache(self)
        if not self.spare_numbers:
            self.tests.resize(len(self.routes) + 1)
            self.sure_matches.resize(len(self.routes) + 1)
            self.owners.resize(len(self.routes) + 1)
            self.spare_numbers.append(len(self.routes))
            self.routes.append(None)
        cdef int32_t number = self.spare_numbers.pop()
        self.routes[number], self.tests[number] = route, test
        self.owners[number] = <PyObject*>route
        self.sure_matches[number] = test.query if test.count == 1 and _hit_suffices(test.clauses) else -1
        if test.count == 0 or len(self.entries) < sized(MOST_SCANNED, 1):
            self.entries[route] = number, None, self.scanned.size()
            self.scanned.push_back(number)
        elif test.count == 1 and _has_intervals(test.clauses):
            _index(self, route, number)
        else:
            _index_conjunction(self, route, number)

    def build_index(self):
        """Index the routes that have been added now, so that the next step need not."""
        update_tiers(&self.conjunctions)

    @property
    def candidates(self):
        """How many times a row has been tested against a route. For tests."""
        return self.tested + self.conjunctions.candidates

    def remove(self, Route route not None):
        """Remove a route, if it is here."""
        cdef HashedLists index
        if route not in self.entries:
            return
        _clear_cache(self)
        number, column, where = self.entries.pop(route)
        self.indexed_operators -= column is not None and route.target is not None
        if column is None:
            if <size_t>where < self.scanned.size():
                last = self.scanned[where] = self.scanned.back()
                self.scanned.pop_back()
                if last != number:
                    self.entries[self.routes[last]] = last, None, where
        elif column is ALL_COLUMNS:
            if where[0] != NO_HANDLE:
                remove_conjunction(&self.conjunctions, where[0])
        elif column in self.lists_by_column:
            index = self.lists_by_column[column]
            for handle in where:
                index.erase(handle)
            if index.count == 0:
                _drop_index(self, column)
        self.routes[number] = None
        self.spare_numbers.append(number)

    def operators(self):
        return [route.target for route in self.entries if route.target is not None]

    cdef int dispatch(self, const Step* step, Output* matches, Output* out) except -1 nogil:
        """Route a step and run its operators. Match queries write to `matches`, and operators to `out`."""
        cdef size_t i
        cdef int32_t number
        self.step = step
        self.active.clear()
        for number in self.scanned:
            if self.tests[number].count == 0 and self.tests[number].query < 0:
                self.active.push_back(self.owners[number])
            else:
                _scan(self, number, step.departures, step.departed, matches.removed, False)
                _scan(self, number, step.arrivals, step.arrived, matches.added, True)
        if self.conjunctions.count or not self.indexes.empty():
            _look_up_step(self, step, matches)
        if self.active.size() > 1 and _is_heavy(self) and thread_count() > 1:
            return _run_on_threads(self, out)
        for i in range(self.active.size()):
            _run(<Route>self.active[i], step, out)
        return 0

    cdef int clear(self) except -1:
        """Make every operator forget its rows."""
        cdef Route route
        for route in self.entries:
            route.arrivals.clear()
            route.departures.clear()
            if route.target is not None:
                route.target.clear()
        self.outputs.clear()
        _clear_cache(self)
        return 0


cdef inline bint _has_intervals(const Clause* clause) noexcept:
    return clause.numbers != NULL or (clause.codes != NULL and not clause.negated)


cdef inline bint _hit_suffices(const Clause* clause) noexcept:
    """Whether a hit in an interval index proves the clause, for any value whose rest is 0."""
    return not clause.negated and clause.by_width == NULL and clause.low_rest <= 0 <= clause.high_rest


cdef list _intervals(const Clause* clause):
    """Return disjoint closed intervals that hold every value that the clause can accept."""
    if clause.codes != NULL:
        return [(clause.members[i], clause.members[i]) for i in range(clause.member_count)]
    if not clause.negated:
        return [(clause.low, clause.high)]
    if clause.by_width != NULL or nextafter(clause.low, INFINITY) >= clause.high:
        return [(-INFINITY, INFINITY)]
    return [(-INFINITY, clause.low), (clause.high, INFINITY)]


cdef int _index(Router router, Route route, int32_t number) except -1:
    cdef const Clause* clause = route.conditions.clauses.data()
    cdef HashedLists index
    column = <size_t>clause.numbers | <size_t>clause.codes
    handles = []
    router.entries[route] = number, column, handles
    router.indexed_operators += route.target is not None
    for low, high in _intervals(clause):
        index = router.lists_by_column.get(column)
        if index is None:
            router.lists_by_column[column] = index = HashedLists()
            router.indexes.push_back(ColumnIndex(clause.numbers, clause.codes, <PyObject*>index))
        handles.append(index.insert(low, high, number))
    return 0


cdef int _index_conjunction(Router router, Route route, int32_t number) except -1:
    handles = [NO_HANDLE]
    router.entries[route] = number, ALL_COLUMNS, handles
    router.indexed_operators += route.target is not None
    handles[0] = add_conjunction(&router.conjunctions, router.tests[number].clauses, router.tests[number].count, number)
    return 0


cdef int _drop_index(Router router, column) except -1:
    cdef size_t i
    index = router.lists_by_column.pop(column)
    for i in range(router.indexes.size()):
        if router.indexes[i].lists == <PyObject*>index:
            router.indexes.erase(router.indexes.begin() + i)
            break
    return 0


cdef inline int _deliver(
    Router router, int32_t number, slot_t slot, vector[Change]& matches, bint arriving
) except -1 nogil:
    if router.tests[number].query >= 0:
        matches.push_back(Change(router.tests[number].query, slot, NAN))
        return 0
    return _enqueue(router, <Route>router.owners[number], slot, arriving)


cdef inline int _enqueue(Router router, Route route, slot_t slot, bint arriving) except -1 nogil:
    if route.arrivals.empty() and route.departures.empty():
        router.active.push_back(<PyObject*>route)
    if arriving:
        route.arrivals.push_back(slot)
    else:
        route.departures.push_back(slot)
    return 0


cdef int _scan(
    Router router, int32_t number, const slot_t* slots, Py_ssize_t count, vector[Change]& matches, bint arriving
) except -1 nogil:
    """Test every row against one route."""
    cdef RouteTest test = router.tests[number]
    cdef slot_t[SCAN_BLOCK] within
    cdef const slot_t* block
    cdef Py_ssize_t i, size
    router.tested += count
    while count > 0:
        block, size = slots, min(count, sized(SCAN_BLOCK, 3))
        slots, count = slots + size, count - size
        if size > 1 and test.count and test.clauses.numbers != NULL and not test.clauses.negated:
            block, size = &within[0], _keep_within(test.clauses, block, size, within)
        for i in range(size):
            if satisfies_all(test.clauses, test.count, block[i]):
                _deliver(router, number, block[i], matches, arriving)
    return 0


cdef inline Py_ssize_t _keep_within(
    const Clause* clause, const slot_t* slots, Py_ssize_t count, slot_t* found
) noexcept nogil:
    """List and count the rows within a range's floats, with no branch. Doing this first gains 1.3 to 1.5 times."""
    cdef const double* values = clause.numbers.values
    cdef double low = clause.low, high = clause.high
    cdef Py_ssize_t i, size = 0
    for i in range(count):
        found[size] = slots[i]
        size += (values[slots[i]] >= low) & (values[slots[i]] <= high)
    return size


cdef int _look_up_step(Router router, const Step* step, Output* matches) except -1 nogil:
    """Route a step through the indexes. The cache gains 1.4 times on 10,000 ranges, and 1.7 on as many boxes."""
    cdef size_t first = matches.added.size()
    update_tiers(&router.conjunctions)
    if not _take_cached(router, step, matches.removed):
        _look_up_rows(router, step.departures, step.departed, matches.removed, False)
    _look_up_rows(router, step.arrivals, step.arrived, matches.added, True)
    if router.facts != NULL and step.arrived >= sized(FEWEST_CACHED, 1):
        _cache_matches(router, step, matches.added, first)
    return 0


cdef int _cache_matches(Router router, const Step* step, vector[Change]& matches, size_t first) except -1 nogil:
    """Keep the matches from `first` on for the step in which these arrivals depart, if they depart together."""
    cdef int64_t expiry = router.facts.expiry[step.arrivals[0]]
    if router.indexed_operators or step.loading:
        return 0
    if not (step.one_expiry or all_equal(router.facts.expiry, step.arrivals, step.arrived)):
        return 0
    if router.cached_matches.size() + router.cached_steps.size() + matches.size() - first > MOST_CACHED:
        return 0
    router.cached_matches.insert(router.cached_matches.end(), matches.begin() + first, matches.end())
    router.cached_steps.push_back(CachedStep(expiry, step.arrived, matches.size() - first))
    return 0


cdef bint _take_cached(Router router, const Step* step, vector[Change]& matches) except -1 nogil:
    """Write the departures' matches, if one cached step has them all. Drop the cached steps that have expired."""
    cdef bint found = False
    cdef CachedStep* cached
    cdef Change* first
    while router.first_step < router.cached_steps.size() and router.cached_steps[router.first_step].expiry <= step.now:
        cached = &router.cached_steps[router.first_step]
        first = router.cached_matches.data() + router.first_match
        if cached.expiry == step.now and cached.rows == step.departed:
            found = True
            matches.insert(matches.end(), first, first + cached.matches)
        router.first_step += 1
        router.first_match += cached.matches
    if 2 * router.first_step > router.cached_steps.size():
        router.cached_steps.erase(router.cached_steps.begin(), router.cached_steps.begin() + router.first_step)
        router.cached_matches.erase(router.cached_matches.begin(), router.cached_matches.begin() + router.first_match)
        router.first_step = router.first_match = 0
    return found


cdef void _clear_cache(Router router) noexcept:
    router.cached_steps.clear()
    router.cached_matches.clear()
    router.first_step = router.first_match = 0


cdef int _look_up_rows(
    Router router, const slot_t* slots, Py_ssize_t count, vector[Change]& matches, bint arriving
) except -1 nogil:
    cdef Py_ssize_t i
    cdef int32_t number
    for i in range(<Py_ssize_t>router.indexes.size()):
        _look_up(router, &router.indexes[i], slots, count, matches, arriving)
    for i in range(count if router.conjunctions.count else 0):
        router.hits.clear()
        find_satisfied(&router.conjunctions, slots[i], router.hits)
        for number in router.hits:
            _deliver(router, number, slots[i], matches, arriving)
    return 0


cdef int _look_up(
    Router router, const ColumnIndex* column, const slot_t* slots, Py_ssize_t count, vector[Change]& matches,
    bint arriving,
) except -1 nogil:
    """Stab one column's index with these rows, and test each hit that is not sure."""
    cdef double[STAB_BLOCK] values
    cdef size_t[STAB_BLOCK] ends
    cdef Py_ssize_t start = 0, size, i
    cdef size_t hit
    cdef const RouteTest* tests = router.tests.data()
    cdef const query_t* sure_matches = router.sure_matches.data()
    cdef const int32_t* hits
    cdef slot_t slot
    cdef bint exact
    while start < count:
        size = min(count - start, <Py_ssize_t>STAB_BLOCK)
        for i in range(size):
            slot = slots[start + i]
            values[i] = column.numbers.values[slot] if column.numbers != NULL else <double>column.codes.codes[slot]
        router.hits.clear()
        stab_many(<HashedLists>column.lists, values, size, router.hits, ends)
        hits, hit = router.hits.data(), 0
        router.tested += router.hits.size()
        for i in range(size):
            slot = slots[start + i]
            exact = column.numbers == NULL or column.numbers.rests[slot] == 0
            while hit < ends[i]:
                hit += 1
                # On 10,000 to 50,000 ranges, not testing a hit gains 1.6 times, and not reading its route 1.2 to 1.3.
                if exact and sure_matches[hits[hit - 1]] >= 0:
                    matches.push_back(Change(sure_matches[hits[hit - 1]], slot, NAN))
                    continue
                if satisfies(tests[hits[hit - 1]].clauses, slot):
                    _deliver(router, hits[hit - 1], slot, matches, arriving)
        start += size
    return 0


cdef inline int _run(Route route, const Step* step, Output* out) except -1 nogil:
    """Run a route's operator on its own rows of the step."""
    if route.conditions.clauses.empty():
        return route.target.run(step, out)
    cdef Step own = step[0]
    own.arrivals, own.arrived = route.arrivals.data(), route.arrivals.size()
    own.departures, own.departed = route.departures.data(), route.departures.size()
    route.target.run(&own, out)
    clear_and_cap(route.arrivals, KEPT_ROWS)
    clear_and_cap(route.departures, KEPT_ROWS)
    return 0


cdef inline Py_ssize_t _row_count(Route route, const Step* step) noexcept nogil:
    if route.conditions.clauses.empty():
        return step.arrived + step.departed
    return route.arrivals.size() + route.departures.size()


cdef bint _is_heavy(Router router) noexcept nogil:
    """Whether the operators have enough rows to pay for starting threads."""
    cdef Py_ssize_t rows = 0
    cdef size_t i
    for i in range(router.active.size()):
        rows += _row_count(<Route>router.active[i], router.step)
    return rows >= sized(THREADED_ROWS, 8)


cdef int _run_task(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef Output* out = &(<Router>context).outputs[worker - 1] if worker else (<Router>context).out
    return _run(<Route>(<Router>context).active[index], (<Router>context).step, out)


cdef int _run_on_threads(Router router, Output* out) except -1 nogil:
    """Run the operators in parallel. The change log sorts their output, so its order does not matter."""
    cdef int workers = min(<size_t>thread_count(), router.active.size())
    cdef size_t i
    cdef Output* part
    router.out = out
    router.outputs.resize(workers - 1)
    for i in range(router.outputs.size()):
        router.outputs[i].dominance_tests = 0
    with nogil:
        run_parallel(_run_task, <void*>router, router.active.size(), workers)
    for i in range(router.outputs.size()):
        part = &router.outputs[i]
        out.removed.insert(out.removed.end(), part.removed.begin(), part.removed.end())
        out.added.insert(out.added.end(), part.added.begin(), part.added.end())
        out.skipped.insert(out.skipped.end(), part.skipped.begin(), part.skipped.end())
        out.dominance_tests += part.dominance_tests
    router.outputs.clear()
    return 0
