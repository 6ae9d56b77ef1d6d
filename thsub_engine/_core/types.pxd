# The types that the store, timeline, router, operators and change log share.

from cpython.ref cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t
from libcpp.vector cimport vector

# Where the store keeps a row. Slots are small numbers, and are reused after their rows have left.
ctypedef int32_t slot_t
# A registered query. Ids are small numbers, and are reused after `unsubscribe`.
ctypedef int32_t query_t
# A dictionary code: it stands for a value of a key, group or category while some row or query holds that value.
ctypedef int32_t code_t

cdef extern from "<cstdint>":
    # The expiry of every row of an engine without a window.
    const int64_t NEVER "INT64_MAX"

cdef enum:
    NO_SLOT = -1
    MISSING_CODE = 0    # the dictionary code of a missing value


# The next three structs are the operators' view of the store. Each stays at one address, but its arrays move between
# steps as the store grows.

cdef struct RowFacts:
    Py_ssize_t capacity         # every slot is below this
    const int64_t* tie_break    # by slot: among equal scores the lower ranks first; distinct within a window
    const int64_t* expiry       # by slot: the step in which the row departs, unless it is replaced or deleted first
    const uint8_t* is_early     # by slot, or NULL: of the rows of one expiry, those alike here depart together
    bint keyed                  # if false, no row departs before its expiry
    bint windowed               # if false, every expiry is NEVER


cdef struct Numbers:
    const double* values    # by slot; NaN where missing
    const int32_t* rests    # by slot, or NULL: what float64 lost of the value; see conditions.pxd and order_column.pyx
    PyObject** texts        # by slot, or NULL: in an OrderColumn, the text of each value whose rest is odd
    bint has_gaps           # false only if no value has ever been missing


cdef struct Codes:
    const code_t* codes     # by slot


# The rows that enter and leave from one closed window to the next; without a window, in one call.
# No slot is in both lists. A departing row's values are still readable.
# Arrivals tend to come in order of `_seq`, and departures in order of arrival, but neither is promised.
cdef struct Step:
    int64_t now             # the step's number, which never decreases; a departure is early if its expiry is after this
    const slot_t* arrivals
    Py_ssize_t arrived      # how many
    const slot_t* departures
    Py_ssize_t departed     # how many
    bint loading            # an empty operator is given a whole window, of any expiries, and its output is ignored
    bint one_expiry         # the arrivals are known to expire together
    const double* announced  # by query: the value that a sum last announced, or NaN for none


# A row that enters or leaves one query's answer.
cdef struct Change:
    query_t query
    slot_t slot             # NO_SLOT for a sum's one row
    double score            # NaN in a query without scores; a sum's value


# What one thread's operators write in a step, in any order. It must be net: the exact difference of two answers.
cdef cppclass Output:
    vector[Change] removed
    vector[Change] added
    vector[slot_t] skipped  # arrivals that took no part in a query, for a missing value or a NaN score
    int64_t dominance_tests  # for `Engine.stats`
