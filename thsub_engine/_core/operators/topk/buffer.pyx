"""One query's best rows in one group, in order: its answer, and some rows to spare.

A step first drops the rows that depart, and then merges in all its newcomers at once. The answer is always the first
entries, so the net change follows from a few counts. Many entries are cut into runs, so that a lone edit costs
O(sqrt k).
"""

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint32_t
from libc.string cimport memmove
from libcpp.vector cimport vector

from thsub_engine._core.operators.topk.entries cimport Entry, count_ahead, is_ahead
from thsub_engine._core.operators.topk.roster cimport Query, Rank, outranks
from thsub_engine._core.util.memory cimport release
from thsub_engine._core.util.tuning cimport sized
from thsub_engine._core.types cimport Change, Output, query_t


cdef const Entry* entry_at(Buffer* buffer, Py_ssize_t rank) noexcept nogil:
    return _entry_at(buffer, rank)


cdef int erase(Buffer* buffer, const Entry* row, const int64_t* places) except -1 nogil:
    """Drop a row if it is there. Returns whether it was published."""
    cdef Py_ssize_t i, number = _find_run(buffer, count_runs(buffer) - 1, row, places)
    cdef Run* run = runs_of(buffer) + number
    cdef Py_ssize_t rank = count_ahead(run.data(), run.size(), row, places)
    if <size_t>rank == run.size() or run[0][rank].slot != row.slot:
        return False
    run.erase(run.begin() + rank)
    for i in range(number):
        rank += buffer.runs[i].size()
    cdef bint published = rank < buffer.published
    buffer.published -= published
    buffer.size -= 1
    _join_if_short(buffer, number)
    return published


cdef int purge(Buffer* buffer, const Departures* departures, query_t query, Output* out) except -1 nogil:
    """Drop the rows that depart, by reading every entry."""
    cdef Py_ssize_t number, size, published = buffer.published, told = out.removed.size()
    cdef int32_t soonest = INT32_MAX
    cdef Run* run
    for number in range(count_runs(buffer)):
        run = runs_of(buffer) + number
        size = run.size()
        if departures.marks == NULL:
            soonest = min(soonest, _drop_expired(run, published, <uint32_t>departures.now, query, out.removed))
        else:
            _drop_marked(run, published, departures[0], query, out.removed)
        published -= size
        buffer.size -= size - run.size()
    buffer.published -= out.removed.size() - told
    if departures.marks == NULL:
        buffer.due = departures.now + soonest
    for number in range(<Py_ssize_t>buffer.runs.size() - 1, -1, -1):
        _join_if_short(buffer, number)
    return 0


cdef int absorb(
    Buffer* buffer, const Entry* newcomers, Py_ssize_t count, const Query* query, const int64_t* places, Output* out
) except -1 nogil:
    """Merge in sorted rows, and publish the first k entries. The change is written unless `out` is NULL."""
    cdef Py_ssize_t i, entered, staying, published = min(buffer.size + count, <Py_ssize_t>query.k)
    if out != NULL:
        entered = _count_entering(buffer, newcomers, count, query.k, places)
        staying = published - entered
        for i in range(entered):
            out.added.push_back(Change(query.id, newcomers[i].slot, newcomers[i].score))
        if staying > buffer.published:
            write_ranks(buffer, buffer.published, staying, query.id, out.added)
        elif staying < buffer.published:
            write_ranks(buffer, staying, buffer.published, query.id, out.removed)
    buffer.published = published
    return _merge(buffer, newcomers, count, places) if count else 0


cdef int trim(Buffer* buffer, Py_ssize_t size, const int64_t* places) except -1 nogil:
    """Keep at most `size` entries, and only those that outrank the bar, which rises if need be."""
    cdef const Entry* entry
    cdef Run* run
    if buffer.size > size:
        entry = _entry_at(buffer, size)
        if outranks(entry.score, places[entry.slot], buffer.bar):
            buffer.bar = Rank(entry.score, places[entry.slot])
    while buffer.size:
        run = runs_of(buffer) + count_runs(buffer) - 1
        entry = &run.back()
        if buffer.size <= size and outranks(entry.score, places[entry.slot], buffer.bar):
            break
        run.pop_back()
        buffer.size -= 1
        if run.empty() and not buffer.runs.empty():
            buffer.runs.pop_back()
    return 0


