"""`LogWriter`: appends records to the log's last file. Those that come during one sync share the next.

Such a group is one frame, written at once, so only the last frame of a file can be torn. This is compiled code, which
Ctrl-C cannot enter except in a wait: it never stops between a write and the count of it.
"""

import os
from zlib import crc32

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.buffer cimport PyBUF_READ
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from thsub_engine._core.util.lock cimport EngineLock, enter, leave
from thsub_engine._core.util.tuning cimport sized

# Where a frame's parts start. `durable/frames.py` reads them.
cdef enum:
    CHECKSUM_AT = 8
    NUMBER_AT = 12
    LENGTH_AT = 20
    RECORDS_AT = 28

# The file grows by this many zeros. A sync that need not record a new size is 1.6 times as fast, and a full disk is
# found before the engine has changed.
cdef enum:
    GROWTH = 1 << 16

cdef bytes ZEROS = bytes(16 * GROWTH)


cpdef bytes frame(bytes marker, int64_t number, list records):
    """Return the frame that holds these records."""
    cdef int64_t length = 0
    for record in records:
        length += len(<bytes?>record)
    cdef bytes data = PyBytes_FromStringAndSize(NULL, RECORDS_AT + length)
    cdef char* start = PyBytes_AS_STRING(data)
    cdef char* at = start + RECORDS_AT
    if len(marker) != CHECKSUM_AT:
        raise ValueError("a marker has 8 bytes")
    memcpy(start, <const char*>marker, CHECKSUM_AT)
    memcpy(start + NUMBER_AT, &number, sizeof(number))
    memcpy(start + LENGTH_AT, &length, sizeof(length))
    for record in records:
        memcpy(at, <const char*><bytes>record, len(<bytes>record))
        at += len(<bytes>record)
    cdef uint32_t checksum = crc32(PyMemoryView_FromMemory(start + NUMBER_AT, at - start - NUMBER_AT, PyBUF_READ))
    memcpy(start + CHECKSUM_AT, &checksum, sizeof(checksum))
    return data


@cython.final
@cython.freelist(4)
cdef class CommitGroup:
    def __cinit__(self):
        self.records = []


@cython.final
cdef class LogWriter:
    """One thread at a time may call it, except that any may call `commit` and `flush`. The caller owns the files."""

    def __init__(self, sync, int64_t frame_number):
        self.sync, self.frame_number, self.descriptor = sync, frame_number, -1
        self.lock, self.group = EngineLock(), CommitGroup()

    def switch(self, int descriptor, bytes marker not None, int64_t end):
        """Write all that has been appended, and go on in a file whose frames end at `end`."""
        self.flush()
        if self.has_stray_bytes:
            _cut(self)
        self.descriptor, self.marker = descriptor, marker
        self.end = self.promised = self.allocated = end

    def flush(self):
        """Return once all that has been appended is in the log."""
        self.commit(self.group)

    def settle(self):
        """Write what can still be written. After this, the frames up to `frame_number` are all that the log has."""
        try:
            self.flush()
        except Exception:
            if self.error is None:
                raise

    def resume(self):
        """Take records again after an error, once the engine has been brought back to the log's last frame."""
        with self.lock:
            self.group, self.error = CommitGroup(), None
            self.promised = self.allocated = self.end

    def seal(self):
        """End the file with an empty frame, so that damage to the last call's is not taken for a torn write."""
        self.settle()
        if self.has_stray_bytes:
            _cut(self)
        with self.lock:
            try:
                _write_frame(self, [])
                os.ftruncate(self.descriptor, self.end)
            except OSError:  # no call is lost by that
                pass

    cdef int reserve(self, Py_ssize_t size) except -1:
        """Make room in the file for a record. If this raises, nothing has changed."""
        cdef int64_t needed = self.promised + RECORDS_AT + size, wanted = needed + sized(GROWTH, 64)
        if self.has_stray_bytes:
            _cut(self)
        if needed <= self.allocated:
            return 0
        self.allocated = max(self.allocated, self.promised)
        try:
            while self.allocated < wanted:
                zeros = memoryview(ZEROS)[:wanted - self.allocated]
                self.allocated += os.pwrite(self.descriptor, zeros, self.allocated)
        except OSError:
            if self.allocated < needed:
                raise
        return 0

    cdef CommitGroup append(self, bytes record):
        """Queue a record, and return the group to `commit`."""
        self.promised += len(record) + (0 if self.group.records else RECORDS_AT)
        self.group.records.append(record)
        return self.group

    cdef int commit(self, CommitGroup group) except -1:
        """Return once a group is in the log, or raise why it never will be."""
        if not group.is_done and (self.lock.owner or self.lock.waiters):
            # Waiting for the log itself, the group's other callers would queue behind the next sync too.
            if group.turn is None:
                group.turn = EngineLock()
            with group.turn:
                _commit(self, group)
        else:
            _commit(self, group)
        if group.error is not None:
            raise group.error
        return 0


cdef inline int _commit(LogWriter log, CommitGroup group) except -1:
    if not group.is_done:
        enter(log.lock)
        try:
            if not group.is_done and group.records:
                _write_group(log)
        finally:
            leave(log.lock)
    return 0


cdef int _write_group(LogWriter log) except -1:
    cdef CommitGroup group = log.group
    log.group = CommitGroup.__new__(CommitGroup)
    try:
        _write_frame(log, group.records)
    except BaseException as error:
        # The calls that have come meanwhile were made on top of these, so they fail too.
        group.error = error if isinstance(error, Exception) else InterruptedError("another call was interrupted")
        log.error = log.group.error = group.error
        log.group.is_done = log.has_stray_bytes = True
        _try_to_cut(log)
        raise
    finally:
        group.is_done, group.records = True, None
    return 0


cdef int _write_frame(LogWriter log, list records) except -1:
    cdef bytes data = frame(log.marker, log.frame_number, records)
    cdef Py_ssize_t written = os.pwrite(log.descriptor, data, log.end)
    while written < len(data):
        written += os.pwrite(log.descriptor, memoryview(data)[written:], log.end + written)
    _sync(log)
    log.end += written
    log.frame_number += 1
    return 0


cdef inline int _sync(LogWriter log) except -1:
    if log.sync is not None:
        getattr(os, "fdatasync", log.sync)(log.descriptor)
    return 0


cdef int _cut(LogWriter log) except -1:
    """Remove what a failed write has left after the last frame."""
    log.allocated = log.end
    os.ftruncate(log.descriptor, log.end)
    _sync(log)
    log.has_stray_bytes = False
    return 0


cdef int _try_to_cut(LogWriter log) except -1:
    """Cut now if the system allows, so that no crash brings back a call that has raised. Else spoil its frame."""
    try:
        _cut(log)
    except OSError:
        try:
            if os.fstat(log.descriptor).st_size > log.end:
                os.pwrite(log.descriptor, bytes(RECORDS_AT), log.end)
        except OSError:
            pass
    return 0
