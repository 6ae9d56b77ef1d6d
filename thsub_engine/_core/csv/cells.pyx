"""A column of a text file, for the command line, and the plainest forms of numbers and dates in it.

Whatever is not plain is marked as such and left to the command line's own rules, which read plain cells alike.
"""

import numpy as np

cimport cython
from cpython.conversion cimport PyOS_string_to_double
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport ldexp
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libcpp.string cimport string
from libcpp.vector cimport vector

from thsub_engine._core.table.scalars cimport wide


cpdef enum Shape:
    OTHER
    UNMARKED  # a number without a decimal mark, or a date without a zone
    ZONED
    POINT
    COMMA
    POINT_OR_THOUSANDS  # as in 1.234
    COMMA_OR_THOUSANDS


cdef enum:
    EXACT_DIGITS = 15  # so many fit a double, as does ten to their power, and one division then rounds correctly
    WIDE_DIGITS = 18  # so many fit 60 bits, as does ten to their power
    LONGEST_NUMBER = 63

cdef double[EXACT_DIGITS + 1] POWERS = [10.0**power for power in range(EXACT_DIGITS + 1)]
cdef int64_t[WIDE_DIGITS + 1] WHOLE_POWERS = [int("1" + "0" * power) for power in range(WIDE_DIGITS + 1)]
cdef int[13] DAYS_BEFORE = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365]
cdef int EARLIEST = 1678, LATEST = 2261  # int64 nanoseconds reach no further
FIRST_YEAR, LAST_YEAR = EARLIEST, LATEST


@cython.final
cdef class TextCells:
    """Cells, without the white space around them."""

    def __cinit__(self, texts=()):
        cdef bytes encoded
        self.starts.push_back(0)
        for text in texts:
            encoded = str.encode(text, "utf-8", "backslashreplace")
            self.append(<const char*>encoded, <const char*>encoded + len(encoded))

    @staticmethod
    def cut(const uint8_t[::1] data not None, const int64_t[::1] offsets not None):
        """The cells between each offset and the next in UTF-8 text."""
        cdef TextCells cells = TextCells()
        cdef const char* text = b""
        cdef Py_ssize_t at
        if data.shape[0]:
            text = <const char*>&data[0]
        for at in range(offsets.shape[0] - 1):
            if not 0 <= offsets[at] <= offsets[at + 1] <= data.shape[0]:
                raise ValueError("an offset is out of order, or outside the text")
            cells.append(text + offsets[at], text + offsets[at + 1])
        return cells

    cdef int append(self, const char* start, const char* stop) except -1:
        while start < stop and is_space(start[0]):
            start += 1
        while start < stop and is_space((stop - 1)[0]):
            stop -= 1
        self.data.append(start, <size_t>(stop - start))
        self.data.push_back(0)
        self.starts.push_back(self.data.size())
        return 0

    cdef void keep(self, size_t count) noexcept:
        """Drop the cells after the first `count`."""
        self.starts.resize(count + 1)
        self.data.resize(self.starts.back())

    def __len__(self):
        return self.starts.size() - 1

    def __getitem__(self, Py_ssize_t at):
        if not 0 <= at < <Py_ssize_t>self.starts.size() - 1:
            raise IndexError(at)
        return text_at(self, at)

    def texts(self):
        """The cells as an array of objects."""
        texts = np.empty(len(self), dtype=object)
        cdef object[::1] items = texts
        cdef size_t at
        for at in range(self.starts.size() - 1):
            items[at] = text_at(self, at)
        return texts

    def identities(self):
        """Values that are equal just where the cells are: short ASCII as a number, and the rest as its text."""
        numbers = np.zeros(len(self), dtype=np.int64)
        cdef int64_t[::1] packed = numbers
        cdef size_t at
        for at in range(self.starts.size() - 1):
            packed[at] = pack(first(self, at), end(self, at))
        if numbers.all():
            return numbers
        mixed = np.empty(len(self), dtype=object)
        cdef object[::1] items = mixed
        for at in range(self.starts.size() - 1):
            items[at] = <object>packed[at] if packed[at] else text_at(self, at)
        return mixed

    def is_ascii(self):
        cdef uint8_t bits = 0
        cdef size_t at
        for at in range(self.data.size()):
            bits |= <uint8_t>self.data[at]
        return bits < 128

    def among(self, words):
        """A mask of the cells that are one of these lower-case words, whatever the case of their ASCII letters."""
        cdef vector[string] wanted
        for text in words:
            wanted.push_back(str.encode(text, "utf-8", "backslashreplace"))
        cdef bint[256] may_start = [False] * 256
        cdef string cell
        cdef size_t at, i
        for i in range(wanted.size()):
            may_start[<uint8_t>wanted[i].c_str()[0]] = True
        mask = np.zeros(len(self), dtype=np.uint8)
        cdef uint8_t[::1] found = mask
        for at in range(self.starts.size() - 1):
            if may_start[<uint8_t>lower(first(self, at)[0])]:
                cell.clear()
                for i in range(self.starts[at], self.starts[at + 1] - 1):
                    cell.push_back(lower(self.data[i]))
                for i in range(wanted.size()):
                    found[at] |= cell == wanted[i]
        return mask.view(np.bool_)

    def numbers(self):
        """Each cell as a float64, taking a point or comma as its decimal mark, and its `Shape`. Both are read-only."""
        cdef double[::1] values
        cdef uint8_t[::1] shapes
        cdef size_t at
        if self.numbers_read is None:
            arrays = zeros(self, np.float64)
            values, shapes = arrays
            for at in range(self.starts.size() - 1):
                shapes[at] = read_number(first(self, at), end(self, at), &values[at])
            arrays[0].flags.writeable = arrays[1].flags.writeable = False
            self.numbers_read = arrays
        return self.numbers_read

    def integers(self):
        """Each cell as an int64, and its `Shape`."""
        arrays = zeros(self, np.int64)
        cdef int64_t[::1] values = arrays[0]
        cdef uint8_t[::1] shapes = arrays[1]
        cdef size_t at
        for at in range(self.starts.size() - 1):
            shapes[at] = read_integer(first(self, at), end(self, at), &values[at])
        return arrays

    def dates(self, order=None):
        """Each cell as nanoseconds since 1970, and its `Shape`. The year comes first, or last after "dmy" or "mdy"."""
        arrays = zeros(self, np.int64)
        cdef int64_t[::1] values = arrays[0]
        cdef uint8_t[::1] shapes = arrays[1]
        cdef int month_at = 1 if order == "dmy" else 0 if order == "mdy" else -1
        cdef size_t at
        for at in range(self.starts.size() - 1):
            shapes[at] = read_date(first(self, at), end(self, at), month_at, &values[at])
        return arrays


