"""`Journal`: makes each call to an engine, and logs it, both or neither.

A call is made first, since only that shows whether it is accepted. If it is then cut short, or its record cannot be
written, the engine in memory is ahead of the log: it is dropped, and the next call rebuilds it from the folder.
"""

from collections import deque

import numpy as np

from thsub_engine._core.errors import QueryWarning, ThsubError

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libcpp.vector cimport vector

from thsub_engine._core.journal.log_writer cimport CommitGroup, LogWriter
from thsub_engine._core.output.changes cimport Changes
from thsub_engine._core.pipeline.pipeline cimport Pipeline
from thsub_engine._core.store.store cimport LIVE, PHASE, SKIPPED, Store
from thsub_engine._core.table.table cimport Table
from thsub_engine._core.util.lock cimport EngineLock, enter, leave
from thsub_engine._core.window.clock cimport ANY_JUMP, JumpRule

cdef enum:
    ROWS_A_CALL = 24  # loading so many rows takes as long as replaying a call

cdef tuple REFUSALS = (ThsubError, QueryWarning)  # a call that raises one of these has changed nothing


cdef class Journal:
    """`with journal as engine:` takes the lock. A subclass supplies the three methods that have no body here."""

    cdef readonly object engine
    cdef readonly LogWriter log
    cdef Pipeline pipeline
    cdef object encode
    cdef readonly EngineLock lock
    cdef bint is_ahead              # the engine may hold some of a call that is not in the log
    cdef public object refusal      # if set, it makes the error that each change raises
    cdef Changes overdue            # of a logged call that was interrupted before it could return them; or None

    cdef readonly object pending    # a deque of numbered Changes, or None if they are not kept
    cdef readonly int64_t number    # the last that was given
    cdef int64_t skipped, dominance_tests  # as the log has them
    cdef object logged_seqs         # of the skipped rows that the log has listed,
    cdef int64_t logged_skipped     # and the count of skipped rows then

    # Compaction is due when the log passes one of these limits, or the engine holds fewer rows.
    cdef public int64_t logged_bytes, logged_calls, most_bytes, most_calls, least_rows
    # A load is the calls that only add rows, until the first that removes or replaces one. It counts as checkpointed.
    cdef bint has_load_ended
    cdef int64_t added_bytes, added_rows, loaded_rows  # the last is how many were held after it

    def __init__(self, encode, LogWriter log not None):
        self.encode, self.log, self.lock = encode, log, EngineLock()

    def adopt(self, engine, pending, int64_t number):
        """Go on with an engine that has just what the log has."""
        pending = None if pending is None else deque(pending)
        self.engine, self.pipeline, self.pending, self.number = engine, <Pipeline?>engine._pipeline, pending, number
        self.skipped, self.dominance_tests = self.pipeline.skipped, self.pipeline.dominance_tests
        self.logged_seqs, self.logged_skipped = np.empty(0, np.int64), 0

    def restart_counts(self):
        """Count the log's bytes and calls from 0. The caller has the lock."""
        self.logged_bytes = self.logged_calls = self.added_bytes = self.added_rows = 0
        self.has_load_ended = False

    @staticmethod
    def calls_for(int64_t rows):
        """How many calls the log may have for so many rows."""
        return rows // ROWS_A_CALL

    def rebuild(self):
        """Read the folder, and `adopt` what it holds."""

    def compact(self):
        """Start a compaction, unless one is running."""

    def failure(self, error):
        """Return the error to raise for one of the system's."""

    @property
    def is_sound(self):
        """Whether the engine holds only calls that are in the log, or on their way. The caller has the lock."""
        return not self.is_ahead and self.log.error is None

    @property
    def is_due(self):
        return _is_due(self)

    def current(self):
        """Return the engine. This waits for no call, unless the engine has to be rebuilt."""
        if self.log.error is not None or (self.is_ahead and not self.lock.owner):
            _enter(self)
            leave(self.lock)
        return self.engine

    def __enter__(self):
        _enter(self)
        return self.engine

    def __exit__(self, *error):
        leave(self.lock)

    def call(
        self, bytes record not None, find, tuple arguments not None, meta=None, list group=None, revise=None,
        names=None, bint deletes=False,
    ):
        """Call `find(engine)(*arguments)`, set `meta` unless it is None, and return once `record` is in the log.

        With `group`, return sooner. The result holds only if `commit(group)` then returns. If the call rejects rows,
        `revise(rejected)` gives the record to log instead. `names` are those of the queries that it may remove, and
        `deletes` says that it has keys to delete.
        """
        cdef CommitGroup joined
        cdef bint removes_queries
        _enter(self)
        cdef int64_t pushed = self.pipeline.clock.state.pushed, held = self.pipeline.timeline.held
        try:
            removes_queries = names is not None and not self.engine.queries.keys().isdisjoint(names)
            result = _apply(self, record, find, arguments)
            if revise is not None and result.rejected:
                record = revise(result.rejected)
            if removes_queries:
                record += _skipped_record(self)
            joined = _append(self, record, result)
            pushed = self.pipeline.clock.state.pushed - pushed
            self.has_load_ended |= deletes or self.pipeline.timeline.held - held != pushed
            if pushed and meta is None and _is_loading(self):
                self.added_rows += pushed
                self.added_bytes += len(record)
                self.loaded_rows = self.pipeline.timeline.held
            if meta is not None:
                self.engine._meta = meta
            self.is_ahead = False
        finally:
            leave(self.lock)
        if group is not None:
            group.append(joined)
            return result
        try:
            _commit(self, joined)
            PyErr_CheckSignals()  # now, or Ctrl-C would strike as the call returns, and the changes be lost
        except BaseException:
            if joined.error is None and self.pending is None and type(result) is Changes and result:
                self.overdue = result
            raise
        return result

    def commit(self, list group not None):
        """Return once the calls that were made with this `group` are in the log."""
        for joined in group:
            _commit(self, joined)

    def flush(self):
        """Return once all calls so far are in the log. The caller has the lock."""
        try:
            self.log.flush()
        except OSError as error:
            raise self.failure(error) from error


