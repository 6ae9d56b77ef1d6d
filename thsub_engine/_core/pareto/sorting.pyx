"""A radix argsort of 64-bit keys.

An entry packs a row under the leading bits in which the keys differ, so a pass moves 8 bytes a row. Runs that
those bits leave tied are sorted again on the bits that follow, which keeps skewed and clustered keys linear.
"""

from libc.string cimport memchr, memcpy, memset
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, thread_count
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    FEW = 24         # rows for which an insertion sort is quickest
    PASSES = 3
    WIDE_DIGIT = 11
    NARROW_DIGIT = 8
    PARTS = 64       # into which a long list is divided first


cdef struct Keying:
    const double* values
    Py_ssize_t step
    double sign
    uint64_t* keys


cdef struct Division:
    Sorted* order
    Py_ssize_t count
    int pieces                      # stretches of rows, each divided by one task
    uint64_t splitters[PARTS]       # part p has the keys above splitters[p - 1], up to splitters[p]
    Py_ssize_t* cursors             # by piece and part
    Py_ssize_t starts[PARTS + 1]


cdef int sort_by_keys(Sorted* order) except -1 nogil:
    cdef Py_ssize_t i, count = order.keys.size()
    order.entries.resize(count)
    order.spare.resize(count)
    order.tied.resize(count)
    if count >= sized(1 << 16, 100):
        return _sort_in_parts(order)
    for i in range(count):
        order.entries[i] = i
    _sort_run(order, 0, count)
    return 0


cdef int sort_by_column(Points points, int column, double sign, Sorted* order) except -1 nogil:
    order.keys.resize(points.count)
    cdef Keying job = Keying(points.values + column, points.width, sign, order.keys.data())
    run_over_rows(_make_keys, &job, points.count, points.count)
    return sort_by_keys(order)


