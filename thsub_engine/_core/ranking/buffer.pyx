"""One query's best rows in one group, in order: its answer, and some rows to spare.

The entries are cut into runs of about the square root of their number, so an edit costs O(sqrt k). Edits leave the
`published` flags alone, and `publish` then writes the net change, however many edits there were.
"""

from libc.stdint cimport int64_t
from libc.string cimport memmove
from libcpp.vector cimport vector

from thsub_engine._core.ranking.roster cimport Rank, outranks
from thsub_engine._core.tuning cimport sized
from thsub_engine._core.vocabulary cimport Change, Output, query_t, slot_t

cdef enum:
    SHORT_RUN = 4  # every limit on the length of a run is a multiple of this


cdef int insert(Buffer* buffer, double score, slot_t slot, const int64_t* places) except -1 nogil:
    """Add a row. Returns whether it went ahead of a published entry."""
    if buffer.runs.empty():
        buffer.runs.resize(1)
    cdef Py_ssize_t number = _find_run(buffer, score, slot, places)
    cdef vector[Entry]* entries = &buffer.runs[number].entries
    cdef Py_ssize_t count = entries.size()
    entries.push_back(Entry(score, slot, False))
    cdef Py_ssize_t at = _open_gap(entries.data(), count, score, slot, places)
    cdef bint displaces = at < count and entries[0][at + 1].published
    entries[0][at] = Entry(score, slot, False)
    buffer.size += 1
    if count % SHORT_RUN == SHORT_RUN - 1 and count + 1 >= _run_limit(buffer):
        _split(buffer, number)
    return displaces


cdef int erase(Buffer* buffer, double score, slot_t slot, const int64_t* places) except -1 nogil:
    """Drop a row if it is there. Returns whether it was published."""
    if buffer.size == 0:
        return False
    cdef Py_ssize_t number = _find_run(buffer, score, slot, places)
    cdef Run* run = &buffer.runs[number]
    cdef size_t at = count_ahead(run.entries.data(), run.entries.size(), score, slot, places)
    if at == run.entries.size() or run.entries[at].slot != slot:
        return False
    cdef bint published = run.entries[at].published
    run.entries.erase(run.entries.begin() + at)
    run.published -= published
    buffer.published -= published
    buffer.size -= 1
    if buffer.runs.size() > 1 and 4 * <Py_ssize_t>run.entries.size() < _run_limit(buffer):
        _join(buffer, max(number - 1, 0))
    return published


cdef int trim(Buffer* buffer, Py_ssize_t size, const int64_t* places, query_t query, Output* out) except -1 nogil:
    """Keep the best `size` entries, at least one, and raise the bar to the best of the others."""
    cdef Run* run
    cdef Entry last
    while buffer.size > size:
        run = &buffer.runs.back()
        last = run.entries.back()
        if last.published:
            out.removed.push_back(Change(query, last.slot, last.score))
            run.published -= 1
            buffer.published -= 1
        run.entries.pop_back()
        buffer.size -= 1
        if run.entries.empty():
            buffer.runs.pop_back()
        if buffer.size == size:
            buffer.bar = Rank(last.score, places[last.slot])
    return 0


cdef int publish(Buffer* buffer, Py_ssize_t k, query_t query, Output* out) except -1 nogil:
    """Make the first k entries the answer, and write the difference unless `out` is NULL."""
    cdef Py_ssize_t wanted, left = k, unseen = buffer.published
    cdef size_t number
    cdef Run* run
    for number in range(buffer.runs.size()):
        run = &buffer.runs[number]
        wanted = min(left, <Py_ssize_t>run.entries.size())
        unseen -= run.published
        if run.published != wanted or 0 < wanted < <Py_ssize_t>run.entries.size():
            _publish_run(run, wanted, query, out)
        left -= wanted
        if left == 0 and unseen == 0:
            break
    buffer.published = k - left
    buffer.unsettled = False
    return 0


cdef int list_published(const Buffer* buffer, query_t query, vector[Change]& rows) except -1 nogil:
    cdef size_t number
    cdef Py_ssize_t i
    cdef const Entry* entry
    for number in range(buffer.runs.size()):
        for i in range(buffer.runs[number].published):
            entry = &buffer.runs[number].entries[i]
            rows.push_back(Change(query, entry.slot, entry.score))
    return 0


