"""A stable radix argsort of 64-bit keys, and a batched binary search.

Each entry packs a row number under the leading bits in which the keys differ, so a pass moves 8 bytes a row. Ranges
that those bits leave tied are sorted again on the bits that follow, so skewed and clustered keys take linear time too.
"""

from libc.string cimport memchr, memcpy, memset
from libcpp.vector cimport vector

from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.threads cimport check_interrupt, run_over_rows, run_parallel, thread_count
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    INSERTION_ROWS = 24     # up to here an insertion sort is quickest
    PASSES = 3              # radix passes over one range
    NARROW_DIGIT = 8        # bits in a pass
    WIDE_DIGIT = 11
    WIDE_DIGIT_ROWS = 4096  # above this, the wide digit repays its larger histogram
    PARALLEL_ROWS = 1 << 16  # from here the rows are first partitioned by key
    PARTS = 64
    OVERSAMPLING = 8        # sampled keys for each part
    SEARCH_LANES = 8        # binary searches run together


cdef struct KeyingJob:
    const double* values
    Py_ssize_t stride
    double sign
    uint64_t* keys          # the output


cdef struct PartitionJob:
    Sorted* order
    Py_ssize_t count
    int chunks                      # ranges of rows, one for each task
    uint64_t splitters[PARTS]       # part p has the keys above splitters[p - 1], up to splitters[p]
    Py_ssize_t* cursors             # by chunk and part: first a count, then the next position to write
    Py_ssize_t starts[PARTS + 1]    # by part: its first position


cdef int sort_by_keys(Sorted* order) except -1 nogil:
    """Sort the rows by `order.keys`."""
    cdef Py_ssize_t i, count = order.keys.size()
    order.entries.resize(count)
    order.spare.resize(count)
    order.tied.resize(count)
    if count >= sized(PARALLEL_ROWS, 100):
        return _sort_in_parts(order)
    for i in range(count):
        order.entries[i] = i
    _sort_range(order, 0, count)
    return 0


cdef int sort_by_column(
    const double* column, Py_ssize_t count, Py_ssize_t stride, double sign, Sorted* order
) except -1 nogil:
    """Sort the rows by `column[row * stride] * sign`, which is never NaN."""
    order.keys.resize(count)
    cdef KeyingJob job = KeyingJob(column, stride, sign, order.keys.data())
    run_over_rows(_make_keys, &job, count, count)
    return sort_by_keys(order)


