"""Counts each point's dominators by sort-filter-skyline, with bitsets over quantised values.

Each value becomes a one-byte *bucket*, and the points are sorted by the sum of their buckets, so no dominator has a
greater sum. Each round indexes the next points that may be in the band, in blocks of 512, and counts every *open*
point against them. A point is closed once it has k dominators; the strong blocks come first and close most.

This needs no ranks, so it starts far sooner than `rank_index`. But it skips no block and leaves more pairs to be
compared in float64, so it gives up when the band is huge or the values crowd into a few buckets.
"""

from libc.math cimport fmax, fmin
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.pareto.bins cimport BINS, MAX_BINNING_SAMPLE, Binning, bin_of, fit_binning
from thsub_engine._core.pareto.bitset cimport BITSET_SIZE, Bitset, BitsetIterator, fill_bitsets, iterate, next_member
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, Points, dominates, same
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    TILE = 128              # points in one vectorised loop
    CHUNK = 2048            # points in one task
    MAX_BLOCKS = 8          # indexed in one round
    OPEN_PER_BLOCK = 4096   # a round takes one more block for each so many open points
    FIRST_COLUMNS = 12      # ANDed before looking whether any point is left; gain: 1.5x at 32 columns
    BUDGET_PER_POINT = 12   # float64 comparisons in one round; more means that the buckets are crowded
    RANK_INDEX_NS = 80      # what `rank_index` costs for each value


# One task's range of the sorted points, and its work in the last round.
cdef struct ChunkState:
    Py_ssize_t first        # its open points are open[first:stop]
    Py_ssize_t stop
    int64_t look_ups        # of one point in one block
    int64_t comparisons     # in float64
    int64_t closed          # points
    int64_t budget          # of comparisons; once it is spent the rest are skipped, and the whole attempt ends


cdef cppclass BinnedIndex:
    Points points
    int32_t k
    vector[int32_t] counts       # by point: its dominators so far
    int dropped                  # a bucket is a bin without this many of its low bits
    Py_ssize_t sets              # bitsets for each block and column
    Py_ssize_t chunk             # points in one task
    Binning binnings[MAX_WIDTH]  # by column
    Buffer[uint8_t] buckets      # by point and column
    vector[uint16_t] sums        # by point: of its buckets
    vector[int32_t] rows         # by point: where it is in `points`
    vector[int32_t] open         # the points that are still being counted, in order
    vector[int32_t] equal        # by point: an earlier, equal point whose count it shares, or -1
    vector[ChunkState] chunks    # by task
    Py_ssize_t taken             # points that earlier rounds have indexed or passed over
    vector[int32_t] members      # the points of this round's blocks
    Buffer[Bitset] below         # by block, column and b: the members whose bucket is less than b


