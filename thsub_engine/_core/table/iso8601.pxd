from libc.stdint cimport int64_t


cdef struct IsoTime:
    int64_t seconds     # since 1970; in UTC if `zoned`
    int nanoseconds     # within that second
    bint zoned


cdef bint parse_iso(const char* at, const char* stop, IsoTime* time) noexcept nogil


cdef inline int64_t days_since_1970(int64_t year, int64_t month, int64_t day) noexcept nogil:
    """The Gregorian date as a count of days. Years are counted from March, which puts the leap day last."""
    cdef int64_t months = (month + 9) % 12, years = year - (month <= 2)
    cdef int64_t leap_days = years // 4 - years // 100 + years // 400
    # Five months from March have 153 days, and 1970-01-01 is day 719,469 of this count.
    return 365 * years + leap_days + (153 * months + 2) // 5 + day - 719_469


cdef inline bint take(const char** at, char wanted) noexcept nogil:
    """Step over the next character if it is this one, and return whether it was."""
    cdef bint found = at[0][0] == wanted
    at[0] += found
    return found


cdef inline bint is_digit(char letter) noexcept nogil:
    return c'0' <= letter <= c'9'