cdef int _make_keys(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil:
    cdef KeyingJob job = (<KeyingJob*>context)[0]
    cdef Py_ssize_t i
    for i in range(start, stop):
        job.keys[i] = key_of(job.values[i * job.stride] * job.sign)
    return 0


cdef int sort_by_all_columns(const double* values, Py_ssize_t count, int width, Sorted* order) except -1 nogil:
    """Sort the rows of a row-major matrix lexicographically. Only equal rows are left tied."""
    sort_by_column(values, count, width, 1, order)
    _break_ties(values, width, 1, order, 0, count)
    return 0


cdef void _break_ties(
    const double* values, int width, int column, Sorted* order, Py_ssize_t start, Py_ssize_t end
) noexcept nogil:
    """Sort each tied range between `start` and `end` by `column` and the columns after it."""
    cdef Py_ssize_t i, row, stop = start
    while column < width and _next_tied_range(order, &start, &stop, end):
        for i in range(start, stop):
            row = row_at(order, i)
            order.keys[row] = key_of(values[row * width + column])
        _sort_range(order, start, stop - start)
        _break_ties(values, width, column + 1, order, start, stop)


cdef inline bint _next_tied_range(Sorted* order, Py_ssize_t* start, Py_ssize_t* stop, Py_ssize_t end) noexcept nogil:
    """Move `start` and `stop` on to the next range of tied positions. Return False if there is none before `end`."""
    cdef const uint8_t* tied = order.tied.data()
    cdef const uint8_t* second = <const uint8_t*>memchr(tied + stop[0], True, end - stop[0]) if stop[0] < end else NULL
    if second == NULL:
        return False
    start[0], stop[0] = second - tied - 1, second - tied + 1
    while stop[0] < end and tied[stop[0]]:
        stop[0] += 1
    return True


cdef void _sort_range(Sorted* order, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
    cdef uint64_t* entries = order.entries.data() + start
    cdef uint64_t* spare = order.spare.data() + start
    cdef uint8_t* tied = order.tied.data() + start
    cdef const uint64_t* keys = order.keys.data()
    cdef uint64_t low = ~0ULL, high = 0, key
    cdef Py_ssize_t i
    if count <= INSERTION_ROWS:
        _insertion_sort(keys, entries, tied, count)
        return
    for i in range(count):
        key = spare[i] = keys[<uint32_t>entries[i]]
        low, high = min(low, key), max(high, key)
    cdef int digit = WIDE_DIGIT if count > sized(WIDE_DIGIT_ROWS, 60) else NARROW_DIGIT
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
        _sort_tied_ranges(order, start, start + count)


cdef void _sort_tied_ranges(Sorted* order, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t stop = start
    while _next_tied_range(order, &start, &stop, end):
        _sort_range(order, start, stop - start)


cdef inline void _insertion_sort(
    const uint64_t* keys, uint64_t* entries, uint8_t* tied, Py_ssize_t count
) noexcept nogil:
    cdef uint64_t placed[INSERTION_ROWS]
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
    cdef uint32_t counts[PASSES << WIDE_DIGIT]
    cdef uint64_t entry, mask = (1 << digit) - 1
    cdef uint64_t* source = entries
    cdef uint32_t* cursors
    cdef uint32_t total
    cdef Py_ssize_t i
    cdef int pass_, shift
    memset(counts, 0, sizeof(uint32_t) * PASSES << digit)
    for i in range(count):
        for pass_ in range(PASSES):
            counts[(pass_ << digit) + (entries[i] >> (32 + pass_ * digit) & mask)] += 1
    for pass_ in range(PASSES):
        cursors, shift, total = counts + (pass_ << digit), 32 + pass_ * digit, 0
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
    """Sample sort: partition the rows at a sample's quantiles, then sort each part, in cache and on any thread."""
    cdef PartitionJob job
    cdef vector[Py_ssize_t] cursors
    cdef Py_ssize_t total = 0
    cdef int part, chunk, workers = thread_count()
    job.order, job.count, job.chunks = order, order.keys.size(), 4 * workers
    cursors.resize(job.chunks * PARTS)
    job.cursors = cursors.data()
    _choose_splitters(&job)
    run_parallel(_count_chunk, &job, job.chunks, workers)
    for part in range(PARTS):
        job.starts[part] = total
        for chunk in range(job.chunks):
            cursors[chunk * PARTS + part], total = total, total + cursors[chunk * PARTS + part]
    job.starts[PARTS] = total
    run_parallel(_scatter_chunk, &job, job.chunks, workers)
    return run_parallel(_sort_part, &job, PARTS, workers)


cdef int _choose_splitters(PartitionJob* job) except -1 nogil:
    cdef Sorted sample
    cdef Py_ssize_t i, each = sized(OVERSAMPLING, 1)
    sample.keys.resize(PARTS * each)
    for i in range(PARTS * each):
        sample.keys[i] = job.order.keys[i * job.count // (PARTS * each)]
    sort_by_keys(&sample)
    for i in range(PARTS):
        job.splitters[i] = sample.keys[row_at(&sample, (i + 1) * each - 1)]
    return 0


cdef int _count_chunk(void* context, Py_ssize_t chunk, int worker) except -1 nogil:
    """Count the chunk's rows in each part, and note each row's part in `tied`, which is not yet in use."""
    cdef PartitionJob* job = <PartitionJob*>context
    cdef Py_ssize_t i, start = chunk * job.count // job.chunks
    cdef Py_ssize_t stop = (chunk + 1) * job.count // job.chunks
    cdef uint8_t* parts = job.order.tied.data()
    cdef Py_ssize_t* counts = job.cursors + chunk * PARTS
    search_keys(job.splitters, PARTS, job.order.keys.data() + start, stop - start,
                job.order.spare.data() + start)
    cdef const uint64_t* found = job.order.spare.data()
    for i in range(start, stop):
        parts[i] = found[i]
        counts[found[i]] += 1
    return check_interrupt()


cdef int _scatter_chunk(void* context, Py_ssize_t chunk, int worker) except -1 nogil:
    cdef PartitionJob* job = <PartitionJob*>context
    cdef const uint8_t* parts = job.order.tied.data()
    cdef uint64_t* entries = job.order.entries.data()
    cdef Py_ssize_t* cursors = job.cursors + chunk * PARTS
    cdef Py_ssize_t i, at
    for i in range(chunk * job.count // job.chunks, (chunk + 1) * job.count // job.chunks):
        at = cursors[parts[i]]
        cursors[parts[i]] = at + 1
        entries[at] = i
    return 0


cdef int _sort_part(void* context, Py_ssize_t part, int worker) except -1 nogil:
    cdef PartitionJob* job = <PartitionJob*>context
    _sort_range(job.order, job.starts[part], job.starts[part + 1] - job.starts[part])
    return check_interrupt()


cdef void search_keys(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, Py_ssize_t count, uint64_t* found
) noexcept nogil:
    """Set found[i] to how many of the first `size - 1` sorted cuts are below keys[i]. `size` is a power of two."""
    cdef Py_ssize_t i = 0
    while i + SEARCH_LANES <= count:
        _search_together(cuts, size, keys + i, SEARCH_LANES, found + i)
        i += SEARCH_LANES
    for i in range(i, count):
        _search_together(cuts, size, keys + i, 1, found + i)


cdef inline void _search_together(
    const uint64_t* cuts, Py_ssize_t size, const uint64_t* keys, int lanes, uint64_t* found
) noexcept nogil:
    """Run several binary searches in lockstep and without branches, so that their loads overlap."""
    cdef uint64_t at[SEARCH_LANES]
    cdef int lane
    for lane in range(lanes):
        at[lane] = 0
    while size > 1:
        size >>= 1
        for lane in range(lanes):
            at[lane] += size & -<int64_t>(cuts[at[lane] + size - 1] < keys[lane])
    for lane in range(lanes):
        found[lane] = at[lane]