cdef inline const char* first(TextCells cells, size_t at) noexcept:
    return cells.data.data() + cells.starts[at]


cdef inline const char* end(TextCells cells, size_t at) noexcept:
    return cells.data.data() + cells.starts[at + 1] - 1


cdef str text_at(TextCells cells, size_t at):
    cdef const char* start = first(cells, at)
    cdef const char* stop = end(cells, at)
    cdef str text = PyUnicode_DecodeUTF8(start, stop - start, "replace")
    return text.strip() if start < stop and <uint8_t>(start[0] | (stop - 1)[0]) > 127 else text


cdef inline int64_t pack(const char* at, const char* stop) noexcept:
    """A 1 and then seven bits for each letter, or 0 if those do not fit."""
    cdef uint64_t packed = 1
    if stop - at > 9:
        return 0
    while at < stop:
        if <uint8_t>at[0] > 127:
            return 0
        packed = packed << 7 | <uint8_t>at[0]
        at += 1
    return <int64_t>packed


cdef tuple zeros(TextCells cells, dtype):
    return np.zeros(len(cells), dtype=dtype), np.zeros(len(cells), dtype=np.uint8)


cdef inline char lower(char letter) noexcept:
    return letter + 32 if c'A' <= letter <= c'Z' else letter


cdef inline bint take(const char** at, char wanted) noexcept:
    cdef bint found = at[0][0] == wanted
    at[0] += found
    return found


cdef inline bint take_sign(const char** at) noexcept:
    """Whether it was a minus."""
    return not take(at, c'+') and take(at, c'-')


cdef inline Py_ssize_t take_digits(const char** at, uint64_t* value) noexcept:
    """Appends digits to `value`, which wraps around after 19, and returns how many there were."""
    cdef const char* start = at[0]
    while c'0' <= at[0][0] <= c'9':
        value[0] = 10 * value[0] + (at[0][0] - c'0')
        at[0] += 1
    return at[0] - start


cdef Shape read_integer(const char* at, const char* stop, int64_t* value) noexcept:
    cdef uint64_t size = 0
    cdef bint negative = take_sign(&at)
    if not 1 <= take_digits(&at, &size) <= 19 or at != stop or size > <uint64_t>INT64_MAX:
        return OTHER
    value[0] = -<int64_t>size if negative else <int64_t>size
    return UNMARKED


