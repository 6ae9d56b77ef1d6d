"""Parses ISO 8601 dates and times, for the library and the command alike.

    date    2026-03-04   20260304   2026-W10-3   2026W103   2026-W10
    time    10   10:30   10:30:00   10:30:00.25   103000,25       after `T`, `t` or a space
    zone    Z   z   +01   +01:00   +0100   -00:44:30              after a time, and at most one space

`datetime.fromisoformat` will not do: it drops nanoseconds, differs between Pythons, and takes any character for the
`T`, so that it reads the zone in `2026-03-04-05:00` as a time.
"""

cdef enum:
    INVALID = -1
    SECONDS_A_DAY = 86_400


cdef bint parse_iso(const char* at, const char* stop, IsoTime* time) noexcept nogil:
    """Fill `time`, and return whether all of the text is valid. A NUL must stand at `stop`."""
    cdef int64_t days = 0
    cdef int seconds = 0, offset = 0, sign
    time.nanoseconds, time.zoned = 0, False
    if not take_date(&at, &days):
        return False
    if take(&at, c'T') or take(&at, c't') or take(&at, c' '):
        seconds = take_time(&at, &time.nanoseconds)
        time.zoned = at != stop
    if time.zoned:
        take(&at, c' ')
        if not (take(&at, c'Z') or take(&at, c'z')):
            sign = 1 if take(&at, c'+') else -1 if take(&at, c'-') else 0
            offset = take_time(&at, NULL)
            if sign == 0 or offset == INVALID:
                return False
            offset *= sign
    time.seconds = days * SECONDS_A_DAY + seconds - offset
    return at == stop and seconds != INVALID


cdef inline bint take_date(const char** at, int64_t* days) noexcept nogil:
    cdef int year = take_number(at, 4, 9999)
    cdef bint dashes = take(at, c'-')
    if year < 1:
        return False
    if take(at, c'W'):
        return take_week_date(at, year, dashes, days)
    cdef int month = take_number(at, 2, 12)
    if month < 1 or take(at, c'-') != dashes:
        return False
    cdef int day = take_number(at, 2, 31)
    days[0] = days_since_1970(year, month, day)
    return 1 <= day <= 28 or (day > 28 and days[0] < days_since_1970(year + month // 12, month % 12 + 1, 1))


cdef bint take_week_date(const char** at, int year, bint dashes, int64_t* days) noexcept nogil:
    """Read what follows the `W`. Without a weekday it is the week's Monday."""
    cdef int week = take_number(at, 2, 53), weekday = 1
    if take(at, c'-') if dashes else is_digit(at[0][0]):
        weekday = take_number(at, 1, 7)
    days[0] = first_monday(year) + 7 * (week - 1) + weekday - 1
    return week >= 1 and weekday >= 1 and days[0] < first_monday(year + 1)


cdef inline int64_t first_monday(int year) noexcept nogil:
    """The start of week 1, which is the week of 4 January."""
    cdef int64_t fourth = days_since_1970(year, 1, 4)
    return fourth - (fourth - days_since_1970(1, 1, 1)) % 7  # the calendar starts on a Monday


cdef inline int take_time(const char** at, int* nanoseconds) noexcept nogil:
    """Read a time of day or a zone's offset as seconds, or INVALID. Only with `nanoseconds` may it have a fraction."""
    cdef int hour = take_number(at, 2, 23), minute = 0, second = 0
    cdef bint colons = take(at, c':')
    if colons or is_digit(at[0][0]):
        minute = take_number(at, 2, 59)
        if take(at, c':') if colons else is_digit(at[0][0]):
            second = take_number(at, 2, 59)
            if nanoseconds != NULL and (take(at, c'.') or take(at, c',')) and not take_fraction(at, nanoseconds):
                return INVALID
    return INVALID if min(hour, minute, second) == INVALID else 3600 * hour + 60 * minute + second


cdef inline bint take_fraction(const char** at, int* nanoseconds) noexcept nogil:
    """Add a second's decimals to `nanoseconds`. Those past the ninth are dropped."""
    cdef const char* start = at[0]
    cdef int worth = 1_000_000_000
    while is_digit(at[0][0]):
        worth //= 10
        nanoseconds[0] += worth * (at[0][0] - c'0')
        at[0] += 1
    return at[0] > start


cdef inline int take_number(const char** at, int digits, int most) noexcept nogil:
    """Read a number of exactly so many digits, or INVALID."""
    cdef int value = 0
    for _ in range(digits):
        if not is_digit(at[0][0]):
            return INVALID
        value = 10 * value + (at[0][0] - c'0')
        at[0] += 1
    return value if value <= most else INVALID
