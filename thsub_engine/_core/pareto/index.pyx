"""The dominance index: counts how many of its points dominate each probe, 512 points at a time.

A block cuts its own range in each column into 64 buckets, and keeps for each bucket the set of its points that lie
below. The AND of one set from each column holds the points that surely dominate a probe; the AND of the next
sets, those that may. Only the difference is compared rank by rank. Probes come in batches, and when both sides
are arranged in space, their bounding boxes settle most pairs of a batch and a block at once.
"""

from libc.stdint cimport uint8_t

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH
from thsub_engine._core.util.platform cimport bit_length
from thsub_engine._core.pareto.bits cimport BLOCK, Members, fill_sets, members_of, next_member
from thsub_engine._core.pareto.ranks cimport column_of
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    BUCKET_BITS = 6
    BUCKETS = 1 << BUCKET_BITS
    SETS = BUCKETS + 1
    BATCH = 256         # divides BLOCK
    SCREENED = 13       # columns after which hardly a point is left of a block that does not dominate
    BLOCKS_A_TASK = 8


# A column in which the boxes leave the outcome open.
cdef struct Contest:
    Span span
    const Bits* below
    const uint32_t* points
    const uint32_t* probes


# The probes of one task that are still being counted.
cdef cppclass Batch:
    Py_ssize_t size
    Py_ssize_t finished         # of `size`; these have reached the limit
    vector[uint32_t] ranks      # by column, BATCH apart; the sums are one less, so every column is tested by <=
    int32_t positions[BATCH]
    int32_t counts[BATCH]
    uint32_t lows[MAX_WIDTH + 1]
    uint32_t highs[MAX_WIDTH + 1]
    int64_t tests


cdef cppclass Counting:
    const Index* index
    const Ranked* probes
    Question question
    Py_ssize_t batch_rows
    int32_t* counts
    vector[Batch] batches       # by worker


cdef int build_index(const Ranked* points, Index* index) except -1 nogil:
    index.points = points
    index.block_rows = sized(BLOCK, 8)
    index.blocks = (points.rows.size() + index.block_rows - 1) // index.block_rows
    index.spans.resize(index.blocks * points.columns)
    index.below.resize(index.blocks * points.columns * SETS)
    cdef Py_ssize_t tasks = (index.blocks + BLOCKS_A_TASK - 1) // BLOCKS_A_TASK
    return run_parallel(_build_blocks, index, tasks, workers_for(2 * points.ranks.size()))


cdef inline Py_ssize_t _rows_in(const Index* index, Py_ssize_t block) noexcept nogil:
    return min(index.block_rows, <Py_ssize_t>index.points.rows.size() - block * index.block_rows)


