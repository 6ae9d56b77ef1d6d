# One part of a parallel job. No two tasks run at once with the same `worker`, so it can index scratch space.
ctypedef int (*Task)(void* context, Py_ssize_t index, int worker) except -1 nogil

# One part of a job over rows: those from `start` up to `stop`.
ctypedef int (*RowsTask)(void* context, Py_ssize_t start, Py_ssize_t stop) except -1 nogil

cdef int thread_count() noexcept nogil
cdef int workers_for(Py_ssize_t nanoseconds) noexcept nogil
cdef int run_parallel(Task task, void* context, Py_ssize_t tasks, int workers) except -1 nogil
cdef int run_over_rows(RowsTask task, void* context, Py_ssize_t rows, Py_ssize_t nanoseconds) except -1 nogil
cdef int check_interrupt() except -1 nogil
