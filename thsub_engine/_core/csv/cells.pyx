"""Holds a column of text cells, and converts the common forms of numbers and dates in it.

Any other cell is marked OTHER, and left to the rules in `cli/reading`. Those give the same value for a common form,
but a run over dates then takes 30 times as long.
"""

import numpy as np

cimport cython
from cpython.conversion cimport PyOS_string_to_double
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.math cimport ldexp
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy
from libcpp.string cimport string
from libcpp.vector cimport vector

from thsub_engine._core.table.iso8601 cimport IsoTime, is_digit, parse_iso, take
from thsub_engine._core.table.scalars cimport wide


# How a cell is written.
cpdef enum CellForm:
    OTHER  # not converted here
    UNMARKED  # a number without a decimal mark, or a date without a zone
    ZONED  # a date with a zone
    POINT  # 1.5
    COMMA  # 1,5
    POINT_OR_THOUSANDS  # 1.234
    COMMA_OR_THOUSANDS  # 1,234


cdef enum:
    EXACT_DIGITS = 15  # so many fit a double, as does ten to their power, and one division then rounds correctly
    WIDE_DIGITS = 18  # so many fit 60 bits, as does ten to their power
    LONGEST_CELL = 63  # bytes in a number or date that is converted here
    PACKED_LETTERS = 9  # so many fit an int64, at seven bits each

cdef double[EXACT_DIGITS + 1] POWERS = [10.0**power for power in range(EXACT_DIGITS + 1)]
cdef int64_t[WIDE_DIGITS + 1] WHOLE_POWERS = [int("1" + "0" * power) for power in range(WIDE_DIGITS + 1)]


@cython.final
cdef class TextCells:
    """A column of cells. With `trim`, the white space around each is dropped."""

    def __cinit__(self, texts=(), bint trim=True):
        cdef bytes encoded
        self.trim = trim
        self.starts.push_back(0)
        for text in texts:
            encoded = str.encode(text, "utf-8", "backslashreplace")
            self.append(<const char*>encoded, <const char*>encoded + len(encoded))

    @staticmethod
    def cut(const uint8_t[::1] data not None, const int64_t[::1] offsets not None, bint trim):
        """Make a column of the UTF-8 text between each offset and the next, as Arrow stores it."""
        cdef TextCells cells = TextCells((), trim)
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
        while self.trim and start < stop and is_space(start[0]):
            start += 1
        while self.trim and start < stop and is_space((stop - 1)[0]):
            stop -= 1
        self.data.append(start, <size_t>(stop - start))
        self.data.push_back(0)
        self.starts.push_back(self.data.size())
        return 0

    cdef int resize(self, size_t count) except -1:
        """Drop the cells after the first `count`, or add empty ones."""
        while self.starts.size() <= count:
            self.append(self.data.data(), self.data.data())
        self.starts.resize(count + 1)
        self.data.resize(self.starts.back())
        return 0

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
        """Stand-ins that are equal exactly where the cells are: short ASCII packed in an integer, or else the text."""
        numbers = np.zeros(len(self), dtype=np.int64)
        cdef int64_t[::1] packed = numbers
        cdef size_t at
        for at in range(self.starts.size() - 1):
            packed[at] = pack(start_of(self, at), end_of(self, at))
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
            if may_start[<uint8_t>lower(start_of(self, at)[0])]:
                cell.clear()
                for i in range(self.starts[at], self.starts[at + 1] - 1):
                    cell.push_back(lower(self.data[i]))
                for i in range(wanted.size()):
                    found[at] |= cell == wanted[i]
        return mask.view(np.bool_)

    def numbers(self):
        """Convert to float64, with a point or comma as the decimal mark. Return read-only values and `CellForm`s."""
        cdef double[::1] values
        cdef uint8_t[::1] forms
        cdef size_t at
        if self.numbers_read is None:
            arrays = zeros(self, np.float64)
            values, forms = arrays
            for at in range(self.starts.size() - 1):
                forms[at] = read_number(start_of(self, at), end_of(self, at), &values[at])
            arrays[0].flags.writeable = arrays[1].flags.writeable = False
            self.numbers_read = arrays
        return self.numbers_read

    def integers(self):
        """Convert to int64. Return the values and `CellForm`s."""
        arrays = zeros(self, np.int64)
        cdef int64_t[::1] values = arrays[0]
        cdef uint8_t[::1] forms = arrays[1]
        cdef size_t at
        for at in range(self.starts.size() - 1):
            forms[at] = read_integer(start_of(self, at), end_of(self, at), &values[at])
        return arrays

    def dates(self, order=None):
        """Convert to nanoseconds since 1970, and `CellForm`s. The year is first, or last under "dmy" or "mdy"."""
        arrays = zeros(self, np.int64)
        cdef int64_t[::1] values = arrays[0]
        cdef uint8_t[::1] forms = arrays[1]
        cdef bint year_last = order in ("dmy", "mdy"), day_first = order == "dmy"
        cdef size_t at
        for at in range(self.starts.size() - 1):
            forms[at] = read_date(start_of(self, at), end_of(self, at), year_last, day_first, &values[at])
        return arrays


cdef inline const char* start_of(TextCells cells, size_t at) noexcept:
    return cells.data.data() + cells.starts[at]


cdef inline const char* end_of(TextCells cells, size_t at) noexcept:
    return cells.data.data() + cells.starts[at + 1] - 1


