"""Runs the tasks of one job on several threads.

Threads are started for a job and joined before it returns. There is no pool, so a forked child has nothing to
repair, and the caller decides whether a job is worth the tens of microseconds that a start costs.
"""

import os
import warnings

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from thsub_engine._core.util.tuning cimport sized


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t* thread, const void* attributes, void* (*start)(void*) noexcept nogil, void* argument)
    int pthread_join(pthread_t thread, void** result)


cdef extern from "Python.h" nogil:
    bint PyGILState_Check()


cdef extern from * nogil:
    """
    static thread_local bool thsub_in_job = false;
    static thread_local int64_t thsub_last_check = 0;
    """
    bint in_job "thsub_in_job"
    int64_t last_check "thsub_last_check"


cdef enum:
    MOST_THREADS = 256
    CHECK_EVERY_MS = 100
    STRETCH = 8192
    LEAST_SHARE_NS = 200_000


cdef cppclass Job:
    Task task
    void* context
    Py_ssize_t tasks
    atomic[Py_ssize_t] handed_out
    atomic[int] joined
    atomic[int] failures


cdef struct RowsJob:
    RowsTask task
    void* context
    Py_ssize_t rows
    Py_ssize_t stretch


def _default_count():
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("THSUB_NUM_THREADS", "").strip()
    if cap.isdecimal() and int(cap) > 0:
        available = min(available, int(cap))
    elif cap:
        warnings.warn(f"THSUB_NUM_THREADS={cap!r} is ignored: it must be a whole number from 1", RuntimeWarning)
    return min(available, MOST_THREADS)


cdef int allowed = _default_count()
cdef atomic[int64_t] started
started.store(0)


def set_thread_count(count):
    """Use `count` threads, however many CPUs there are; None reads the CPUs and THSUB_NUM_THREADS again."""
    global allowed
    allowed = _default_count() if count is None else max(1, min(count, MOST_THREADS))


def get_thread_count():
    return allowed


def threads_started():
    """How many threads this process's jobs have started so far."""
    return started.load()


cdef int thread_count() noexcept nogil:
    """How many workers a job started here may have: 1 inside another job."""
    return 1 if in_job else allowed


cdef int workers_for(Py_ssize_t nanoseconds) noexcept nogil:
    """How many workers are worth starting for a job that would take one about this long."""
    return max(1, min(thread_count(), nanoseconds // sized(LEAST_SHARE_NS, 50)))


cdef int run_parallel(Task task, void* context, Py_ssize_t tasks, int workers) except -1 nogil:
    """Run `task` for each index below `tasks`, in rising order of start.

    The caller is worker 0. After a failure no further task starts; the caller's own exception is raised as it is,
    and another worker's as a MemoryError.
    """
    cdef Py_ssize_t index
    if workers > 1 and tasks > 1 and not in_job:
        if not PyGILState_Check():
            return _run_on_threads(task, context, tasks, min(workers, tasks))
        with gil:  # which the caller holds, and a starting thread needs
            with nogil:
                return _run_on_threads(task, context, tasks, min(workers, tasks))
    for index in range(tasks):
        task(context, index, 0)
    return 0


cdef int run_over_rows(RowsTask task, void* context, Py_ssize_t rows, Py_ssize_t nanoseconds) except -1 nogil:
    """Cover `rows` with stretches, on as many threads as a job of about this length is worth."""
    cdef RowsJob job = RowsJob(task, context, rows, sized(STRETCH, 5))
    if rows <= job.stretch:
        return task(context, 0, rows)
    return run_parallel(_run_stretch, &job, (rows + job.stretch - 1) // job.stretch, workers_for(nanoseconds))


cdef int _run_stretch(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef RowsJob* job = <RowsJob*>context
    job.task(job.context, index * job.stretch, min((index + 1) * job.stretch, job.rows))
    return check_interrupt()


cdef int check_interrupt() except -1 nogil:
    """Raise a pending KeyboardInterrupt. Taking the GIL can mean waiting for it, so most calls do nothing."""
    global last_check
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    cdef int64_t milliseconds = <int64_t>now.tv_sec * 1000 + now.tv_nsec // 1_000_000
    if milliseconds - last_check >= CHECK_EVERY_MS:
        last_check = milliseconds
        with gil:
            PyErr_CheckSignals()
    return 0


cdef int _run_on_threads(Task task, void* context, Py_ssize_t tasks, int workers) except -1 nogil:
    global in_job
    cdef Job job
    cdef vector[pthread_t] threads
    cdef int running = 0, i
    job.task, job.context, job.tasks = task, context, tasks
    job.handed_out.store(0)
    job.joined.store(1)
    job.failures.store(0)
    threads.resize(workers - 1)
    while running < workers - 1 and pthread_create(&threads[running], NULL, _help, &job) == 0:
        running += 1
    started.fetch_add(running)
    in_job = True
    try:
        _work(&job, 0)
    finally:
        in_job = False
        job.handed_out.store(tasks)
        for i in range(running):
            pthread_join(threads[i], NULL)
    if job.failures.load():
        raise MemoryError
    return 0


cdef int _work(Job* job, int worker) except -1 nogil:
    cdef Py_ssize_t index = job.handed_out.fetch_add(1)
    while index < job.tasks:
        job.task(job.context, index, worker)
        index = job.handed_out.fetch_add(1)
    return 0


cdef void* _help(void* argument) noexcept nogil:
    global in_job, last_check
    cdef Job* job = <Job*>argument
    in_job = True
    last_check = 1LL << 62  # only the main thread receives signals
    # This gives the thread a Python state, in which an exception can live until it is caught here.
    with gil:
        try:
            with nogil:
                _work(job, job.joined.fetch_add(1))
        except BaseException:
            job.failures.fetch_add(1)
            job.handed_out.store(job.tasks)
    return NULL
