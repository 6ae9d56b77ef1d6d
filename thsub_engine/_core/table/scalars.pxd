from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

cdef extern from *:
    # Holds any time exactly: nanoseconds of any year, or an int64 with six decimals.
    ctypedef long long wide "__int128"


# What sort of value something is, whatever its Python type.
cdef enum Family:
    MISSING     # None, NaN, NaT and the like
    REAL
    INTEGER
    HUGE        # an integer past 126 bits
    INSTANT     # a naive date-time or a date
    ZONED       # a date-time with a zone
    DURATION
    TEXT
    OTHER       # any other object that can be hashed
    UNHASHABLE


# A mask of families has the bit `1 << family` for each, and these.
cdef enum:
    FLOAT32_BIT = 1 << 10            # in place of REAL's, as is the next
    FLOAT16_BIT = 1 << 11
    TUPLE_BIT = 1 << 12              # a tuple or a frozenset; beside OTHER's
    BEGAN_WITH_NUMBER_BIT = 1 << 13  # the column's first value was a number or a time
    BEGAN_WITH_TEXT_BIT = 1 << 14    # it was anything else


# A value's family and exact size, whatever type it came in.
cdef struct Reading:
    Family family
    double real     # REAL; for HUGE, the nearest float
    wide whole      # INTEGER; nanoseconds for times; for HUGE, the sign of what `real` lost


# A tag says how to read a cell's 64-bit word. Those past the fixed ones are handed out as dtypes come.
cdef enum:
    NONE_TAG
    OBJECT_TAG
    FLOAT_TAG
    INT_TAG
    BOOL_TAG
    DATETIME_TAG    # naive, in microseconds
    FLOAT32_TAG
    FLOAT16_TAG
    NO_TAG = 255


# What a tag means.
cdef struct Kind:
    Family family
    int64_t nanoseconds     # in one unit of a time; 0 for other values


cdef Kind kinds[256]  # by tag

cdef int tag_for(dtype, zone) except -1
cdef object dtype_of(uint8_t tag)
cdef object zone_of(uint8_t tag)
cdef object box(uint8_t tag, int64_t word)
cdef int64_t wall_microseconds(moment) noexcept
cdef int read_object(value, Reading* reading) except -1
cdef int read_iso_text(text, Reading* reading) except -1

cdef extern from "<cstdint>":
    const int64_t NOT_A_TIME "INT64_MIN"


cdef inline double as_real(int64_t word) noexcept nogil:
    cdef double real
    memcpy(&real, &word, 8)
    return real


cdef inline int64_t as_word(double real) noexcept nogil:
    cdef int64_t word
    memcpy(&word, &real, 8)
    return word


cdef inline double nearest_float(wide whole) noexcept nogil:
    """`<double>whole`. From 64 bits that is one instruction, and from 128 a slow call."""
    return <double><int64_t>whole if whole == <int64_t>whole else <double>whole


cdef inline wide whole_part(double real) noexcept nogil:
    """`<wide>real`, likewise."""
    return <wide><int64_t>real if -2.0**63 <= real < 2.0**63 else <wide>real


cdef inline wide floor_divide(wide dividend, wide divisor) noexcept nogil:
    """Divide by a positive number, rounding down. C's division rounds towards zero, and is slow on 128 bits."""
    cdef wide quotient
    if dividend == <int64_t>dividend and divisor == <int64_t>divisor:
        quotient = <int64_t>dividend // <int64_t>divisor
    else:
        quotient = dividend // divisor
    return quotient - (quotient * divisor > dividend)