cdef str text_at(TextCells cells, size_t at):
    cdef const char* start = start_of(cells, at)
    cdef const char* stop = end_of(cells, at)
    cdef str text = PyUnicode_DecodeUTF8(start, stop - start, "replace")
    # `append` trims only ASCII white space.
    return text.strip() if cells.trim and start < stop and <uint8_t>(start[0] | (stop - 1)[0]) > 127 else text


cdef inline int64_t pack(const char* at, const char* stop) noexcept:
    """Pack ASCII text as a 1 bit and then seven bits for each letter. Return 0 if it does not fit."""
    cdef uint64_t packed = 1
    if stop - at > PACKED_LETTERS:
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
    return letter - c'A' + c'a' if c'A' <= letter <= c'Z' else letter


cdef inline bint take_sign(const char** at) noexcept:
    """Step over any sign, and return whether it was a minus."""
    return not take(at, c'+') and take(at, c'-')


cdef inline Py_ssize_t take_digits(const char** at, uint64_t* value) noexcept:
    """Append digits to `value`, which wraps around after 19, and return how many there were."""
    cdef const char* start = at[0]
    while is_digit(at[0][0]):
        value[0] = 10 * value[0] + (at[0][0] - c'0')
        at[0] += 1
    return at[0] - start


cdef CellForm read_integer(const char* at, const char* stop, int64_t* value) noexcept:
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
    cdef bint may_group = at[0] != c'0'  # 0.234 has no thousands
    cdef Py_ssize_t whole = take_digits(&at, &digits)
    cdef CellForm form = POINT if take(&at, c'.') else COMMA if take(&at, c',') else UNMARKED
    cdef Py_ssize_t decimals = take_digits(&at, &digits)
    if whole + decimals == 0 or stop - start > LONGEST_CELL:
        return OTHER
    if take(&at, c'e') or take(&at, c'E'):
        take_sign(&at)
        if not take_digits(&at, &exponent) or at != stop:
            return OTHER
        value[0] = read_long_number(start, stop)
        return form
    if at != stop or (form == UNMARKED and whole > EXACT_DIGITS):
        return OTHER
    if whole + decimals > WIDE_DIGITS:
        value[0] = read_long_number(start, stop)
    elif whole + decimals > EXACT_DIGITS:
        value[0] = -scaled_down(digits, decimals) if negative else scaled_down(digits, decimals)
    else:
        value[0] = (-<double>digits if negative else <double>digits) / POWERS[decimals]
    if may_group and 1 <= whole <= 3 and decimals == 3:
        return POINT_OR_THOUSANDS if form == POINT else COMMA_OR_THOUSANDS
    return form


cdef inline double scaled_down(uint64_t digits, Py_ssize_t decimals) noexcept:
    """Compute `digits / 10**decimals`, rounded correctly.

    The dividend is shifted until the quotient has over 60 bits. Its last bit is set if there is any remainder.
    Against `read_long_number`, this makes a top-k over floats that were written in full 1.4 times as fast.
    """
    cdef int shift = 64
    cdef wide top = <wide>digits << shift, power = WHOLE_POWERS[decimals]
    while top and top >> 122 == 0:
        top <<= 4
        shift += 4
    cdef wide quotient = top // power
    return ldexp(<double>(quotient | (quotient * power != top)), -shift)


cdef double read_long_number(const char* start, const char* stop) except? -1:
    cdef char[LONGEST_CELL + 1] text
    cdef Py_ssize_t i
    for i in range(stop - start + 1):
        text[i] = c'.' if start[i] == c',' else start[i]
    return PyOS_string_to_double(text, NULL, NULL)


cdef CellForm read_date(const char* at, const char* stop, bint year_last, bint day_first, int64_t* value) noexcept:
    cdef IsoTime time
    cdef char[LONGEST_CELL + 4] text  # zeros may be added, and a NUL
    if not parse_iso(at, stop, &time):
        if stop - at > LONGEST_CELL or not parse_iso(text, respell_date(at, stop, year_last, day_first, text), &time):
            return OTHER
    if max(time.seconds, -time.seconds) >= INT64_MAX // 1_000_000_000:
        return OTHER
    value[0] = time.seconds * 1_000_000_000 + time.nanoseconds
    return ZONED if time.zoned else UNMARKED


cdef char* respell_date(const char* at, const char* stop, bint year_last, bint day_first, char* text) noexcept:
    """Write a date such as `4/3/2026 9:05` to `text` as ISO 8601, and return its end. Other cells leave it empty."""
    cdef uint64_t[3] parts = [0, 0, 0]
    cdef Py_ssize_t[3] widths
    cdef int i, year, month, day
    text[0] = 0
    for i in range(3):
        if i and not (take(&at, c'-') or take(&at, c'/') or take(&at, c'.')):
            return text
        widths[i] = take_digits(&at, &parts[i])
    year, month, day = (0, 1, 2) if widths[0] == 4 or not year_last else (2, 1, 0) if day_first else (2, 0, 1)
    if widths[year] != 4 or not 1 <= widths[month] <= 2 or not 1 <= widths[day] <= 2:
        return text
    if at != stop and not (stop - at > 4 and at[0] == c' ' and (at[2] == c':' or at[3] == c':')):  # H:MM or HH:MM
        return text
    cdef uint64_t digits = parts[year] * 10_000 + parts[month] * 100 + parts[day]
    for i in range(7, -1, -1):
        text[i], digits = c'0' + digits % 10, digits // 10
    text += 8
    if at != stop:
        text[0], text[1] = c'T', c'0'
        text += 2 if at[2] == c':' else 1
        at += 1
    memcpy(text, at, stop - at + 1)
    return text + (stop - at)
