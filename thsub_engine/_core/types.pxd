# The types that the store, timeline, router, operators and change log have in common.

from libc.stdint cimport int32_t, int64_t
from libcpp.vector cimport vector

# Where the store keeps a row. Slots are small numbers, and are used again after their rows have left.
ctypedef int32_t slot_t
# A registered query. Ids are small numbers, and are used again after `unsubscribe`.
ctypedef int32_t query_t
# Stands for a value of a key, group or category while some row or query holds that value.
ctypedef int32_t code_t

cdef extern from "<cstdint>":
    # The expiry of every row of an engine without a window.
    const int64_t NEVER "INT64_MAX"

cdef enum:
    NO_SLOT = -1
    MISSING_CODE = 0


# The three structs below stay at one address, but the arrays in them move between steps as the store grows.

cdef struct RowFacts:
    Py_ssize_t capacity     # every slot is below this
    const int64_t* tie_break  # of equal scores, the lower ranks first; distinct among the rows of one window
    const int64_t* expiry   # the step in which the row departs, unless it is replaced or deleted first
    bint keyed              # if false, no row departs before its expiry
    bint windowed           # if false, every expiry is NEVER


cdef struct Numbers:
    const double* values    # by slot; NaN where missing
    const int32_t* rests    # by slot, in columns that a Range tests: what float64 lost of the value; see conditions.pxd
    bint has_gaps           # false only if no value has ever been missing


cdef struct Codes:
    const code_t* codes     # by slot


# One window's net movement of rows. No slot is in both lists. A departing row's values are still readable.
# Arrivals tend to come in order of `_seq`, and departures in order of arrival, but neither is promised.
cdef struct Step:
    int64_t now             # never decreases; a departure is early if its expiry is after this
    const slot_t* arrivals
    Py_ssize_t arrived
    const slot_t* departures
    Py_ssize_t departed
    bint loading            # the arrivals are a whole window, of any expiries, for an empty operator; no change is read
    bint one_expiry         # the arrivals are known to expire together
    const double* reported  # by query: the value that a sum last announced, or NaN for none


cdef struct Change:
    query_t query
    slot_t slot             # NO_SLOT for a sum's one row
    double score            # NaN in a query without scores; a sum's value


# What one thread's operators write in a step, in any order. It must be net: the exact difference of two answers.
cdef cppclass Output:
    vector[Change] removed
    vector[Change] added
    vector[slot_t] skipped  # arrivals that took no part in a query, for a missing value or a NaN score
    int64_t dominance_tests
