"""One query's best rows in one group, sorted: its answer, and some spare rows.

A step first drops the rows that depart, and then merges in all its inserts at once. The answer is always the first
entries, so the net change follows from a few counts. A long buffer is cut into chunks, so that one edit moves
O(sqrt k) entries (6x, k = 10,000).
"""

from libc.stdint cimport INT32_MAX, int32_t, uint32_t
from libc.string cimport memmove
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.order cimport Ties, TopKEntry, beats, count_before, key_of, ranks_before, tie_t
from thsub_engine._core.operators.topk.query_set cimport TopKQuery
from thsub_engine._core.types cimport Change, Output, query_t
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.tuning cimport sized


cdef int erase_entry(QueryBuffer* buffer, const TopKEntry* row, Ties ties) except -1 nogil:
    """Drop a row if it is there. Returns whether it was published."""
    cdef Py_ssize_t i, number = _find_chunk(buffer, count_chunks(buffer) - 1, row, ties)
    cdef EntryChunk* chunk = chunks_of(buffer) + number
    cdef Py_ssize_t rank = count_before(chunk.data(), chunk.size(), row, ties)
    if <size_t>rank == chunk.size() or chunk[0][rank].slot != row.slot:
        return False
    chunk.erase(chunk.begin() + rank)
    for i in range(number):
        rank += buffer.chunks[i].size()
    cdef bint published = rank < buffer.published
    buffer.published -= published
    buffer.size -= 1
    _join_if_short(buffer, number)
    return published


cdef int purge(QueryBuffer* buffer, const DepartureTest* departures, query_t query, Output* out) except -1 nogil:
    """Drop the rows that depart, by reading every entry, and write the published ones as removed."""
    cdef Py_ssize_t number, size, published = buffer.published, written = out.removed.size()
    cdef int32_t earliest = INT32_MAX
    cdef EntryChunk* chunk
    for number in range(count_chunks(buffer)):
        chunk = chunks_of(buffer) + number
        size = chunk.size()
        if departures.marks == NULL:
            earliest = min(earliest, _drop_expired(chunk, published, <uint32_t>departures.now, query, out.removed))
        else:
            _drop_marked(chunk, published, departures[0], query, out.removed)
        published -= size
        buffer.size -= size - chunk.size()
    buffer.published -= out.removed.size() - written
    if departures.marks == NULL:
        buffer.next_expiry = departures.now + earliest
    for number in range(<Py_ssize_t>buffer.chunks.size() - 1, -1, -1):
        _join_if_short(buffer, number)
    return 0


cdef int merge_and_publish(
    QueryBuffer* buffer, const TopKEntry* inserts, Py_ssize_t count, const TopKQuery* query, Ties ties, Output* out
) except -1 nogil:
    """Merge in sorted rows, and publish the first k entries. The change is written unless `out` is NULL."""
    cdef Py_ssize_t i, entered, staying, published = min(buffer.size + count, <Py_ssize_t>query.k)
    if out != NULL:
        entered = _count_entering(buffer, inserts, count, query.k, ties)
        staying = published - entered
        for i in range(entered):
            out.added.push_back(Change(query.id, inserts[i].slot, inserts[i].score))
        if staying > buffer.published:
            write_ranks(buffer, buffer.published, staying, query.id, out.added)
        elif staying < buffer.published:
            write_ranks(buffer, staying, buffer.published, query.id, out.removed)
    buffer.published = published
    return _merge(buffer, inserts, count, ties) if count else 0


cdef int trim(QueryBuffer* buffer, Py_ssize_t size, Ties ties) except -1 nogil:
    """Keep at most `size` entries, and only those that beat the threshold, which rises to the first one cut."""
    cdef const TopKEntry* entry
    cdef EntryChunk* chunk
    if buffer.size > size:
        entry = _entry_at(buffer, size)
        if beats(entry.score, entry.slot, buffer.threshold, ties):
            buffer.threshold = key_of(entry, ties)
    while buffer.size:
        chunk = chunks_of(buffer) + count_chunks(buffer) - 1
        entry = &chunk.back()
        if buffer.size <= size and beats(entry.score, entry.slot, buffer.threshold, ties):
            break
        chunk.pop_back()
        buffer.size -= 1
        if chunk.empty() and not buffer.chunks.empty():
            buffer.chunks.pop_back()
    return 0