def restore_kept(Changes changes not None, int64_t number, Table table=None):
    """Give pending changes their number, and their `table` if the deltas do not show all its columns."""
    changes.number, changes.whole = number, table


def set_counts(Pipeline pipeline not None, int64_t skipped, int64_t dominance_tests):
    pipeline.skipped, pipeline.dominance_tests = skipped, dominance_tests


def mark_skipped(Pipeline pipeline not None, seqs):
    """Mark the rows with these `_seq`s as already counted in `skipped`."""
    cdef Store store = pipeline.store
    cdef Py_ssize_t slot
    for slot in np.flatnonzero(np.isin(_as_array(store.seqs.data(), store.facts.capacity), seqs)):
        if store.states[slot] & PHASE == LIVE:
            store.states[slot] |= SKIPPED


def count_tombstones(Pipeline pipeline not None):
    """Count the keys that have no row and still have a version. Some that have come back may be counted too."""
    if pipeline.change_feed is None or pipeline.change_feed.tombstones is None:
        return 0
    return pipeline.change_feed.tombstones.pinned.size()


def call_unjudged(Pipeline pipeline not None, call):
    """Make a call that pushes rows which were accepted once, whatever the machine's clock says now."""
    cdef JumpRule rule = pipeline.clock.jump_rule
    shrink = pipeline.shrink  # which would bring a new clock
    pipeline.clock.jump_rule, pipeline.shrink = ANY_JUMP, None
    try:
        call()
    finally:
        pipeline.clock.jump_rule, pipeline.shrink = rule, shrink


