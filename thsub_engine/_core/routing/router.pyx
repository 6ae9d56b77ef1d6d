"""Sends a step's rows to the operators and matches whose conditions they meet, and runs only those.

Each route is indexed on its first condition, in one Hashed Multiple Lists for each column; a value is a one-point
interval of codes. A departing row is routed again, unless the matches of its whole step have been remembered.
"""

cimport cython
from cpython.ref cimport PyObject
from libc.math cimport INFINITY, NAN, nextafter, nextafterf
from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

from thsub_engine._core.store.conditions cimport Clause, Conditions, satisfies_all
from thsub_engine._core.operators.base cimport Operator
from thsub_engine._core.util.slot_ranges cimport all_equal
from thsub_engine._core.util.memory cimport clear_and_cap
from thsub_engine._core.intervals.hashed_lists cimport HashedLists, stab_many
from thsub_engine._core.util.threads cimport run_parallel, thread_count
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport Change, Output, Step, query_t, slot_t

cdef enum:
    STAB_BLOCK = 32
    KEPT_INBOX = 2048
    MOST_REMEMBERED = 1 << 19  # matches, at 16 bytes each


@cython.final
cdef class Route:
    def __init__(self, Conditions conditions not None, Operator target=None, query_t query=-1):
        self.conditions, self.target, self.query = conditions, target, query


@cython.final
cdef class Router:
    def __init__(self, routes=()):
        self.routes, self.entries, self.spare_numbers, self.indexes = [], {}, [], {}
        for route in routes:
            self.add(route)

    def add(self, Route route not None):
        cdef Gate gate = _gate(route)
        _forget(self)
        if not self.spare_numbers:
            self.gates.resize(len(self.routes) + 1)
            self.outright.resize(len(self.routes) + 1)
            self.owners.resize(len(self.routes) + 1)
            self.spare_numbers.append(len(self.routes))
            self.routes.append(None)
        cdef int32_t number = self.spare_numbers.pop()
        self.routes[number], self.gates[number] = route, gate
        self.owners[number] = <PyObject*>route
        self.outright[number] = gate.query if gate.count == 1 and gate.trusted else -1
        # A few routes are quicker scanned, and `Not` of values takes nearly every row anyway.
        if gate.count == 0 or (gate.clauses.codes != NULL and gate.clauses.negated) or len(self.entries) < sized(3, 1):
            self.entries[route] = number, None, self.scanned.size()
            self.scanned.push_back(number)
        else:
            _index(self, route, number)

    def remove(self, Route route not None):
        """Does nothing if the route is not here."""
        cdef HashedLists index
        if route not in self.entries:
            return
        _forget(self)
        number, column, where = self.entries.pop(route)
        self.indexed_operators -= column is not None and route.target is not None
        if column is None:
            if <size_t>where < self.scanned.size():
                last = self.scanned[where] = self.scanned.back()
                self.scanned.pop_back()
                if last != number:
                    self.entries[self.routes[last]] = last, None, where
        elif column in self.indexes:
            index = self.indexes[column]
            for handle in where:
                index.erase(handle)
            if index.count == 0:
                _drop_index(self, column)
        self.routes[number] = None
        self.spare_numbers.append(number)

    def operators(self):
        return [route.target for route in self.entries if route.target is not None]

    cdef int dispatch(self, const Step* step, Output* matches, Output* out) except -1 nogil:
        """Matches write to `matches`, and operators to `out`."""
        cdef size_t i
        cdef int32_t number
        self.step = step
        self.busy.clear()
        for number in self.scanned:
            if self.gates[number].count == 0 and self.gates[number].query < 0:
                self.busy.push_back(self.owners[number])
            else:
                _scan(self, number, step.departures, step.departed, matches.removed, False)
                _scan(self, number, step.arrivals, step.arrived, matches.added, True)
        if not self.lookups.empty():
            _look_up_step(self, step, matches)
        if self.busy.size() > 1 and _is_heavy(self) and thread_count() > 1:
            return _run_on_threads(self, out)
        for i in range(self.busy.size()):
            _run(<Route>self.busy[i], step, out)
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
        _forget(self)
        return 0