cdef int write_ranks(
    QueryBuffer* buffer, Py_ssize_t start, Py_ssize_t stop, query_t query, vector[Change]& changes
) except -1 nogil:
    """Append the entries in [start, stop) to `changes`."""
    cdef EntryChunk* chunk = chunks_of(buffer)
    cdef Py_ssize_t i, size
    while stop > 0:
        size = chunk.size()
        for i in range(max(start, 0), min(stop, size)):
            changes.push_back(Change(query, chunk[0][i].slot, chunk[0][i].score))
        start -= size
        stop -= size
        chunk += 1
    return 0


cdef int check_buffer(QueryBuffer* buffer, Py_ssize_t k, Ties ties) except -1:
    cdef const TopKEntry* previous = NULL
    cdef const TopKEntry* entry
    cdef Py_ssize_t number, seen = 0
    cdef size_t i
    assert buffer.chunks.empty() or buffer.only_chunk.empty(), "a buffer has both kinds of chunk"
    for number in range(count_chunks(buffer)):
        assert buffer.chunks.empty() or not buffer.chunks[number].empty(), "an empty chunk"
        for i in range(chunks_of(buffer)[number].size()):
            entry = &chunks_of(buffer)[number][i]
            assert previous == NULL or ranks_before(previous, entry, ties), "entries out of order"
            assert beats(entry.score, entry.slot, buffer.threshold, ties), "an entry under the threshold"
            previous = entry
            seen += 1
    assert seen == buffer.size and min(seen, k) == buffer.published, "a buffer miscounts its entries"
    assert seen >= k or not has_threshold(buffer), "an underfull buffer was not refilled"
    assert not buffer.pending, "a buffer still has pending inserts"
    cdef tie_t tie = buffer.threshold.tie
    anchor_threshold(buffer, ties)
    assert tie == buffer.threshold.tie, "a threshold names a row that may depart unseen"
    return 0


cdef inline const TopKEntry* _entry_at(QueryBuffer* buffer, Py_ssize_t rank) noexcept nogil:
    cdef EntryChunk* chunk = chunks_of(buffer)
    while <size_t>rank >= chunk.size():
        rank -= chunk.size()
        chunk += 1
    return chunk.data() + rank


cdef inline int32_t _drop_expired(
    EntryChunk* chunk, Py_ssize_t published, uint32_t now, query_t query, vector[Change]& removed
) except -1 nogil:
    """Drop the expired entries. Returns in how many steps the first of the others expires."""
    cdef TopKEntry* entries = chunk.data()
    cdef TopKEntry* kept = entries
    cdef int32_t left, earliest = INT32_MAX
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>chunk.size()):
        left = <int32_t>(entries[i].expiry - now)
        if left > 0:
            earliest = min(earliest, left)
            kept[0] = entries[i]
            kept += 1
        elif i < published:
            removed.push_back(Change(query, entries[i].slot, entries[i].score))
    chunk.erase(chunk.begin() + (kept - entries), chunk.end())
    return earliest


cdef inline int _drop_marked(
    EntryChunk* chunk, Py_ssize_t published, DepartureTest departures, query_t query, vector[Change]& removed
) except -1 nogil:
    cdef TopKEntry* entries = chunk.data()
    cdef TopKEntry* kept = entries
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>chunk.size()):
        if not departures.marks[min(<size_t>(entries[i].slot - departures.low), departures.span)]:
            kept[0] = entries[i]
            kept += 1
        elif i < published:
            removed.push_back(Change(query, entries[i].slot, entries[i].score))
    chunk.erase(chunk.begin() + (kept - entries), chunk.end())
    return 0


cdef inline Py_ssize_t _count_entering(
    QueryBuffer* buffer, const TopKEntry* inserts, Py_ssize_t count, Py_ssize_t k, Ties ties
) noexcept nogil:
    """Count the inserts that enter the answer. Insert i does if it ranks before entry k - 1 - i, or there is none."""
    cdef Py_ssize_t middle, high = min(count, k), low = min(max(k - buffer.size, 0), high)
    cdef bint enters
    while low < high:
        middle = (low + high) >> 1
        enters = ranks_before(&inserts[middle], _entry_at(buffer, k - 1 - middle), ties)
        low, high = middle + 1 if enters else low, high if enters else middle
    return low