cdef inline int _enter(Journal journal) except -1:
    """Take the lock, and bring the engine back to the log if it is ahead."""
    enter(journal.lock)
    if journal.is_ahead or journal.log.error is not None:
        try:
            journal.is_ahead = True
            if journal.refusal is not None:
                raise journal.refusal()
            journal.log.settle()
            journal.rebuild()
            journal.log.resume()
            journal.is_ahead = False
        except BaseException:
            leave(journal.lock)
            raise
    return 0


cdef object _apply(Journal journal, bytes record, find, tuple arguments):
    """Make the call. Unless it is refused, this leaves the engine ahead of the log."""
    if journal.refusal is not None:
        raise journal.refusal()
    try:
        journal.log.reserve(len(record))
    except OSError as error:
        raise journal.failure(error) from error
    function = find(journal.engine)
    journal.pipeline.overdue, journal.is_ahead = journal.overdue, True
    try:
        return function(*arguments)
    except REFUSALS:
        journal.is_ahead = journal.pipeline.is_cut_short
        raise
    finally:
        journal.pipeline.overdue = None


cdef bytes _skipped_record(Journal journal):
    """List the rows that have been skipped since the last such record.

    A row counts as skipped only once. A replay finds such rows by its last queries, so it would miss a removed one's.
    """
    cdef Store store = journal.pipeline.store
    cdef vector[int64_t] found
    cdef Py_ssize_t slot
    if journal.logged_skipped == journal.pipeline.skipped:
        return b""
    for slot in range(store.facts.capacity):
        if store.states[slot] & (PHASE | SKIPPED) == LIVE | SKIPPED:
            found.push_back(store.seqs[slot])
    seqs = _as_array(found.data(), found.size())
    new = seqs[np.isin(seqs, journal.logged_seqs, invert=True)]
    journal.logged_seqs, journal.logged_skipped = seqs, journal.pipeline.skipped
    return journal.encode("skipped", new.tobytes()) if len(new) else b""


cdef object _as_array(const int64_t* numbers, Py_ssize_t count):
    return np.frombuffer((<const char*>numbers)[:count * sizeof(int64_t)] if count else b"", np.int64)


cdef CommitGroup _append(Journal journal, bytes record, result):
    """Number the call's changes, and queue its record after one for what a replay without queries could not know."""
    cdef Pipeline pipeline = journal.pipeline
    cdef bint is_numbered = journal.pending is not None and type(result) is Changes and result
    if is_numbered:
        journal.number += 1
        (<Changes>result).number = journal.number
        journal.pending.append(result)
    if is_numbered or pipeline.skipped != journal.skipped or pipeline.dominance_tests != journal.dominance_tests:
        journal.skipped, journal.dominance_tests = pipeline.skipped, pipeline.dominance_tests
        record = journal.encode("outcome", journal.number, journal.skipped, journal.dominance_tests) + record
    cdef CommitGroup group = journal.log.append(record)
    journal.logged_bytes += len(record)
    journal.logged_calls += 1
    if type(result) is Changes:
        journal.overdue = None
    return group


cdef inline bint _is_loading(Journal journal) except -1:
    """Whether a call that only adds rows leaves a compaction nothing to drop. Gain: 2x on calls after a load."""
    return not (journal.has_load_ended or journal.pending) and journal.pipeline.change_feed is None


cdef inline int _commit(Journal journal, CommitGroup group) except -1:
    try:
        journal.log.commit(group)
    except OSError as error:
        raise journal.failure(error) from error
    if _is_due(journal):
        journal.compact()
    return 0


cdef inline bint _is_due(Journal journal) noexcept:
    """Added rows raise the limits as they would in the checkpoint."""
    cdef int64_t held = journal.pipeline.timeline.held
    if journal.logged_bytes - journal.added_bytes - journal.added_bytes // 3 > journal.most_bytes:
        return True
    if max(journal.logged_calls - journal.added_rows // ROWS_A_CALL, 0) > journal.most_calls:
        return True
    return held < journal.least_rows or (journal.added_bytes > journal.most_bytes and 2 * held < journal.loaded_rows)