cdef Gate _gate(Route route) noexcept:
    cdef Gate gate
    cdef const Clause* clauses = route.conditions.clauses.data()
    gate.clauses, gate.count, gate.query = clauses, route.conditions.clauses.size(), route.query
    gate.second_values = NULL
    gate.second_low = gate.second_high = gate.trusted = 0
    if gate.count:
        gate.trusted = not clauses.negated and (clauses.codes != NULL or clauses.low_rest <= 0 <= clauses.high_rest)
        gate.trusted &= clauses.by_width == NULL
    if gate.count > 1 and clauses[1].numbers != NULL and not clauses[1].negated:
        gate.second_values = &clauses[1].numbers.values
        gate.second_low = nextafterf(<float>clauses[1].low, -INFINITY)
        gate.second_high = nextafterf(<float>clauses[1].high, INFINITY)
    return gate


cdef list _intervals(const Clause* clause):
    """Disjoint closed intervals that hold every value that the clause can accept."""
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
        index = router.indexes.get(column)
        if index is None:
            router.indexes[column] = index = HashedLists()
            router.lookups.push_back(Lookup(clause.numbers, clause.codes, <PyObject*>index))
        handles.append(index.insert(low, high, number))
    return 0


cdef int _drop_index(Router router, column) except -1:
    cdef size_t i
    index = router.indexes.pop(column)
    for i in range(router.lookups.size()):
        if router.lookups[i].index == <PyObject*>index:
            router.lookups.erase(router.lookups.begin() + i)
            break
    return 0


cdef inline int _deliver(
    Router router, int32_t number, slot_t slot, vector[Change]& matches, bint arriving
) except -1 nogil:
    if router.gates[number].query >= 0:
        matches.push_back(Change(router.gates[number].query, slot, NAN))
        return 0
    return _post(router, <Route>router.owners[number], slot, arriving)


cdef inline int _post(Router router, Route route, slot_t slot, bint arriving) except -1 nogil:
    if route.arrivals.empty() and route.departures.empty():
        router.busy.push_back(<PyObject*>route)
    if arriving:
        route.arrivals.push_back(slot)
    else:
        route.departures.push_back(slot)
    return 0


cdef int _scan(
    Router router, int32_t number, const slot_t* slots, Py_ssize_t count, vector[Change]& matches, bint arriving
) except -1 nogil:
    cdef Gate gate = router.gates[number]
    cdef Py_ssize_t i
    cdef const double* values
    cdef double low, high
    router.candidates += count
    if gate.count and gate.clauses.numbers != NULL and not gate.clauses.negated:
        values, low, high = gate.clauses.numbers.values, gate.clauses.low, gate.clauses.high
        for i in range(count):
            if (values[slots[i]] >= low) & (values[slots[i]] <= high):
                if satisfies_all(gate.clauses, gate.count, slots[i]):
                    _deliver(router, number, slots[i], matches, arriving)
        return 0
    for i in range(count):
        if satisfies_all(gate.clauses, gate.count, slots[i]):
            _deliver(router, number, slots[i], matches, arriving)
    return 0


cdef int _look_up_step(Router router, const Step* step, Output* matches) except -1 nogil:
    cdef size_t i, first = matches.added.size()
    if not _recall(router, step, matches.removed):
        for i in range(router.lookups.size()):
            _look_up(router, &router.lookups[i], step.departures, step.departed, matches.removed, False)
    for i in range(router.lookups.size()):
        _look_up(router, &router.lookups[i], step.arrivals, step.arrived, matches.added, True)
    if router.facts != NULL and step.arrived >= sized(32, 1) and not router.indexed_operators and not step.loading:
        _remember(router, step, matches.added, first)
    return 0


cdef int _remember(Router router, const Step* step, vector[Change]& matches, size_t first) except -1 nogil:
    cdef int64_t expiry = router.facts.expiry[step.arrivals[0]]
    if not (step.one_expiry or all_equal(router.facts.expiry, step.arrivals, step.arrived)):
        return 0
    if router.remembered.size() + router.receipts.size() + matches.size() - first > MOST_REMEMBERED:
        return 0
    router.remembered.insert(router.remembered.end(), matches.begin() + first, matches.end())
    router.receipts.push_back(Receipt(expiry, step.arrived, matches.size() - first))
    return 0


cdef bint _recall(Router router, const Step* step, vector[Change]& matches) except -1 nogil:
    """Write the departures' matches, if one receipt is for all of them. Drop the receipts that are due."""
    cdef bint found = False
    cdef Receipt* receipt
    cdef Change* first
    while router.first_receipt < router.receipts.size() and router.receipts[router.first_receipt].expiry <= step.now:
        receipt, first = &router.receipts[router.first_receipt], router.remembered.data() + router.first_remembered
        if receipt.expiry == step.now and receipt.rows == step.departed:
            found = True
            matches.insert(matches.end(), first, first + receipt.matches)
        router.first_receipt += 1
        router.first_remembered += receipt.matches
    if 2 * router.first_receipt > router.receipts.size():
        router.receipts.erase(router.receipts.begin(), router.receipts.begin() + router.first_receipt)
        router.remembered.erase(router.remembered.begin(), router.remembered.begin() + router.first_remembered)
        router.first_receipt = router.first_remembered = 0
    return found


