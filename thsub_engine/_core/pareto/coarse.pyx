"""Sort-filter-skyline on the index's bitsets, with a byte for each value in place of a rank.

Points are taken in order of the sum of their buckets, so a dominator comes no later than its own sum. The first points
still standing become a block, and every open point is counted against it; the strong blocks come first and close most.
Nothing is sorted by comparison, so this starts far quicker than the ranked index. But it leaves more pairs for float64
to decide and skips no block, so it gives up when the band is huge or the values crowd into a few buckets.
"""

from libc.math cimport fmax, fmin
from libc.stdint cimport uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from thsub_engine._core.pareto.dominance cimport MAX_WIDTH, dominates, same
from thsub_engine._core.util.platform cimport prefetch
from thsub_engine._core.pareto.bits cimport BLOCK, Bits, Members, fill_sets, members_of, next_member
from thsub_engine._core.util.buffer cimport Buffer
from thsub_engine._core.pareto.scales cimport CELLS, MOST_MARKS, Scale, cell_of, fit_scale
from thsub_engine._core.util.threads cimport check_interrupt, run_parallel, workers_for
from thsub_engine._core.util.tuning cimport sized

cdef enum:
    TILE = 128
    STRETCH = 2048      # points in one task
    MOST_BLOCKS = 8     # in one round
    SCREENED = 12       # columns after which hardly a point is left of a block that does not dominate


# One task's stretch of the order.
cdef struct Stretch:
    Py_ssize_t first    # its open points are open[first:stop]
    Py_ssize_t stop
    int64_t look_ups    # this and the rest are of the last round
    int64_t comparisons
    int64_t beaten
    int64_t allowance   # of comparisons; once it is spent the rest are skipped, and the whole attempt ends


cdef cppclass Filter:
    Points points
    int32_t k
    vector[int32_t] counts
    int dropped                 # a bucket is a cell without this many of its bits
    Py_ssize_t sets             # for each block and column
    Py_ssize_t stretch
    Scale scales[MAX_WIDTH]
    Buffer[uint8_t] buckets     # by point and column
    vector[uint16_t] sums       # by point
    vector[int32_t] rows        # by point: where it is in `points`
    vector[int32_t] open        # the points that are still being counted, in order
    vector[int32_t] equal       # by point: a lower one that is the same and is counted in its stead, or -1
    vector[Stretch] stretches
    Py_ssize_t taken            # points, into blocks
    vector[int32_t] members     # of this round's blocks
    Buffer[Bits] below          # by block, column and b: the members in the buckets before b


