"""Counts how many points dominate each probe: by a bitmap index over ranks, or by plain scans if one set is small.

The index holds blocks of 512 points. A block cuts its own range in each column into 64 buckets, and keeps for each
bucket the bitset of its points in lower buckets. The AND of one bitset from each column holds the points that surely
dominate a probe; the AND of the next ones, those that may. Only the difference is compared rank by rank. Probes come
in batches, and when both sides are in Z-order, bounding boxes decide most pairs of a batch and a block at once.
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t

from thsub_engine._core.pareto.bitset cimport BITSET_SIZE, Bitset, BitsetIterator, fill_bitsets, iterate, next_member
from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, SCAN, Points, scan_dominators
from thsub_engine._core.pareto.ranks cimport RankedPoints, column_of, rank_both, sort_in_z_order
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BUCKET_BITS = 6
    BUCKETS = 1 << BUCKET_BITS
    SETS = BUCKETS + 1      # bitsets for each block and column
    BATCH = 256             # probes in one task; divides BITSET_SIZE
    FIRST_COLUMNS = 13      # ANDed before looking whether any point is left: the sum's column, and 12 more
    BLOCKS_A_TASK = 8
    INDEXING_COST = 32      # of one point, in comparisons of a scan
    Z_ORDER_ROWS = 2048     # with fewer on either side, sorting costs more than the boxes save


# A column in which the bounding boxes of a batch and a block overlap, so that it must be looked up.
cdef struct Overlap:
    RankRange bounds        # the block's
    const Bitset* below     # the block's bitsets
    const uint32_t* points  # the block's ranks
    const uint32_t* probes  # the batch's ranks


# The probes of one task that are still being counted.
cdef cppclass ProbeBatch:
    Py_ssize_t size
    Py_ssize_t finished             # how many of those have reached the limit
    vector[uint32_t] ranks          # by column, BATCH apart; the sums are one less, so every column is tested by <=
    int32_t positions[BATCH]        # among all the probes
    int32_t counts[BATCH]
    uint32_t lows[MAX_WIDTH + 1]    # the bounding box, with `highs`
    uint32_t highs[MAX_WIDTH + 1]
    int64_t tests


cdef cppclass CountingJob:
    const RankIndex* index
    const RankedPoints* probes
    CountOptions options
    Py_ssize_t batch_rows
    int32_t* counts                 # the output
    vector[ProbeBatch] batches      # by worker


cdef int count_dominated(Points probes, Points points, int32_t* counts, int64_t* tests) except -1 nogil:
    return _count(probes, points, -1, INT32_MAX, counts, tests)


cdef int count_dominators(
    Points probes, Points points, Py_ssize_t limit, int32_t* counts, int64_t* tests
) except -1 nogil:
    return _count(probes, points, 1, min(limit, INT32_MAX), counts, tests)


cdef bint prefer_scans(Py_ssize_t probes, Py_ssize_t points) noexcept nogil:
    """Whether comparing all pairs costs less than building an index. Gain: 1.4x for 8 probes of 1,000 points."""
    return probes * points <= sized(INDEXING_COST, 1) * (probes + points)


cdef int rank_and_index(
    Points probes, Points points, double sign, RankedPoints* ranked_probes, RankedPoints* ranked_points,
    RankIndex* index,
) except -1 nogil:
    """Rank both sets, and index the points."""
    rank_both(probes, points, sign, ranked_probes, ranked_points)
    if min(probes.count, points.count) > sized(Z_ORDER_ROWS, 16):  # gain: 3.2x for 20K probes of 50K x 4
        sort_in_z_order(ranked_probes)
        sort_in_z_order(ranked_points)
    return build_index(ranked_points, index)


cdef int _count(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) except -1 nogil:
    """Count dominators after multiplying every value by `sign`: with -1, those are the points a probe dominates."""
    cdef RankedPoints ranked_probes, ranked_points
    cdef vector[int32_t] found
    cdef RankIndex index
    cdef Py_ssize_t i
    if prefer_scans(probes.count, points.count):
        count_by_scans(probes, points, sign, limit, counts, tests)
        return 0
    rank_and_index(probes, points, sign, &ranked_probes, &ranked_points, &index)
    count_in_index(&index, &ranked_probes, CountOptions(limit=limit, upper_bound=False), found, tests)
    for i in range(probes.count):
        counts[ranked_probes.rows[i]] = found[i]
    return 0


cdef void count_by_scans(
    Points probes, Points points, double sign, int32_t limit, int32_t* counts, int64_t* tests
) noexcept nogil:
    """Compare all pairs, transposing SCAN points at a time so that the test vectorises."""
    cdef double block[MAX_WIDTH * SCAN]
    cdef double probe[MAX_WIDTH]
    cdef Py_ssize_t i, rows, start = 0, scanned = 0
    cdef int j, width = points.width
    for i in range(probes.count):
        counts[i] = 0
    while start < points.count:
        rows = min(SCAN, points.count - start)
        for j in range(width):
            for i in range(rows):
                block[j * SCAN + i] = points.values[(start + i) * width + j] * sign
        for i in range(probes.count):
            if counts[i] < limit:
                for j in range(width):
                    probe[j] = probes.values[i * width + j] * sign
                counts[i] = min(counts[i] + scan_dominators(block, SCAN, rows, probe, width, NULL), limit)
                scanned += rows
        start += rows
    tests[0] += scanned


cdef int build_index(const RankedPoints* points, RankIndex* index) except -1 nogil:
    index.points = points
    index.block_rows = sized(BITSET_SIZE, 8)
    index.blocks = (points.rows.size() + index.block_rows - 1) // index.block_rows
    index.ranges.resize(index.blocks * points.columns)
    index.below.resize(index.blocks * points.columns * SETS)
    cdef Py_ssize_t tasks = (index.blocks + BLOCKS_A_TASK - 1) // BLOCKS_A_TASK
    return run_parallel(_build_blocks, index, tasks, workers_for(2 * points.ranks.size()))


cdef inline Py_ssize_t _rows_in(const RankIndex* index, Py_ssize_t block) noexcept nogil:
    return min(index.block_rows, <Py_ssize_t>index.points.rows.size() - block * index.block_rows)


cdef int _build_blocks(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef RankIndex* index = <RankIndex*>context
    cdef Py_ssize_t block, at
    cdef const uint32_t* ranks
    cdef int j
    for block in range(task * BLOCKS_A_TASK, min((task + 1) * BLOCKS_A_TASK, index.blocks)):
        for j in range(index.points.columns):
            at = block * index.points.columns + j
            ranks = column_of(index.points, j) + block * index.block_rows
            index.ranges[at] = _build_column(ranks, _rows_in(index, block), index.below.data() + at * SETS)
    return check_interrupt()


cdef inline RankRange _range_of(const uint32_t* ranks, Py_ssize_t count) noexcept nogil:
    cdef uint32_t low = ranks[0], high = ranks[0]
    cdef Py_ssize_t i
    for i in range(count):
        low, high = min(low, ranks[i]), max(high, ranks[i])
    return RankRange(low, high, max(bit_length(high - low) - BUCKET_BITS, 0))


cdef RankRange _build_column(const uint32_t* ranks, Py_ssize_t count, Bitset* below) noexcept nogil:
    cdef RankRange bounds = _range_of(ranks, count)
    cdef uint8_t buckets[BITSET_SIZE]
    cdef Py_ssize_t i
    for i in range(count):
        buckets[i] = (ranks[i] - bounds.low) >> bounds.shift
    fill_bitsets(buckets, count, below, SETS)
    return bounds


cdef int count_in_index(
    const RankIndex* index, const RankedPoints* probes, CountOptions options, vector[int32_t]& counts, int64_t* tests
) except -1 nogil:
    """Set `counts`, by position among the probes. Each block that a probe is looked up in counts as one test."""
    cdef Py_ssize_t count = probes.rows.size()
    cdef int worker, workers = workers_for(count * (index.blocks + 4) * probes.columns // 2)
    cdef CountingJob job
    counts.resize(count)
    job.index, job.probes, job.options, job.counts = index, probes, options, counts.data()
    job.batch_rows = sized(BATCH, 4)
    if probes != index.points:
        job.batch_rows = max(1, min(job.batch_rows, (count + workers - 1) // workers))
    job.batches.resize(workers)
    run_parallel(_count_batch, &job, (count + job.batch_rows - 1) // job.batch_rows, workers)
    for worker in range(workers):
        tests[0] += job.batches[worker].tests
    return 0


cdef int _count_batch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef CountingJob* job = <CountingJob*>context
    cdef ProbeBatch* batch = &job.batches[worker]
    cdef Py_ssize_t i, start = task * job.batch_rows, own = start // job.index.block_rows
    cdef Py_ssize_t block = own if job.probes == job.index.points else job.index.blocks - 1
    _load(job, batch, start)
    while block >= 0 and batch.size:  # backwards, since the nearest blocks are the likeliest to dominate
        _count_in_block(job, batch, block)
        if 4 * batch.finished >= batch.size:  # a quarter of the batch repays compacting it
            _drop_finished(job, batch)
        block -= 1
    for i in range(batch.size):
        job.counts[batch.positions[i]] = min(batch.counts[i], job.options.limit)
    return check_interrupt()


cdef int _load(CountingJob* job, ProbeBatch* batch, Py_ssize_t start) except -1 nogil:
    cdef Py_ssize_t i, size = min(job.batch_rows, <Py_ssize_t>job.probes.rows.size() - start)
    cdef const uint32_t* source
    cdef uint32_t* target
    cdef int j
    batch.ranks.resize(job.probes.columns * BATCH)
    batch.size, batch.finished = size, 0
    for i in range(size):
        batch.positions[i], batch.counts[i] = start + i, 0
    for j in range(job.probes.columns):
        source, target = column_of(job.probes, j) + start, &batch.ranks[j * BATCH]
        for i in range(size):
            target[i] = source[i] - (j == 0)
    _fit_box(batch, job.probes.columns)
    return 0


cdef void _fit_box(ProbeBatch* batch, int columns) noexcept nogil:
    cdef RankRange bounds
    cdef int j
    for j in range(columns):
        bounds = _range_of(&batch.ranks[j * BATCH], batch.size)
        batch.lows[j], batch.highs[j] = bounds.low, bounds.high


cdef void _drop_finished(CountingJob* job, ProbeBatch* batch) noexcept nogil:
    """Write out the probes that have reached the limit, and close up the batch."""
    cdef int32_t kept[BATCH]
    cdef Py_ssize_t i, size = 0
    cdef uint32_t* ranks
    cdef int j
    for i in range(batch.size):
        job.counts[batch.positions[i]] = job.options.limit
        kept[size] = i
        size += batch.counts[i] < job.options.limit
    for i in range(size):
        batch.positions[i], batch.counts[i] = batch.positions[kept[i]], batch.counts[kept[i]]
    for j in range(job.probes.columns):
        ranks = &batch.ranks[j * BATCH]
        for i in range(size):
            ranks[i] = ranks[kept[i]]
    batch.size, batch.finished = size, 0
    _fit_box(batch, job.probes.columns)


cdef inline void _count_in_block(CountingJob* job, ProbeBatch* batch, Py_ssize_t block) noexcept nogil:
    """Count the batch against one block, by their bounding boxes alone where those decide."""
    cdef const RankIndex* index = job.index
    cdef int j, overlapping = 0, columns = index.points.columns
    cdef const RankRange* ranges = &index.ranges[block * columns]
    cdef Overlap overlaps[MAX_WIDTH + 1]
    for j in range(columns):
        if ranges[j].low > batch.highs[j]:
            return
    for j in range(columns):
        overlaps[overlapping].bounds = ranges[j]
        overlaps[overlapping].below = index.below.data() + (block * columns + j) * SETS
        overlaps[overlapping].points = column_of(index.points, j) + block * index.block_rows
        overlaps[overlapping].probes = &batch.ranks[j * BATCH]
        overlapping += ranges[j].high > batch.lows[j]
    if overlapping:
        _look_up(batch, overlaps, overlapping, job.options)
    else:
        _add_to_all(batch, _rows_in(index, block), job.options.limit)


cdef void _add_to_all(ProbeBatch* batch, int32_t count, int32_t limit) noexcept nogil:
    cdef int32_t finished = 0
    cdef Py_ssize_t i
    for i in range(batch.size):
        batch.counts[i] += count
        finished += batch.counts[i] >= limit
    batch.finished = finished


cdef void _look_up(ProbeBatch* batch, const Overlap* overlaps, int overlapping, CountOptions options) noexcept nogil:
    """Count the batch against one block by its bitsets."""
    cdef int j, first_columns = overlapping if options.upper_bound else min(overlapping, FIRST_COLUMNS)
    cdef uint32_t offsets[MAX_WIDTH + 1][BATCH]
    cdef int32_t chosen[BATCH]
    cdef int32_t enough
    cdef Py_ssize_t at, i, hits = 0
    cdef Py_ssize_t count = _choose_probes(batch, overlaps, first_columns, options.limit, offsets, chosen)
    cdef Bitset possibles[BATCH]
    cdef const char* below = <const char*>overlaps[0].below
    cdef Bitset possible
    batch.tests += count
    for at in range(count):
        i = chosen[at]
        possible = (<const Bitset*>(below + offsets[0][i]))[0]
        for j in range(1, first_columns):
            possible = possible & (<const Bitset*>(below + offsets[j][i]))[0]
        if options.upper_bound:
            batch.counts[i] += possible.count()
        else:
            possibles[hits], chosen[hits] = possible, i
            hits += possible.any()
    for at in range(hits):
        i = chosen[at]
        enough = options.limit - batch.counts[i]
        batch.counts[i] += _count_probe(batch, overlaps, overlapping, i, possibles + at, enough)
        batch.finished += batch.counts[i] >= options.limit


cdef inline Py_ssize_t _choose_probes(
    ProbeBatch* batch, const Overlap* overlaps, int first_columns, int32_t limit, uint32_t[BATCH]* offsets,
    int32_t* chosen,
) noexcept nogil:
    """List in `chosen` the unfinished probes that the block's lowest corner dominates, and return their number.

    `offsets` gets, by column and probe, the byte offset of the bitset of points that may be no worse.
    """
    cdef uint32_t wanted[BATCH]
    cdef Py_ssize_t i, count = 0, size = batch.size
    cdef const Overlap* column = overlaps
    for i in range(size):
        wanted[i] = batch.counts[i] < limit
    while column != overlaps + first_columns:
        _find_offsets(column, column.below - overlaps.below + 1, size, wanted, offsets[column - overlaps])
        column += 1
    for i in range(size):
        chosen[count] = i
        count += wanted[i]
    return count


cdef void _find_offsets(
    const Overlap* column, uint32_t first, Py_ssize_t size, uint32_t* wanted, uint32_t* offsets
) noexcept nogil:
    cdef uint32_t rank, low = column.bounds.low, shift = column.bounds.shift
    cdef const uint32_t* ranks = column.probes
    cdef Py_ssize_t i
    for i in range(size):
        rank = ranks[i]
        wanted[i] &= -<uint32_t>(rank >= low)
        offsets[i] = (first + min((rank - low) >> shift, <uint32_t>BUCKETS - 1)) * sizeof(Bitset)


cdef inline int32_t _count_probe(
    ProbeBatch* batch, const Overlap* overlaps, int overlapping, Py_ssize_t probe, const Bitset* possible,
    int32_t enough,
) noexcept nogil:
    """Count the `possible` points that do dominate the probe. The count may stop once it is `enough`."""
    cdef Bitset sure = possible[0], undecided = possible[0]
    cdef uint32_t rank
    cdef RankRange bounds
    cdef int j
    for j in range(overlapping):
        bounds, rank = overlaps[j].bounds, overlaps[j].probes[probe]
        if j >= FIRST_COLUMNS:
            if rank < bounds.low:
                return 0
            undecided = undecided & overlaps[j].below[((min(rank, bounds.high) - bounds.low) >> bounds.shift) + 1]
        sure = sure & overlaps[j].below[BUCKETS if rank >= bounds.high else (rank + 1 - bounds.low) >> bounds.shift]
    cdef int32_t count = sure.count()
    if count >= enough:
        return count
    undecided = undecided ^ sure
    return count + _compare(batch, overlaps, overlapping, probe, iterate(undecided.words()), enough - count)


cdef inline int32_t _compare(
    ProbeBatch* batch, const Overlap* overlaps, int overlapping, Py_ssize_t probe, BitsetIterator members,
    int32_t enough,
) noexcept nogil:
    """Compare the probe with these points rank by rank, until `enough` of them dominate it."""
    cdef int32_t count = 0, tests = 0
    cdef Py_ssize_t point
    cdef bint dominates
    cdef int j
    while members.filled and count < enough:
        point, dominates = next_member(&members), True
        for j in range(overlapping):
            dominates &= overlaps[j].points[point] <= overlaps[j].probes[probe]
        count += dominates
        tests += 1
    batch.tests += tests
    return count
