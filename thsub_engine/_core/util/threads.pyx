"""Runs the tasks of one job on several threads.

Threads are started for a job and joined before it returns. There is no pool, so a forked child has nothing to
repair. A start costs tens of microseconds, so callers ask `workers_for` whether their job is worth it.
"""

import os
import warnings

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from libc.stdint cimport INT64_MAX, int64_t
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from thsub_engine._core.util.tuning cimport sized

from thsub_engine._core.util.cpus import usable_cpus


cdef extern from "<thread>" namespace "std" nogil:
    cppclass thread:
        void join()


cdef extern from "Python.h" nogil:
    bint PyGILState_Check()


cdef extern from "util/platform.h" namespace "thsub" nogil:
    # The calling thread's own T, zeroed at first.
    T* per_thread[T]()
    # Appends a thread that calls `work(argument)`. False if the system refuses one.
    bint try_start(vector[thread]& threads, void (*work)(void*) noexcept nogil, void* argument) except +


cdef enum:
    MOST_THREADS = 256
    CHECK_EVERY_MS = 100        # for Ctrl-C
    ROWS_A_TASK = 8192          # in `run_over_rows`
    LEAST_SHARE_NS = 200_000    # of work, for which it pays to start a thread


cdef struct ThreadState:
    bint in_job
    int64_t last_check          # for Ctrl-C, in milliseconds


cdef cppclass ParallelJob:
    Task task
    void* context
    Py_ssize_t tasks
    atomic[Py_ssize_t] next_task
    atomic[int] next_worker
    PyObject* error             # the first exception of a started thread, or NULL; guarded by the GIL


cdef struct RowsJob:
    RowsTask task
    void* context
    Py_ssize_t rows
    Py_ssize_t rows_a_task


def _default_count():
    available = usable_cpus()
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


def run_in_parallel(function, Py_ssize_t tasks, int workers):
    """Call `function(index, worker)` for each task of a job. For tests."""
    run_parallel(_call_function, <void*>function, tasks, workers)


cdef int _call_function(void* function, Py_ssize_t index, int worker) except -1 nogil:
    with gil:
        (<object>function)(index, worker)
    return 0


cdef int thread_count() noexcept nogil:
    """How many workers a job started here may have: 1 inside another job."""
    return 1 if per_thread[ThreadState]().in_job else allowed


cdef int workers_for(Py_ssize_t nanoseconds) noexcept nogil:
    """How many workers are worth starting for a job that would take one about this long."""
    return max(1, min(thread_count(), nanoseconds // sized(LEAST_SHARE_NS, 50)))


cdef int run_parallel(Task task, void* context, Py_ssize_t tasks, int workers) except -1 nogil:
    """Run `task` for each index below `tasks`, in rising order of start.

    The caller is worker 0. After a task raises, no further one starts, and its exception is raised here.
    """
    cdef Py_ssize_t index
    if workers > 1 and tasks > 1 and not per_thread[ThreadState]().in_job:
        if not PyGILState_Check():
            return _run_on_threads(task, context, tasks, min(workers, tasks))
        with gil:  # the caller holds the GIL, and must give it up since a starting thread needs it
            with nogil:
                return _run_on_threads(task, context, tasks, min(workers, tasks))
    for index in range(tasks):
        task(context, index, 0)
    return 0


cdef int run_over_rows(RowsTask task, void* context, Py_ssize_t rows, Py_ssize_t nanoseconds) except -1 nogil:
    """Run `task` over all rows, in parts, on as many threads as a job of about this duration is worth."""
    cdef RowsJob job = RowsJob(task, context, rows, sized(ROWS_A_TASK, 5))
    if rows <= job.rows_a_task:
        return task(context, 0, rows)
    return run_parallel(_run_rows, &job, (rows - 1) // job.rows_a_task + 1, workers_for(nanoseconds))


cdef int _run_rows(void* context, Py_ssize_t index, int worker) except -1 nogil:
    cdef RowsJob* job = <RowsJob*>context
    job.task(job.context, index * job.rows_a_task, min((index + 1) * job.rows_a_task, job.rows))
    return check_interrupt()


cdef int check_interrupt() except -1 nogil:
    """Raise a pending KeyboardInterrupt. Taking the GIL can mean waiting for it, so most calls do nothing."""
    cdef ThreadState* state = per_thread[ThreadState]()
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    cdef int64_t milliseconds = <int64_t>now.tv_sec * 1000 + now.tv_nsec // 1_000_000
    if milliseconds - state.last_check >= CHECK_EVERY_MS:
        state.last_check = milliseconds
        with gil:
            PyErr_CheckSignals()
    return 0


cdef int _run_on_threads(Task task, void* context, Py_ssize_t tasks, int workers) except -1 nogil:
    cdef ParallelJob job
    cdef vector[thread] threads
    cdef size_t i
    cdef bint has_failed = True
    job.task, job.context, job.tasks = task, context, tasks
    job.error = NULL
    job.next_task.store(0)
    job.next_worker.store(1)
    per_thread[ThreadState]().in_job = True
    try:
        while <int>threads.size() < workers - 1 and try_start(threads, _work_on_started_thread, &job):
            started.fetch_add(1)
        _work(&job, 0)
        has_failed = False
    finally:
        per_thread[ThreadState]().in_job = False
        job.next_task.store(tasks)
        for i in range(threads.size()):
            threads[i].join()
        if job.error != NULL:
            _take_error(&job, not has_failed)  # the caller's own exception, which may be Ctrl-C, comes first
    return 0


cdef int _take_error(ParallelJob* job, bint raise_it) except -1 with gil:
    error = <object>job.error
    Py_DECREF(error)
    if raise_it:
        raise error
    return 0


cdef int _work(ParallelJob* job, int worker) except -1 nogil:
    cdef Py_ssize_t index = job.next_task.fetch_add(1)
    while index < job.tasks:
        job.task(job.context, index, worker)
        index = job.next_task.fetch_add(1)
    return 0


cdef void _work_on_started_thread(void* argument) noexcept with gil:
    """Taking the GIL gives the thread a Python state, in which an exception can live until it is caught here."""
    cdef ParallelJob* job = <ParallelJob*>argument
    per_thread[ThreadState]()[0] = ThreadState(True, INT64_MAX)  # never check: only the main thread gets signals
    try:
        with nogil:
            _work(job, job.next_worker.fetch_add(1))
    except BaseException as error:
        job.next_task.store(job.tasks)
        if job.error == NULL:
            Py_INCREF(error)
            job.error = <PyObject*>error