cdef int _make_keys(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef Keying job = (<Keying*>context)[0]
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.keys[i] = key_of(job.values[i * job.step] * job.sign)
    return 0


cdef int sort_by_all_columns(Points points, Sorted* order) except -1 nogil:
    """By the first column, then by the second, and so on: only equal points are tied."""
    sort_by_column(points, 0, 1, order)
    _break_ties(points, 1, order, 0, points.count)
    return 0


cdef void _break_ties(Points points, int column, Sorted* order, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t i, row, stop = start
    while column < points.width and _next_tied_run(order, &start, &stop, end):
        for i in range(start, stop):
            row = row_at(order, i)
            order.keys[row] = key_of(points.values[row * points.width + column])
        _sort_run(order, start, stop - start)
        _break_ties(points, column + 1, order, start, stop)


cdef inline bint _next_tied_run(Sorted* order, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t end) noexcept nogil:
    """Move both bounds on to the next two or more tied positions, if there are any before `end`."""
    cdef const uint8_t* tied = order.tied.data()
    cdef const uint8_t* second = <const uint8_t*>memchr(tied + stop[0], True, end - stop[0]) if stop[0] < end else NULL
    if second == NULL:
        return False
    start[0], stop[0] = second - tied - 1, second - tied + 1
    while stop[0] < end and tied[stop[0]]:
        stop[0] += 1
    return True


cdef void _sort_run(Sorted* order, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef uint64_t* entries = order.entries.data() + start
    cdef uint64_t* spare = order.spare.data() + start
    cdef uint8_t* tied = order.tied.data() + start
    cdef const uint64_t* keys = order.keys.data()
    cdef uint64_t low = ~0ULL, high = 0, key
    cdef Py_ssize_t i
    if count <= FEW:
        _insertion_sort(keys, entries, tied, count)
        return
    for i in range(count):
        key = spare[i] = keys[<uint32_t>entries[i]]
        low, high = min(low, key), max(high, key)
    cdef int digit = WIDE_DIGIT if count > sized(4096, 60) else NARROW_DIGIT
    cdef int bits = min(bit_length(high - low), PASSES * digit, 32)
    cdef int dropped = bit_length(high - low) - bits
    for i in range(count):
        entries[i] = (spare[i] - low) >> dropped << 32 | <uint32_t>entries[i]
    if bits:
        _radix_sort(entries, spare, count, digit)
    tied[0] = False
    for i in range(1, count):
        tied[i] = entries[i] >> 32 == entries[i - 1] >> 32
    if dropped:
        _sort_tied_runs(order, start, start + count)


cdef void _sort_tied_runs(Sorted* order, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t stop = start
    while _next_tied_run(order, &start, &stop, end):
        _sort_run(order, start, stop - start)


cdef inline void _insertion_sort(
    const uint64_t* keys, uint64_t* entries, uint8_t* tied, Py_ssize_t count
) noexcept nogil:
    cdef uint64_t placed[FEW]
    cdef uint64_t entry, key
    cdef Py_ssize_t i, at
    for i in range(count):
        entry = entries[i]
        key = keys[<uint32_t>entry]
        at = i
        while at and placed[at - 1] > key:
            placed[at], entries[at] = placed[at - 1], entries[at - 1]
            at -= 1
        placed[at], entries[at] = key, entry
    for i in range(count):
        tied[i] = i > 0 and placed[i] == placed[i - 1]


cdef void _radix_sort(uint64_t* entries, uint64_t* spare, Py_ssize_t count, int digit) noexcept nogil:
    """Sort by the upper half of each entry, lowest digit first."""
    cdef uint32_t tallies[PASSES << WIDE_DIGIT]
    cdef uint64_t entry, mask = (1 << digit) - 1
    cdef uint64_t* source = entries
    cdef uint32_t* cursors
    cdef uint32_t total
    cdef Py_ssize_t i
    cdef int place, shift
    memset(tallies, 0, sizeof(uint32_t) * PASSES << digit)
    for i in range(count):
        for place in range(PASSES):
            tallies[(place << digit) + (entries[i] >> (32 + place * digit) & mask)] += 1
    for place in range(PASSES):
        cursors, shift, total = tallies + (place << digit), 32 + place * digit, 0
        if cursors[source[0] >> shift & mask] == count:
            continue
        for i in range(1 << digit):
            cursors[i], total = total, total + cursors[i]
        for i in range(count):
            entry = source[i]
            total = cursors[entry >> shift & mask]
            cursors[entry >> shift & mask] = total + 1
            spare[total] = entry
        source, spare = spare, source
    if source != entries:
        memcpy(entries, source, count * sizeof(uint64_t))


cdef int _sort_in_parts(Sorted* order) except -1 nogil:
    """Divide the rows at a sample's quantiles. Each part then fits a cache, and is a task for a thread."""
    cdef Division division
    cdef vector[Py_ssize_t] cursors
    cdef Py_ssize_t total = 0
    cdef int part, piece, workers = thread_count()
    division.order, division.count, division.pieces = order, order.keys.size(), 4 * workers
    cursors.resize(division.pieces * PARTS)
    division.cursors = cursors.data()
    _choose_splitters(&division)
    run_parallel(_tally_piece, &division, division.pieces, workers)
    for part in range(PARTS):
        division.starts[part] = total
        for piece in range(division.pieces):
            cursors[piece * PARTS + part], total = total, total + cursors[piece * PARTS + part]
    division.starts[PARTS] = total
    run_parallel(_scatter_piece, &division, division.pieces, workers)
    return run_parallel(_sort_part, &division, PARTS, workers)


cdef int _choose_splitters(Division* division) except -1 nogil:
    cdef Sorted sample
    cdef Py_ssize_t i, each = sized(8, 1)
    sample.keys.resize(PARTS * each)
    for i in range(PARTS * each):
        sample.keys[i] = division.order.keys[i * division.count // (PARTS * each)]
    sort_by_keys(&sample)
    for i in range(PARTS):
        division.splitters[i] = sample.keys[row_at(&sample, (i + 1) * each - 1)]
    return 0


cdef int _tally_piece(void* context, Py_ssize_t piece, int worker) except -1 nogil:
    """Count the piece's rows in each part, and note each row's part in `tied`, which is not yet in use."""
    cdef Division* division = <Division*>context
    cdef Py_ssize_t i, start = piece * division.count // division.pieces
    cdef Py_ssize_t stop = (piece + 1) * division.count // division.pieces
    cdef uint8_t* parts = division.order.tied.data()
    cdef Py_ssize_t* tallies = division.cursors + piece * PARTS
    search_keys(division.splitters, PARTS, division.order.keys.data() + start, stop - start,
                division.order.spare.data() + start)
    cdef const uint64_t* found = division.order.spare.data()
    for i in range(start, stop):
        parts[i] = found[i]
        tallies[found[i]] += 1
    return check_interrupt()


cdef int _scatter_piece(void* context, Py_ssize_t piece, int worker) except -1 nogil:
    cdef Division* division = <Division*>context
    cdef const uint8_t* parts = division.order.tied.data()
    cdef uint64_t* entries = division.order.entries.data()
    cdef Py_ssize_t* cursors = division.cursors + piece * PARTS
    cdef Py_ssize_t i, at
    for i in range(piece * division.count // division.pieces, (piece + 1) * division.count // division.pieces):
        at = cursors[parts[i]]
        cursors[parts[i]] = at + 1
        entries[at] = i
    return 0


cdef int _sort_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    cdef Division* division = <Division*>context
    _sort_run(division.order, division.starts[part], division.starts[part + 1] - division.starts[part])
    return check_interrupt()


cdef void search_keys(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, Py_ssize_t count, uint64_t* found
) noexcept nogil:
    """For each key, how many of the first `size - 1` sorted cuts are below it. `size` is a power of two."""
    cdef Py_ssize_t i = 0
    while i + 8 <= count:
        _search_together(cuts, size, keys + i, 8, found + i)
        i += 8
    for i in range(i, count):
        _search_together(cuts, size, keys + i, 1, found + i)


cdef inline void _search_together(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, int lanes, uint64_t* found
) noexcept nogil:
    """Binary searches in step and without branches, so that their loads overlap."""
    cdef uint64_t at[8]
    cdef int lane
    for lane in range(lanes):
        at[lane] = 0
    while size > 1:
        size >>= 1
        for lane in range(lanes):
            at[lane] += size & -<int64_t>(cuts[at[lane] + size - 1] < keys[lane])
    for lane in range(lanes):
        found[lane] = at[lane]