cdef int read_number(const char* start, const char* stop, double* value) except -1:
    cdef const char* at = start
    cdef uint64_t digits = 0, exponent = 0
    cdef bint negative = take_sign(&at)
    cdef bint may_group = at[0] != c'0'
    cdef Py_ssize_t whole = take_digits(&at, &digits)
    cdef Shape shape = POINT if take(&at, c'.') else COMMA if take(&at, c',') else UNMARKED
    cdef Py_ssize_t decimals = take_digits(&at, &digits)
    if whole + decimals == 0 or stop - start > LONGEST_NUMBER:
        return OTHER
    if take(&at, c'e') or take(&at, c'E'):
        take_sign(&at)
        if not take_digits(&at, &exponent) or at != stop:
            return OTHER
        value[0] = read_long_number(start, stop)
        return shape
    if at != stop or (shape == UNMARKED and whole > EXACT_DIGITS):
        return OTHER
    if whole + decimals > WIDE_DIGITS:
        value[0] = read_long_number(start, stop)
    elif whole + decimals > EXACT_DIGITS:
        value[0] = -scaled_down(digits, decimals) if negative else scaled_down(digits, decimals)
    else:
        value[0] = (-<double>digits if negative else <double>digits) / POWERS[decimals]
    if may_group and 1 <= whole <= 3 and decimals == 3:
        return POINT_OR_THOUSANDS if shape == POINT else COMMA_OR_THOUSANDS
    return shape


cdef inline double scaled_down(uint64_t digits, Py_ssize_t decimals) noexcept:
    """`digits / 10**decimals`, rounded correctly: the quotient has over 60 bits, and its last stands for any rest."""
    cdef int shift = 64
    cdef wide top = <wide>digits << shift, power = WHOLE_POWERS[decimals]
    while top and top >> 122 == 0:
        top <<= 4
        shift += 4
    cdef wide quotient = top // power
    return ldexp(<double>(quotient | (quotient * power != top)), -shift)


cdef double read_long_number(const char* start, const char* stop) except? -1:
    cdef char[LONGEST_NUMBER + 1] text
    cdef Py_ssize_t i
    for i in range(stop - start + 1):
        text[i] = c'.' if start[i] == c',' else start[i]
    return PyOS_string_to_double(text, NULL, NULL)


cdef inline int take_field(const char** at, Py_ssize_t least_digits, int most) noexcept:
    """A number of up to two digits, or -1."""
    cdef uint64_t value = 0
    return <int>value if least_digits <= take_digits(at, &value) <= 2 and <int>value <= most else -1


cdef inline bint take_day(const char** at, int month_at, int64_t* days) noexcept:
    """If the year is last, `month_at` says whether the month is first (0) or second (1), or that it is not known."""
    cdef uint64_t[3] parts = [0, 0, 0]
    cdef Py_ssize_t[3] widths
    cdef int i
    for i in range(3):
        if i and not (take(at, c'-') or take(at, c'/') or take(at, c'.')):
            return False
        widths[i] = take_digits(at, &parts[i])
    if widths[0] == 4 and widths[1] <= 2 and widths[2] <= 2:
        return count_days(<int>parts[0], <int>parts[1], <int>parts[2], days)
    if month_at >= 0 and widths[0] <= 2 and widths[1] <= 2 and widths[2] == 4:
        return count_days(<int>parts[2], <int>parts[month_at], <int>parts[1 - month_at], days)
    return False


cdef inline bint count_days(int year, int month, int day, int64_t* days) noexcept:
    if not (EARLIEST <= year <= LATEST and 1 <= month <= 12):
        return False
    cdef bint leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    cdef int leaps = (year - 1) // 4 - (year - 1) // 100 + (year - 1) // 400 - 477  # 477 of them came before 1970
    days[0] = 365 * (year - 1970) + leaps + DAYS_BEFORE[month - 1] + (leap and month > 2) + day - 1
    return 1 <= day <= DAYS_BEFORE[month] - DAYS_BEFORE[month - 1] + (leap and month == 2)


cdef inline int take_minutes(const char** at, Py_ssize_t least_digits) noexcept:
    """HH:MM as minutes, or -1."""
    cdef int hour = take_field(at, least_digits, 23)
    cdef int minute = take_field(at, 2, 59) if take(at, c':') else -1
    return -1 if hour < 0 or minute < 0 else 60 * hour + minute


cdef Shape read_date(const char* at, const char* stop, int month_at, int64_t* value) noexcept:
    cdef int64_t days = 0, minutes = 0, seconds = 0, offset = 0
    cdef uint64_t fraction = 0
    cdef Py_ssize_t decimals = 9
    cdef Shape shape = UNMARKED
    cdef bint behind = False
    if not take_day(&at, month_at, &days):
        return OTHER
    if take(&at, c'T') or take(&at, c' '):
        minutes = take_minutes(&at, 1)
        if take(&at, c':'):
            seconds = take_field(&at, 2, 59)
            if take(&at, c'.'):
                decimals = take_digits(&at, &fraction)
        if take(&at, c'Z'):
            shape = ZONED
        elif at[0] == c'+' or at[0] == c'-':
            behind = take_sign(&at)
            offset, shape = take_minutes(&at, 2), ZONED
    if at != stop or minutes < 0 or seconds < 0 or offset < 0 or not 1 <= decimals <= 9:
        return OTHER
    minutes += 1440 * days + (offset if behind else -offset)
    value[0] = (60 * minutes + seconds) * 1_000_000_000 + <int64_t>fraction * WHOLE_POWERS[9 - decimals]
    return shape