cdef int count_coarsely(Points points, int32_t k, int32_t* counts, int64_t* tests) except -1 nogil:
    cdef Py_ssize_t i, blocks = 1, left = points.count
    cdef bint pays = True
    cdef Stretch total
    cdef Filter job
    job.points, job.k, job.taken, job.stretch = points, k, 0, sized(STRETCH, 8)
    _encode(&job)
    job.counts.resize(points.count)
    job.equal.resize(points.count, -1)
    job.open.resize(points.count)
    for i in range(points.count):
        job.open[i] = i
    job.rows.assign(job.open.begin(), job.open.end())
    if points.count > sized(BLOCK, 4):
        _put_in_order(&job)
    while pays and _take_blocks(&job, blocks):
        run_parallel(_count_stretch, &job, job.stretches.size(), workers_for(left * (blocks + 2) * (points.width + 2)))
        total = _add_up(job.stretches)
        tests[0] += total.look_ups + total.comparisons
        left = total.stop - total.first
        pays = _pays_to_go_on(total, points.width)
        blocks = min(2 * blocks, MOST_BLOCKS, 1 + left // sized(4096, 8))
    for i in range(points.count):
        job.counts[i] = min(job.counts[i], k) if job.equal[i] < 0 else job.counts[job.equal[i]]
        counts[job.rows[i]] = job.counts[i]
    return pays


cdef int _encode(Filter* job) except -1 nogil:
    cdef Points points = job.points
    cdef Py_ssize_t i, count = min(max(points.count // 32, 7), points.count, MOST_MARKS)
    cdef double marks[MOST_MARKS]
    cdef int j
    job.dropped = 3 if points.count <= 128 else 2 if points.count <= 2048 else 1
    job.sets = (CELLS >> job.dropped) + 1
    for j in range(points.width):
        for i in range(count):
            marks[i] = points.values[i * (points.count // count) * points.width + j]
        if count < MOST_MARKS:  # so few marks would leave many values beyond their ends
            _widen(points, j, &marks[0], &marks[count - 1])
        job.scales[j] = fit_scale(marks, count, 1, 1)
    job.buckets.resize(points.count * points.width + 8)
    job.sums.resize(points.count)
    job.stretches.resize((points.count + job.stretch - 1) // job.stretch)
    return run_parallel(_encode_stretch, job, job.stretches.size(), workers_for(job.buckets.size()))


cdef inline void _widen(Points points, int column, double* least, double* greatest) noexcept nogil:
    cdef double low = least[0], high = greatest[0]
    cdef Py_ssize_t i
    for i in range(points.count):
        low = fmin(low, points.values[i * points.width + column])
        high = fmax(high, points.values[i * points.width + column])
    least[0], greatest[0] = low, high


cdef int _encode_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Filter* job = <Filter*>context
    cdef Py_ssize_t start = task * job.stretch, stop = min(start + job.stretch, job.points.count)
    cdef int j
    job.stretches[task].first, job.stretches[task].stop = start, stop
    while start < stop:
        for j in range(job.points.width):
            _encode_tile(job, j, start, min(TILE, stop - start))
        start += TILE
    return 0


cdef inline void _encode_tile(Filter* job, int column, Py_ssize_t start, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i, width = job.points.width
    cdef const double* values = job.points.values + start * width + column
    cdef uint8_t* buckets = job.buckets.data() + start * width + column
    cdef uint16_t* sums = job.sums.data() + start
    cdef Scale scale = job.scales[column]
    cdef uint32_t cell, backwards = 0 if scale.direction > 0 else CELLS - 1, dropped = job.dropped
    cdef uint32_t found[TILE]
    scale.sign = 1
    for i in range(size):
        cell = cell_of(scale, values[i * width])
        found[i] = ((cell ^ backwards) >> dropped) & -<uint32_t>(cell != 0)
    for i in range(size):
        sums[i] += found[i]
    for i in range(size):
        buckets[i * width] = found[i]


cdef int _put_in_order(Filter* job) except -1 nogil:
    """A counting sort by sum. From here on a point is known by its place in that order."""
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
    """May go up to 7 bytes past the end of both."""
    cdef Py_ssize_t i
    for i in range(0, size, 8):
        memcpy(target + i, source + i, 8)


cdef inline const double* _values_of(const Filter* job, Py_ssize_t point) noexcept nogil:
    return job.points.values + <Py_ssize_t>job.rows[point] * job.points.width


cdef Py_ssize_t _take_blocks(Filter* job, Py_ssize_t blocks) except -1 nogil:
    """Index the next points that may be in the band. Returns how many there are."""
    cdef Py_ssize_t i, block, size, count = 0, full = sized(BLOCK, 4), width = job.points.width
    cdef uint8_t buckets[BLOCK]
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
            fill_sets(&buckets[0], size, job.below.data() + (block * width + j) * job.sets, job.sets)
    return count


cdef Stretch _add_up(vector[Stretch]& stretches) noexcept nogil:
    cdef Stretch part, total = Stretch(0, 0, 0, 0, 0, 0)
    for part in stretches:
        total.stop += part.stop - part.first
        total.look_ups += part.look_ups
        total.comparisons += part.comparisons
        total.beaten += part.beaten
        total.allowance = min(total.allowance, part.allowance - part.comparisons)
    return total


cdef bint _pays_to_go_on(Stretch last, int width) noexcept nogil:
    """Compare rough times for an open point, in nanoseconds, if the rounds to come are like the last."""
    cdef double left = last.stop - last.first, look_ups = last.look_ups + 1.0
    cdef double meetings = min(left / (2 * sized(BLOCK, 4)), look_ups / (last.beaten + 1))
    cdef double each = 2 + 0.8 * min(width, SCREENED) + (4 + width) * last.comparisons / look_ups
    return last.allowance >= 0 and meetings * each < sized(80 * width, 40)


cdef int _count_stretch(void* context, Py_ssize_t task, int worker) except -1 nogil:
    cdef Filter* job = <Filter*>context
    cdef Py_ssize_t block, full = sized(BLOCK, 4)
    cdef Stretch stretch = Stretch(job.stretches[task].first, job.stretches[task].stop, 0, 0, 0, 0)
    cdef const int32_t* members
    cdef uint16_t least
    stretch.allowance = sized(12, 2) * (stretch.stop - stretch.first) + full
    for block in range((<Py_ssize_t>job.members.size() + full - 1) // full):
        members = job.members.data() + block * full
        least = job.sums[members[0]] if job.points.count > full else 0
        while stretch.first < stretch.stop and job.sums[job.open[stretch.first]] < least:
            stretch.first += 1  # in the band, for nothing from here on can dominate it
        _meet_block(job, &stretch, members, job.below.data() + block * job.points.width * job.sets)
    job.stretches[task] = stretch
    return check_interrupt() if task else 0


cdef void _meet_block(Filter* job, Stretch* stretch, const int32_t* members, const Bits* below) noexcept nogil:
    cdef Py_ssize_t at, start = stretch.first, left = stretch.first, closed = 0
    cdef int32_t* open_ = job.open.data()
    while start < stretch.stop:
        closed += _meet_tile(job, stretch, open_ + start, min(TILE, stretch.stop - start), members, below)
        start += TILE
    stretch.look_ups += stretch.stop - stretch.first
    stretch.beaten += closed
    if closed:
        for at in range(stretch.first, stretch.stop):
            open_[left] = open_[at]
            left += open_[at] >= 0
        stretch.stop = left


cdef inline Py_ssize_t _meet_tile(
    Filter* job, Stretch* stretch, int32_t* points, Py_ssize_t size, const int32_t* members, const Bits* below
) noexcept nogil:
    """Look all up without a branch, then settle those that may be dominated. A closed point becomes -1."""
    cdef Py_ssize_t i, j, hits = 0, closed = 0, sets = job.sets, width = job.points.width
    cdef Py_ssize_t screened = min(width, SCREENED)
    cdef const uint8_t* all_buckets = job.buckets.data()
    cdef const uint8_t* buckets
    cdef Bits possibles[TILE]
    cdef int32_t hit[TILE]
    cdef Bits possible
    cdef bint stays
    for i in range(size):
        buckets = all_buckets + points[i] * width
        possible = (below + 1)[buckets[0]]
        for j in range(1, screened):
            possible = possible & (below + 1 + j * sets)[buckets[j]]
        possibles[i], hit[hits] = possible, i
        hits += possible.any()
    for j in range(hits):
        prefetch(_values_of(job, points[hit[j]]))
    for j in range(hits):
        if stretch.comparisons > stretch.allowance:
            break
        i = hit[j]
        stays = _settle(job, stretch, points[i], members, below, possibles[i])
        points[i] |= <int32_t>stays - 1
        closed += not stays
    return closed


cdef inline bint _settle(
    Filter* job, Stretch* stretch, Py_ssize_t point, const int32_t* members, const Bits* below, Bits doubtful
) noexcept nogil:
    """Count the point's dominators in one block. Returns whether it stays open."""
    cdef Py_ssize_t other, j, width = job.points.width
    cdef const double* values = _values_of(job, point)
    cdef const uint8_t* buckets = job.buckets.data() + point * width
    cdef int32_t count = job.counts[point]
    cdef Bits sure = doubtful
    cdef Members left
    for j in range(SCREENED, width):
        doubtful = doubtful & below[j * job.sets + buckets[j] + 1]
    if doubtful.count() > 1:  # it is often just the point itself
        for j in range(width):
            sure = sure & below[j * job.sets + buckets[j]]
        count += sure.count()
        doubtful = doubtful ^ sure
    if count < job.k:
        left = members_of(doubtful.words())
        while count < job.k and left.filled:
            other = members[next_member(&left)]
            if other == point:
                continue
            stretch.comparisons += 1
            if dominates(_values_of(job, other), values, width):
                count += 1
            elif other < point and same(_values_of(job, other), values, width):
                job.equal[point] = other
                return False
    job.counts[point] = count
    return count < job.k