cdef int check_buffer(const Buffer* buffer, Py_ssize_t k, const int64_t* places) except -1:
    cdef const Entry* previous = NULL
    cdef const Entry* entry
    cdef Py_ssize_t seen = 0
    cdef size_t number, i
    for number in range(buffer.runs.size()):
        assert buffer.runs[number].entries.size() or buffer.runs.size() == 1, "an empty run"
        published = 0
        for i in range(buffer.runs[number].entries.size()):
            entry = &buffer.runs[number].entries[i]
            assert previous == NULL or is_ahead(previous, entry.score, entry.slot, places), "entries out of order"
            assert outranks(entry.score, places[entry.slot], buffer.bar), "an entry under the bar"
            assert entry.published == (seen < k), "the answer is not the first k entries"
            published += entry.published
            previous = entry
            seen += 1
        assert published == buffer.runs[number].published, "a run miscounts its published entries"
    assert seen == buffer.size and min(seen, k) == buffer.published, "a buffer miscounts its entries"
    assert seen >= k or not has_bar(buffer), "a short buffer was not refilled"
    assert not buffer.unsettled, "a buffer was not settled"
    return 0


cdef inline int _publish_run(Run* run, Py_ssize_t wanted, query_t query, Output* out) except -1 nogil:
    cdef Entry* entry = run.entries.data()
    cdef Py_ssize_t _, surplus = run.published - wanted
    for _ in range(wanted):
        if not entry.published:
            entry.published = True
            surplus += 1
            if out != NULL:
                out.added.push_back(Change(query, entry.slot, entry.score))
        entry += 1
    while surplus:
        if entry.published:
            entry.published = False
            surplus -= 1
            out.removed.push_back(Change(query, entry.slot, entry.score))
        entry += 1
    run.published = wanted
    return 0


cdef inline Py_ssize_t _open_gap(
    Entry* entries, Py_ssize_t count, double score, slot_t slot, const int64_t* places
) noexcept nogil:
    """Move the entries that the row outranks one place back, and count the others."""
    cdef Py_ssize_t at = count
    if count <= sized(64, 2):  # one unforeseen jump, where a search and a memmove have several
        while at and entries[at - 1].score < score:
            entries[at] = entries[at - 1]
            at -= 1
        if at == 0 or entries[at - 1].score > score:
            return at
    cdef Py_ssize_t ahead = count_ahead(entries, at, score, slot, places)
    memmove(entries + ahead + 1, entries + ahead, (at - ahead) * sizeof(Entry))
    return ahead


cdef inline Py_ssize_t _find_run(Buffer* buffer, double score, slot_t slot, const int64_t* places) noexcept nogil:
    """The first run that is not wholly ahead of the row, or else the last."""
    cdef Py_ssize_t number, middle, low = 0, high = buffer.runs.size() - 1
    while high - low > sized(8, 1):
        middle = (low + high) >> 1
        if is_ahead(&buffer.runs[middle].entries.back(), score, slot, places):
            low = middle + 1
        else:
            high = middle
    for number in range(low, high):  # these loads do not wait for each other
        low += is_ahead(&buffer.runs[number].entries.back(), score, slot, places)
    return low


cdef inline Py_ssize_t _run_limit(const Buffer* buffer) noexcept nogil:
    cdef Py_ssize_t limit = sized(64, SHORT_RUN)
    while limit * limit < buffer.size:
        limit *= 2
    return limit


cdef int _split(Buffer* buffer, Py_ssize_t number) except -1 nogil:
    cdef size_t i
    buffer.runs.resize(buffer.runs.size() + 1)
    for i in range(buffer.runs.size() - 1, <size_t>number + 1, -1):
        buffer.runs[i].entries.swap(buffer.runs[i - 1].entries)
        buffer.runs[i].published = buffer.runs[i - 1].published
    cdef Run* first = &buffer.runs[number]
    cdef Run* second = first + 1
    cdef size_t half = first.entries.size() // 2
    second.entries.assign(first.entries.begin() + half, first.entries.end())
    first.entries.resize(half)
    second.published = 0
    for i in range(second.entries.size()):
        second.published += second.entries[i].published
    first.published -= second.published
    return 0


cdef int _join(Buffer* buffer, Py_ssize_t number) except -1 nogil:
    """Join a run with the next, and halve the two again if they are long."""
    cdef Run* first = &buffer.runs[number]
    cdef Run* second = first + 1
    first.entries.insert(first.entries.end(), second.entries.begin(), second.entries.end())
    first.published += second.published
    buffer.runs.erase(buffer.runs.begin() + number + 1)
    if <Py_ssize_t>first.entries.size() >= _run_limit(buffer):
        _split(buffer, number)
    return 0