cdef int count_by_bins(Points points, int32_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef Py_ssize_t i, blocks = 1, left = points.count
    cdef bint worthwhile = True
    cdef ChunkState total
    cdef BinnedIndex job
    job.points, job.k, job.taken, job.chunk = points, k, 0, sized(CHUNK, 8)
    _quantize(&job)
    job.counts.resize(points.count)
    job.equal.resize(points.count, -1)
    job.open.resize(points.count)
    for i in range(points.count):
        job.open[i] = i
    job.rows.assign(job.open.begin(), job.open.end())
    if points.count > sized(BITSET_SIZE, 4):
        _sort_by_sum(&job)
    while worthwhile and _index_next_blocks(&job, blocks):
        run_parallel(_count_chunk, &job, job.chunks.size(), workers_for(left * (blocks + 2) * (points.width + 2)))
        total = _add_up(job.chunks)
        tests[0] += total.look_ups + total.comparisons
        left = total.stop - total.first
        worthwhile = _worth_continuing(total, points.width)
        blocks = min(2 * blocks, MAX_BLOCKS, 1 + left // sized(OPEN_PER_BLOCK, 8))
    for i in range(points.count):
        job.counts[i] = min(job.counts[i], k) if job.equal[i] < 0 else job.counts[job.equal[i]]
        counts[job.rows[i]] = job.counts[i]
    return worthwhile


cdef int _quantize(BinnedIndex* job) except -1 nogil:
    """Fit each column's bins, and fill `buckets` and `sums`."""
    cdef Points points = job.points
    cdef Py_ssize_t i, count = min(max(points.count // 32, 7), points.count, MAX_BINNING_SAMPLE)
    cdef double sample[MAX_BINNING_SAMPLE]
    cdef int j
    job.dropped = 3 if points.count <= 128 else 2 if points.count <= 2048 else 1  # few points repay few bitsets
    job.sets = (BINS >> job.dropped) + 1
    for j in range(points.width):
        for i in range(count):
            sample[i] = points.values[i * (points.count // count) * points.width + j]
        if count < MAX_BINNING_SAMPLE:  # so small a sample would leave many values outside its range
            _widen(points, j, &sample[0], &sample[count - 1])
        job.binnings[j] = fit_binning(sample, count, 1, 1)
    job.buckets.resize(points.count * points.width + 8)  # with room for `_copy_words`
    job.sums.resize(points.count)
    job.chunks.resize((points.count + job.chunk - 1) // job.chunk)
    return run_parallel(_quantize_chunk, job, job.chunks.size(), workers_for(job.buckets.size()))


cdef inline void _widen(Points points, int column, double* least, double* greatest) noexcept nogil:
    """Extend `least` and `greatest` to the column's whole range."""
    cdef double low = least[0], high = greatest[0]
    cdef Py_ssize_t i
    for i in range(points.count):
        low = fmin(low, points.values[i * points.width + column])
        high = fmax(high, points.values[i * points.width + column])
    least[0], greatest[0] = low, high


cdef int _quantize_chunk(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef BinnedIndex* job = <BinnedIndex*>context
    cdef Py_ssize_t start = task * job.chunk, stop = min(start + job.chunk, job.points.count)
    cdef int j
    job.chunks[task].first, job.chunks[task].stop = start, stop
    while start < stop:
        for j in range(job.points.width):
            _quantize_tile(job, j, start, min(TILE, stop - start))
        start += TILE
    return 0


cdef inline void _quantize_tile(BinnedIndex* job, int column, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, width = job.points.width
    cdef const double* values = job.points.values + start * width + column
    cdef uint8_t* buckets = job.buckets.data() + start * width + column
    cdef uint16_t* sums = job.sums.data() + start
    cdef Binning binning = job.binnings[column]
    cdef uint32_t bin_, backwards = 0 if binning.direction > 0 else BINS - 1, dropped = job.dropped
    cdef uint32_t found[TILE]
    binning.sign = 1
    for i in range(size):
        bin_ = bin_of(binning, values[i * width])
        found[i] = ((bin_ ^ backwards) >> dropped) & -<uint32_t>(bin_ != 0)
    for i in range(size):
        sums[i] += found[i]
    for i in range(size):
        buckets[i * width] = found[i]


cdef int _sort_by_sum(BinnedIndex* job) except -1 nogil:
    """Sort the points by their sums, by counting. From here on a point is known by its position in that order."""
    cdef Py_ssize_t i, at, count = job.points.count, width = job.points.width
    cdef vector[int32_t] cursors
    cdef Buffer[uint8_t] buckets
    cdef int32_t total = 0
    cursors.resize(job.sets * width)
    buckets.resize(job.buckets.size())
    for i in range(count):
        cursors[job.sums[i]] += 1
    for i in range(<Py_ssize_t>cursors.size()):
        cursors[i], total = total, total + cursors[i]
    for i in range(count):
        at = cursors[job.sums[i]]
        cursors[job.sums[i]] = at + 1
        job.rows[at] = i
    at = 0
    for i in range(<Py_ssize_t>cursors.size()):
        while at < cursors[i]:
            job.sums[at] = i
            _copy_words(&buckets[at * width], &job.buckets[job.rows[at] * width], width)
            at += 1
    job.buckets.swap(buckets)
    return 0


cdef inline void _copy_words(uint8_t* target, const uint8_t* source, Py_ssize_t size) noexcept nogil:
    """Copy eight bytes at a time, which may go up to seven past the end of both."""
    cdef Py_ssize_t i
    for i in range(0, size, 8):
        memcpy(target + i, source + i, 8)


cdef inline const double* _values_of(const BinnedIndex* job, Py_ssize_t point) noexcept nogil:
    return job.points.values + <Py_ssize_t>job.rows[point] * job.points.width


cdef Py_ssize_t _index_next_blocks(BinnedIndex* job, Py_ssize_t blocks) except -1 nogil:
    """RankIndex the next points that may be in the band, and return their number."""
    cdef Py_ssize_t i, block, size, count = 0, full = sized(BITSET_SIZE, 4), width = job.points.width
    cdef uint8_t buckets[BITSET_SIZE]
    cdef int32_t point
    cdef int j
    job.members.resize(min(blocks * full, job.points.count))
    while count < <Py_ssize_t>job.members.size() and job.taken < job.points.count:
        point = job.members[count] = job.taken
        count += job.counts[point] < job.k and (job.equal[point] < 0 or job.k > 1)
        job.taken += 1
    job.members.resize(count)
    blocks = (count + full - 1) // full
    job.below.resize(blocks * width * job.sets)
    for block in range(blocks):
        size = min(full, count - block * full)
        for j in range(width):
            for i in range(size):
                buckets[i] = job.buckets[<Py_ssize_t>job.members[block * full + i] * width + j]
            fill_bitsets(&buckets[0], size, job.below.data() + (block * width + j) * job.sets, job.sets)
    return count


cdef ChunkState _add_up(vector[ChunkState]& chunks) noexcept nogil:
    """Total the chunks' work. The budget is negative if any chunk overspent."""
    cdef ChunkState part, total = ChunkState(0, 0, 0, 0, 0, 0)
    for part in chunks:
        total.stop += part.stop - part.first
        total.look_ups += part.look_ups
        total.comparisons += part.comparisons
        total.closed += part.closed
        total.budget = min(total.budget, part.budget - part.comparisons)
    return total


cdef bint _worth_continuing(ChunkState last, int width) noexcept nogil:
    """Estimate whether more rounds like the last cost less for each open point than `rank_index` would."""
    cdef double left = last.stop - last.first, look_ups = last.look_ups + 1.0
    cdef double blocks_to_go = min(left / (2 * sized(BITSET_SIZE, 4)), look_ups / (last.closed + 1))
    # Nanoseconds for one look-up, fitted by timing: the ANDs, and its share of the comparisons.
    cdef double each = 2 + 0.8 * min(width, FIRST_COLUMNS) + (4 + width) * last.comparisons / look_ups
    return last.budget >= 0 and blocks_to_go * each < sized(RANK_INDEX_NS * width, 40)


cdef int _count_chunk(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef BinnedIndex* job = <BinnedIndex*>context
    cdef Py_ssize_t block, full = sized(BITSET_SIZE, 4)
    cdef ChunkState chunk = ChunkState(job.chunks[task].first, job.chunks[task].stop, 0, 0, 0, 0)
    cdef const int32_t* members
    cdef uint16_t least
    chunk.budget = sized(BUDGET_PER_POINT, 2) * (chunk.stop - chunk.first) + full
    for block in range((<Py_ssize_t>job.members.size() + full - 1) // full):
        members = job.members.data() + block * full
        least = job.sums[members[0]] if job.points.count > full else 0
        while chunk.first < chunk.stop and job.sums[job.open[chunk.first]] < least:
            chunk.first += 1  # in the band, for nothing from here on can dominate it
        _count_in_block(job, &chunk, members, job.below.data() + block * job.points.width * job.sets)
    job.chunks[task] = chunk
    return check_interrupt() if task else 0


cdef void _count_in_block(
    BinnedIndex* job, ChunkState* chunk, const int32_t* members, const Bitset* below
) noexcept nogil:
    """Count the chunk's open points against one block, and remove those that close."""
    cdef Py_ssize_t at, start = chunk.first, left = chunk.first, closed = 0
    cdef int32_t* open_ = job.open.data()
    while start < chunk.stop:
        closed += _count_tile(job, chunk, open_ + start, min(TILE, chunk.stop - start), members, below)
        start += TILE
    chunk.look_ups += chunk.stop - chunk.first
    chunk.closed += closed
    if closed:
        for at in range(chunk.first, chunk.stop):
            open_[left] = open_[at]
            left += open_[at] >= 0
        chunk.stop = left


cdef inline Py_ssize_t _count_tile(
    BinnedIndex* job, ChunkState* chunk, int32_t* points, Py_ssize_t size, const int32_t* members, const Bitset* below
) noexcept nogil:
    """Count a tile of points against one block. Replace each that closes by -1, and return their number."""
    cdef Py_ssize_t i, j, hits = 0, closed = 0, sets = job.sets, width = job.points.width
    cdef Py_ssize_t first_columns = min(width, FIRST_COLUMNS)
    cdef const uint8_t* all_buckets = job.buckets.data()
    cdef const uint8_t* buckets
    cdef Bitset possibles[TILE]
    cdef int32_t hit[TILE]
    cdef Bitset possible
    cdef bint stays
    for i in range(size):
        buckets = all_buckets + points[i] * width
        possible = (below + 1)[buckets[0]]
        for j in range(1, first_columns):
            possible = possible & (below + 1 + j * sets)[buckets[j]]
        possibles[i], hit[hits] = possible, i
        hits += possible.any()
    for j in range(hits):
        prefetch(_values_of(job, points[hit[j]]))
    for j in range(hits):
        if chunk.comparisons > chunk.budget:
            break
        i = hit[j]
        stays = _count_point(job, chunk, points[i], members, below, possibles[i])
        points[i] |= <int32_t>stays - 1
        closed += not stays
    return closed


cdef inline bint _count_point(
    BinnedIndex* job, ChunkState* chunk, Py_ssize_t point, const int32_t* members, const Bitset* below,
    Bitset candidates,
) noexcept nogil:
    """Count the point's dominators among the block's `candidates`, and return whether it stays open."""
    cdef Py_ssize_t other, j, width = job.points.width
    cdef const double* values = _values_of(job, point)
    cdef const uint8_t* buckets = job.buckets.data() + point * width
    cdef int32_t count = job.counts[point]
    cdef Bitset sure = candidates
    cdef BitsetIterator left
    for j in range(FIRST_COLUMNS, width):
        candidates = candidates & below[j * job.sets + buckets[j] + 1]
    if candidates.count() > 1:  # it is often just the point itself
        for j in range(width):
            sure = sure & below[j * job.sets + buckets[j]]
        count += sure.count()
        candidates = candidates ^ sure
    if count < job.k:
        left = iterate(candidates.words())
        while count < job.k and left.filled:
            other = members[next_member(&left)]
            if other == point:
                continue
            chunk.comparisons += 1
            if dominates(_values_of(job, other), values, width):
                count += 1
            elif other < point and same(_values_of(job, other), values, width):
                job.equal[point] = other
                return False
    job.counts[point] = count
    return count < job.k