cdef int write_ranks(
    Buffer* buffer, Py_ssize_t start, Py_ssize_t stop, query_t query, vector[Change]& changes
) except -1 nogil:
    cdef Run* run = runs_of(buffer)
    cdef Py_ssize_t i, size
    while stop > 0:
        size = run.size()
        for i in range(max(start, 0), min(stop, size)):
            changes.push_back(Change(query, run[0][i].slot, run[0][i].score))
        start -= size
        stop -= size
        run += 1
    return 0


cdef int check_buffer(Buffer* buffer, Py_ssize_t k, const int64_t* places) except -1:
    cdef const Entry* previous = NULL
    cdef const Entry* entry
    cdef Py_ssize_t number, seen = 0
    cdef size_t i
    assert buffer.runs.empty() or buffer.only_run.empty(), "a buffer has both kinds of run"
    for number in range(count_runs(buffer)):
        assert buffer.runs.empty() or not buffer.runs[number].empty(), "an empty run"
        for i in range(runs_of(buffer)[number].size()):
            entry = &runs_of(buffer)[number][i]
            assert previous == NULL or is_ahead(previous, entry, places), "entries out of order"
            assert outranks(entry.score, places[entry.slot], buffer.bar), "an entry under the bar"
            previous = entry
            seen += 1
    assert seen == buffer.size and min(seen, k) == buffer.published, "a buffer miscounts its entries"
    assert seen >= k or not has_bar(buffer), "a short buffer was not refilled"
    assert not buffer.inbox, "a buffer was not settled"
    return 0


cdef inline const Entry* _entry_at(Buffer* buffer, Py_ssize_t rank) noexcept nogil:
    cdef Run* run = runs_of(buffer)
    while <size_t>rank >= run.size():
        rank -= run.size()
        run += 1
    return run.data() + rank


cdef inline int32_t _drop_expired(
    Run* run, Py_ssize_t published, uint32_t now, query_t query, vector[Change]& removed
) except -1 nogil:
    """Returns in how many steps the first of the others expires."""
    cdef Entry* entries = run.data()
    cdef Entry* kept = entries
    cdef int32_t left, soonest = INT32_MAX
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>run.size()):
        left = <int32_t>(entries[i].stamp - now)
        if left > 0:
            soonest = min(soonest, left)
            kept[0] = entries[i]
            kept += 1
        elif i < published:
            removed.push_back(Change(query, entries[i].slot, entries[i].score))
    run.erase(run.begin() + (kept - entries), run.end())
    return soonest


cdef inline int _drop_marked(
    Run* run, Py_ssize_t published, Departures departures, query_t query, vector[Change]& removed
) except -1 nogil:
    cdef Entry* entries = run.data()
    cdef Entry* kept = entries
    cdef Py_ssize_t i
    for i in range(<Py_ssize_t>run.size()):
        if not departures.marks[min(<size_t>(entries[i].slot - departures.low), departures.span)]:
            kept[0] = entries[i]
            kept += 1
        elif i < published:
            removed.push_back(Change(query, entries[i].slot, entries[i].score))
    run.erase(run.begin() + (kept - entries), run.end())
    return 0


cdef inline Py_ssize_t _count_entering(
    Buffer* buffer, const Entry* newcomers, Py_ssize_t count, Py_ssize_t k, const int64_t* places
) noexcept nogil:
    """Newcomer i is in the answer if it outranks the entry that has k - 1 - i ahead of it, or there is none."""
    cdef Py_ssize_t middle, high = min(count, k), low = min(max(k - buffer.size, 0), high)
    cdef bint enters
    while low < high:
        middle = (low + high) >> 1
        enters = is_ahead(&newcomers[middle], _entry_at(buffer, k - 1 - middle), places)
        low, high = middle + 1 if enters else low, high if enters else middle
    return low