cdef inline int _merge(QueryBuffer* buffer, const TopKEntry* inserts, Py_ssize_t count, Ties ties) except -1 nogil:
    cdef Py_ssize_t before, number = count_chunks(buffer)
    cdef EntryChunk* chunk
    buffer.size += count
    while count:
        number = _find_chunk(buffer, number - 1, &inserts[count - 1], ties)
        chunk = chunks_of(buffer) + number
        before = count_before(inserts, count, &buffer.chunks[number - 1].back(), ties) if number else 0
        _merge_into_chunk(chunk, inserts + before, count - before, ties)
        _split_if_long(buffer, number)
        count = before
    return 0


cdef inline int _merge_into_chunk(
    EntryChunk* chunk, const TopKEntry* inserts, Py_ssize_t count, Ties ties
) except -1 nogil:
    """Merge sorted inserts in from the back, so that no entry moves twice."""
    cdef Py_ssize_t before, at = chunk.size(), short_gap = sized(48, 1)
    cdef TopKEntry entry
    if chunk.capacity() < <size_t>(at + count):
        chunk.reserve(at + count + at // 2 + 2)  # less slack than doubling, since buffers are many
    for before in range(count):
        chunk.push_back(inserts[before])
    cdef TopKEntry* entries = chunk.data()
    while count:
        entry = inserts[count - 1]
        if at <= short_gap * count:  # a loop mispredicts less than a bisection and a memmove (1.2x, k = 100)
            while at and entries[at - 1].score < entry.score:
                entries[at - 1 + count] = entries[at - 1]
                at -= 1
        if at and entries[at - 1].score <= entry.score:
            before = count_before(entries, at, &entry, ties)
            memmove(entries + before + count, entries + before, (at - before) * sizeof(TopKEntry))
            at = before
        count -= 1
        entries[at + count] = entry
    return 0


cdef inline Py_ssize_t _find_chunk(
    QueryBuffer* buffer, Py_ssize_t last, const TopKEntry* row, Ties ties
) noexcept nogil:
    """The first chunk whose last entry does not rank before the row, or else `last`."""
    cdef Py_ssize_t middle, low = 0
    while low < last:
        middle = (low + last) >> 1
        if ranks_before(&buffer.chunks[middle].back(), row, ties):
            low = middle + 1
        else:
            last = middle
    return low


cdef inline size_t _chunk_limit(const QueryBuffer* buffer) noexcept nogil:
    """The most entries in a chunk: 512, or about the square root of the size if that is more."""
    cdef size_t limit = sized(512, 4)
    while limit * limit < <size_t>buffer.size:
        limit *= 2
    return limit


cdef inline int _split_if_long(QueryBuffer* buffer, Py_ssize_t number) except -1 nogil:
    if chunks_of(buffer)[number].size() > _chunk_limit(buffer):
        _split(buffer, number)
    return 0


cdef int _split(QueryBuffer* buffer, Py_ssize_t number) except -1 nogil:
    """Cut a chunk into chunks of about half the limit."""
    cdef EntryChunk whole
    whole.swap(chunks_of(buffer)[number])
    cdef Py_ssize_t i, size = whole.size(), pieces = 2 * size // _chunk_limit(buffer), before = count_chunks(buffer)
    buffer.chunks.resize(before + pieces - 1)
    for i in range(before - 1, number, -1):
        buffer.chunks[i].swap(buffer.chunks[i + pieces - 1])
    for i in range(pieces):
        buffer.chunks[number + i].assign(whole.begin() + i * size // pieces, whole.begin() + (i + 1) * size // pieces)
    return 0


cdef inline int _join_if_short(QueryBuffer* buffer, Py_ssize_t number) except -1 nogil:
    """Join a chunk that is under a quarter of the limit to the one before it, or the first to the second."""
    if buffer.chunks.empty() or 4 * buffer.chunks[number].size() >= _chunk_limit(buffer):
        return 0
    cdef Py_ssize_t first = max(number - 1, 0)
    cdef EntryChunk* chunk = &buffer.chunks[first]
    if buffer.chunks.size() > 1:
        chunk.insert(chunk.end(), chunk[1].begin(), chunk[1].end())
        buffer.chunks.erase(buffer.chunks.begin() + first + 1)
    if buffer.chunks.size() == 1:
        buffer.only_chunk.swap(chunk[0])
        release(buffer.chunks)
    return _split_if_long(buffer, first)