cdef int _build_blocks(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Index* index = <Index*>context
    cdef Py_ssize_t block, at
    cdef const uint32_t* ranks
    cdef int j
    for block in range(task * BLOCKS_A_TASK, min((task + 1) * BLOCKS_A_TASK, index.blocks)):
        for j in range(index.points.columns):
            at = block * index.points.columns + j
            ranks = column_of(index.points, j) + block * index.block_rows
            index.spans[at] = _build_column(ranks, _rows_in(index, block), index.below.data() + at * SETS)
    return check_interrupt()


cdef inline Span _span_of(const uint32_t* ranks, Py_ssize_t count) noexcept nogil:
    cdef uint32_t low = ranks[0], high = ranks[0]
    cdef Py_ssize_t i
    for i in range(count):
        low, high = min(low, ranks[i]), max(high, ranks[i])
    return Span(low, high, max(bit_length(high - low) - BUCKET_BITS, 0))


cdef Span _build_column(const uint32_t* ranks, Py_ssize_t count, Bits* below) noexcept nogil:
    cdef Span span = _span_of(ranks, count)
    cdef uint8_t buckets[BLOCK]
    cdef Py_ssize_t i
    for i in range(count):
        buckets[i] = (ranks[i] - span.low) >> span.shift
    fill_sets(buckets, count, below, SETS)
    return span


cdef int count_in_index(
    const Index* index, const Ranked* probes, Question question, vector[int32_t]& counts, int64_t* tests
) except -1 nogil:
    """Set `counts`, by position among the probes. Each block that a probe is looked up in counts as one test."""
    cdef Py_ssize_t count = probes.rows.size()
    cdef int worker, workers = workers_for(count * (index.blocks + 4) * probes.columns // 2)
    cdef Counting job
    counts.resize(count)
    job.index, job.probes, job.question, job.counts = index, probes, question, counts.data()
    job.batch_rows = sized(BATCH, 4)
    if probes != index.points:
        job.batch_rows = max(1, min(job.batch_rows, (count + workers - 1) // workers))
    job.batches.resize(workers)
    run_parallel(_count_batch, &job, (count + job.batch_rows - 1) // job.batch_rows, workers)
    for worker in range(workers):
        tests[0] += job.batches[worker].tests
    return 0


cdef int _count_batch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Counting* job = <Counting*>context
    cdef Batch* batch = &job.batches[worker]
    cdef Py_ssize_t i, start = task * job.batch_rows, own = start // job.index.block_rows
    cdef Py_ssize_t block = own if job.probes == job.index.points else job.index.blocks - 1
    _load(job, batch, start)
    while block >= 0 and batch.size:  # backwards, since the nearest blocks are the likeliest to dominate
        _meet_block(job, batch, block)
        if 4 * batch.finished >= batch.size:
            _drop_finished(job, batch)
        block -= 1
    for i in range(batch.size):
        job.counts[batch.positions[i]] = min(batch.counts[i], job.question.limit)
    return check_interrupt()


cdef int _load(Counting* job, Batch* batch, Py_ssize_t start) except -1 nogil:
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


cdef void _fit_box(Batch* batch, int columns) noexcept nogil:
    cdef Span span
    cdef int j
    for j in range(columns):
        span = _span_of(&batch.ranks[j * BATCH], batch.size)
        batch.lows[j], batch.highs[j] = span.low, span.high


cdef void _drop_finished(Counting* job, Batch* batch) noexcept nogil:
    cdef int32_t kept[BATCH]
    cdef Py_ssize_t i, size = 0
    cdef uint32_t* ranks
    cdef int j
    for i in range(batch.size):
        job.counts[batch.positions[i]] = job.question.limit
        kept[size] = i
        size += batch.counts[i] < job.question.limit
    for i in range(size):
        batch.positions[i], batch.counts[i] = batch.positions[kept[i]], batch.counts[kept[i]]
    for j in range(job.probes.columns):
        ranks = &batch.ranks[j * BATCH]
        for i in range(size):
            ranks[i] = ranks[kept[i]]
    batch.size, batch.finished = size, 0
    _fit_box(batch, job.probes.columns)


cdef inline void _meet_block(Counting* job, Batch* batch, Py_ssize_t block) noexcept nogil:
    cdef const Index* index = job.index
    cdef int j, contested = 0, columns = index.points.columns
    cdef const Span* spans = &index.spans[block * columns]
    cdef Contest contests[MAX_WIDTH + 1]
    for j in range(columns):
        if spans[j].low > batch.highs[j]:
            return
    for j in range(columns):
        contests[contested].span = spans[j]
        contests[contested].below = index.below.data() + (block * columns + j) * SETS
        contests[contested].points = column_of(index.points, j) + block * index.block_rows
        contests[contested].probes = &batch.ranks[j * BATCH]
        contested += spans[j].high > batch.lows[j]
    if contested:
        _look_up(batch, contests, contested, job.question)
    else:
        _add_to_all(batch, _rows_in(index, block), job.question.limit)


cdef void _add_to_all(Batch* batch, int32_t count, int32_t limit) noexcept nogil:
    cdef int32_t finished = 0
    cdef Py_ssize_t i
    for i in range(batch.size):
        batch.counts[i] += count
        finished += batch.counts[i] >= limit
    batch.finished = finished


cdef void _look_up(Batch* batch, const Contest* contests, int contested, Question question) noexcept nogil:
    cdef int j, screened = contested if question.rough else min(contested, SCREENED)
    cdef uint32_t offsets[MAX_WIDTH + 1][BATCH]
    cdef int32_t chosen[BATCH]
    cdef Py_ssize_t at, i, count = _screen(batch, contests, screened, question.limit, offsets, chosen), open_ = 0
    cdef Bits possibles[BATCH]
    cdef const char* below = <const char*>contests[0].below
    cdef Bits possible
    batch.tests += count
    for at in range(count):
        i = chosen[at]
        possible = (<const Bits*>(below + offsets[0][i]))[0]
        for j in range(1, screened):
            possible = possible & (<const Bits*>(below + offsets[j][i]))[0]
        if question.rough:
            batch.counts[i] += possible.count()
        else:
            possibles[open_], chosen[open_] = possible, i
            open_ += possible.any()
    for at in range(open_):
        i = chosen[at]
        batch.counts[i] += _settle(batch, contests, contested, i, possibles + at, question.limit - batch.counts[i])
        batch.finished += batch.counts[i] >= question.limit


cdef inline Py_ssize_t _screen(
    Batch* batch, const Contest* contests, int screened, int32_t limit, uint32_t[BATCH]* offsets, int32_t* chosen
) noexcept nogil:
    """Choose the probes that the block's lowest corner dominates, and find their sets, in bytes from the first."""
    cdef uint32_t wanted[BATCH]
    cdef Py_ssize_t i, count = 0, size = batch.size
    cdef const Contest* contest = contests
    for i in range(size):
        wanted[i] = batch.counts[i] < limit
    while contest != contests + screened:
        _screen_column(contest, contest.below - contests.below + 1, size, wanted, offsets[contest - contests])
        contest += 1
    for i in range(size):
        chosen[count] = i
        count += wanted[i]
    return count


cdef void _screen_column(
    const Contest* contest, uint32_t first, Py_ssize_t size, uint32_t* wanted, uint32_t* offsets
) noexcept nogil:
    cdef uint32_t rank, low = contest.span.low, shift = contest.span.shift
    cdef const uint32_t* ranks = contest.probes
    cdef Py_ssize_t i
    for i in range(size):
        rank = ranks[i]
        wanted[i] &= -<uint32_t>(rank >= low)
        offsets[i] = (first + min((rank - low) >> shift, <uint32_t>BUCKETS - 1)) * 64


cdef inline int32_t _settle(
    Batch* batch, const Contest* contests, int contested, Py_ssize_t probe, const Bits* possible, int32_t enough
) noexcept nogil:
    """How many of the possible points do dominate the probe; or, once there are `enough`, at least that many."""
    cdef Bits sure = possible[0], doubtful = possible[0]
    cdef uint32_t rank
    cdef Span span
    cdef int j
    for j in range(contested):
        span, rank = contests[j].span, contests[j].probes[probe]
        if j >= SCREENED:
            if rank < span.low:
                return 0
            doubtful = doubtful & contests[j].below[((min(rank, span.high) - span.low) >> span.shift) + 1]
        sure = sure & contests[j].below[BUCKETS if rank >= span.high else (rank + 1 - span.low) >> span.shift]
    cdef int32_t count = sure.count()
    if count >= enough:
        return count
    doubtful = doubtful ^ sure
    return count + _compare(batch, contests, contested, probe, members_of(doubtful.words()), enough - count)


cdef inline int32_t _compare(
    Batch* batch, const Contest* contests, int contested, Py_ssize_t probe, Members members, int32_t enough
) noexcept nogil:
    cdef int32_t count = 0, tests = 0
    cdef Py_ssize_t point
    cdef bint dominates
    cdef int j
    while members.filled and count < enough:
        point, dominates = next_member(&members), True
        for j in range(contested):
            dominates &= contests[j].points[point] <= contests[j].probes[probe]
        count += dominates
        tests += 1
    batch.tests += tests
    return count