cdef inline int _merge(Buffer* buffer, const Entry* newcomers, Py_ssize_t count, const int64_t* places) except -1 nogil:
    cdef Py_ssize_t ahead, number = count_runs(buffer)
    cdef Run* run
    buffer.size += count
    while count:
        number = _find_run(buffer, number - 1, &newcomers[count - 1], places)
        run = runs_of(buffer) + number
        ahead = count_ahead(newcomers, count, &buffer.runs[number - 1].back(), places) if number else 0
        _merge_run(run, newcomers + ahead, count - ahead, places)
        _split_if_long(buffer, number)
        count = ahead
    return 0


cdef inline int _merge_run(Run* run, const Entry* newcomers, Py_ssize_t count, const int64_t* places) except -1 nogil:
    """From the back, so that no entry moves twice."""
    cdef Py_ssize_t ahead, at = run.size(), gap = sized(48, 1)
    cdef Entry entry
    if run.capacity() < <size_t>(at + count):
        run.reserve(at + count + at // 2 + 2)
    for ahead in range(count):
        run.push_back(newcomers[ahead])
    cdef Entry* entries = run.data()
    while count:
        entry = newcomers[count - 1]
        if at <= gap * count:  # one unforeseen jump, where a search and a memmove have several
            while at and entries[at - 1].score < entry.score:
                entries[at - 1 + count] = entries[at - 1]
                at -= 1
        if at and entries[at - 1].score <= entry.score:
            ahead = count_ahead(entries, at, &entry, places)
            memmove(entries + ahead + count, entries + ahead, (at - ahead) * sizeof(Entry))
            at = ahead
        count -= 1
        entries[at + count] = entry
    return 0


cdef inline Py_ssize_t _find_run(
    Buffer* buffer, Py_ssize_t last, const Entry* row, const int64_t* places
) noexcept nogil:
    """The first run that is not wholly ahead of the row, or else `last`."""
    cdef Py_ssize_t middle, low = 0
    while low < last:
        middle = (low + last) >> 1
        if is_ahead(&buffer.runs[middle].back(), row, places):
            low = middle + 1
        else:
            last = middle
    return low


cdef inline size_t _run_limit(const Buffer* buffer) noexcept nogil:
    cdef size_t limit = sized(512, 4)
    while limit * limit < <size_t>buffer.size:
        limit *= 2
    return limit


cdef inline int _split_if_long(Buffer* buffer, Py_ssize_t number) except -1 nogil:
    if runs_of(buffer)[number].size() > _run_limit(buffer):
        _split(buffer, number)
    return 0


cdef int _split(Buffer* buffer, Py_ssize_t number) except -1 nogil:
    """Into runs of about half the limit."""
    cdef Run whole
    whole.swap(runs_of(buffer)[number])
    cdef Py_ssize_t i, size = whole.size(), pieces = 2 * size // _run_limit(buffer), before = count_runs(buffer)
    buffer.runs.resize(before + pieces - 1)
    for i in range(before - 1, number, -1):
        buffer.runs[i].swap(buffer.runs[i + pieces - 1])
    for i in range(pieces):
        buffer.runs[number + i].assign(whole.begin() + i * size // pieces, whole.begin() + (i + 1) * size // pieces)
    return 0


cdef inline int _join_if_short(Buffer* buffer, Py_ssize_t number) except -1 nogil:
    """Join a run to the one before it, or the first to the second."""
    if buffer.runs.empty() or 4 * buffer.runs[number].size() >= _run_limit(buffer):
        return 0
    cdef Py_ssize_t first = max(number - 1, 0)
    cdef Run* run = &buffer.runs[first]
    if buffer.runs.size() > 1:
        run.insert(run.end(), run[1].begin(), run[1].end())
        buffer.runs.erase(buffer.runs.begin() + first + 1)
    if buffer.runs.size() == 1:
        buffer.only_run.swap(run[0])
        release(buffer.runs)
    return _split_if_long(buffer, first)