cdef void _forget(Router router) noexcept:
    router.receipts.clear()
    router.remembered.clear()
    router.first_receipt = router.first_remembered = 0


cdef int _look_up(
    Router router, const Lookup* lookup, const slot_t* slots, Py_ssize_t count, vector[Change]& matches, bint arriving
) except -1 nogil:
    cdef double[STAB_BLOCK] values
    cdef size_t[STAB_BLOCK] ends
    cdef Py_ssize_t start = 0, size, i
    cdef size_t hit
    cdef const Gate* gates = router.gates.data()
    cdef const Gate* gate
    cdef const query_t* outright = router.outright.data()
    cdef const int32_t* hits
    cdef slot_t slot
    cdef short settled, exact
    cdef double second
    while start < count:
        size = min(count - start, <Py_ssize_t>STAB_BLOCK)
        for i in range(size):
            slot = slots[start + i]
            values[i] = lookup.numbers.values[slot] if lookup.numbers != NULL else <double>lookup.codes.codes[slot]
        router.hits.clear()
        stab_many(<HashedLists>lookup.index, values, size, router.hits, ends)
        hits, hit = router.hits.data(), 0
        router.candidates += router.hits.size()
        for i in range(size):
            slot = slots[start + i]
            exact = lookup.numbers == NULL or lookup.numbers.rests[slot] == 0
            while hit < ends[i]:
                hit += 1
                if exact and outright[hits[hit - 1]] >= 0:
                    matches.push_back(Change(outright[hits[hit - 1]], slot, NAN))
                    continue
                gate = &gates[hits[hit - 1]]
                if gate.second_values != NULL:
                    second = gate.second_values[0][slot]
                    if not ((second >= gate.second_low) & (second <= gate.second_high)):
                        continue
                settled = gate.trusted & exact
                if satisfies_all(gate.clauses + settled, gate.count - settled, slot):
                    _deliver(router, hits[hit - 1], slot, matches, arriving)
        start += size
    return 0


cdef inline int _run(Route route, const Step* step, Output* out) except -1 nogil:
    if route.conditions.clauses.empty():
        return route.target.run(step, out)
    cdef Step share = step[0]
    share.arrivals, share.arrived = route.arrivals.data(), route.arrivals.size()
    share.departures, share.departed = route.departures.data(), route.departures.size()
    route.target.run(&share, out)
    clear_and_cap(route.arrivals, KEPT_INBOX)
    clear_and_cap(route.departures, KEPT_INBOX)
    return 0


cdef inline Py_ssize_t _share(Route route, const Step* step) noexcept nogil:
    if route.conditions.clauses.empty():
        return step.arrived + step.departed
    return route.arrivals.size() + route.departures.size()


cdef bint _is_heavy(Router router) noexcept nogil:
    """Whether the operators have enough rows to pay for starting threads."""
    cdef Py_ssize_t rows = 0
    cdef size_t i
    for i in range(router.busy.size()):
        rows += _share(<Route>router.busy[i], router.step)
    return rows >= sized(40_000, 8)


cdef int _run_task(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef Output* out = &(<Router>context).outputs[worker - 1] if worker else (<Router>context).out
    return _run(<Route>(<Router>context).busy[index], (<Router>context).step, out)


cdef int _run_on_threads(Router router, Output* out) except -1 nogil:
    """The log sorts what they write, so the order of the threads leaves no trace."""
    cdef int workers = min(<size_t>thread_count(), router.busy.size())
    cdef size_t i
    cdef Output* part
    router.out = out
    router.outputs.resize(workers - 1)
    for i in range(router.outputs.size()):
        router.outputs[i].dominance_tests = 0
    with nogil:
        run_parallel(_run_task, <void*>router, router.busy.size(), workers)
    for i in range(router.outputs.size()):
        part = &router.outputs[i]
        out.removed.insert(out.removed.end(), part.removed.begin(), part.removed.end())
        out.added.insert(out.added.end(), part.added.begin(), part.added.end())
        out.skipped.insert(out.skipped.end(), part.skipped.begin(), part.skipped.end())
        out.dominance_tests += part.dominance_tests
    router.outputs.clear()
    return 0
