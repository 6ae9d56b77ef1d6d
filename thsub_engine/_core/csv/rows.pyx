"""Splits delimited text into rows, and keeps the cells of chosen columns.

A cell is quoted if it starts with a quote, after any spaces, and it then runs to the closing quote. If more text
follows that, as in `"Blue" Harbour`, the quotes are part of the text. White space around a cell is dropped.
"""

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t
from libc.string cimport memcmp
from libcpp.string cimport string
from libcpp.vector cimport vector

from thsub_engine._core.csv.cells cimport TextCells, is_space

cdef extern from "<cctype>":
    bint isalnum(int letter)


# Why a row is not among the good ones.
cpdef enum RowProblem:
    NO_PROBLEM
    EXTRA_CELL
    NOT_A_ROW           # one cell where there should be more, which is only punctuation or holds another separator
    STRAY_QUOTE         # an opening quote takes in later lines, up to a quote in the middle of a cell
    AMBIGUOUS_QUOTES    # without quoting, the text would split into other cells or rows
    BACKSLASH_QUOTE     # a quoted cell seems to hold \"


cdef struct RowSpan:
    const char* start
    const char* stop        # at its line feed
    int64_t line            # its first, counted from 0
    int64_t breaks          # line feeds in its quoted cells
    Py_ssize_t cells
    Py_ssize_t last_filled  # the last cell that is not blank, or -1
    bint quotes_separator   # a quoted cell holds the separator
    bint has_loose_quote    # text follows a closing quote
    bint has_backslash      # and a backslash comes before that quote


@cython.final
cdef class Splitter:
    """Splits text at one separator. `quoting` is the value of `--quoting`, or None if that was not given."""

    cdef char separator
    cdef bint has_quotes, has_escapes, quoting_is_given
    cdef string unquoted  # the text of the last quoted cell

    def __cinit__(self, str separator not None, quoting):
        self.separator, self.quoting_is_given = <char>ord(separator), quoting is not None
        self.has_quotes, self.has_escapes = quoting != "none", quoting == "backslash"

    def first_row(self, str text not None):
        """The first row's text and its cells, or None if a quote in it is never closed."""
        cdef bytes data = f"{text}\n".encode(errors="backslashreplace")
        cdef TextCells cells = TextCells()
        cdef RowSpan row
        if not self.scan(&row, data, <const char*>data + len(data), [cells] * (text.count(chr(self.separator)) + 1)):
            return None
        return text_of(&row), cells.texts().tolist()

    def columns(self, records, Py_ssize_t width):
        """Split the texts of single rows into `width` lists of cells."""
        cdef list columns = [TextCells() for _ in range(width)]
        cdef bytes data
        cdef RowSpan row
        for at, record in enumerate(records):
            data = f"{record}\n".encode()
            self.scan(&row, data, <const char*>data + len(data), columns)
            resize_all(columns, at + 1)
        return [cells.texts().tolist() for cells in columns]

    cdef int scan(self, RowSpan* row, const char* at, const char* stop, list targets) except -1:
        """Append a row's cells to those `targets` that are not None, and return whether it ends before `stop`.

        A line feed comes just before `stop`, and ends every loop here.
        """
        cdef const char* start
        cdef const char* closing
        cdef char separator = self.separator
        row[0] = RowSpan(at, NULL, 0, 0, 0, -1, False, False, False)
        while True:
            while at[0] == c' ':
                at += 1
            start = at
            closing = NULL
            if at[0] == c'"' and self.has_quotes:
                closing = self.unquote(row, at + 1, stop)
                if closing == NULL:
                    return False
                at = closing + 1
                while is_space(at[0]) and at[0] != separator and at[0] != c'\n':
                    at += 1
                if at[0] != separator and at[0] != c'\n':
                    row.has_loose_quote = True
                    row.has_backslash |= (closing - 1)[0] == c'\\'
                    closing = NULL
            while at[0] != separator and at[0] != c'\n':
                at += 1
            if closing == NULL:
                add_cell(row, start, at, targets)
            else:
                add_cell(row, self.unquoted.data(), self.unquoted.data() + self.unquoted.size(), targets)
            if at[0] == c'\n':
                row.stop = at
                return True
            at += 1

    cdef const char* unquote(self, RowSpan* row, const char* at, const char* stop) except? NULL:
        """Fill `unquoted` with the text after an opening quote. Return the closing quote, or NULL if there is none."""
        cdef const char* start = at
        self.unquoted.clear()
        while at[0] != c'"' or at[1] == c'"':
            if at[0] == c'"' or (at[0] == c'\\' and self.has_escapes and (at[1] == c'"' or at[1] == c'\\')):
                self.unquoted.append(start, <size_t>(at - start))
                at += 1
                start = at
            elif at + 1 == stop:
                return NULL
            row.breaks += at[0] == c'\n'
            row.quotes_separator |= at[0] == self.separator
            at += 1
        self.unquoted.append(start, <size_t>(at - start))
        return at

    cdef RowProblem problem(self, const RowSpan* row, Py_ssize_t width, Py_ssize_t named) noexcept:
        if row.has_backslash and not self.quoting_is_given:
            return BACKSLASH_QUOTE
        if row.breaks and row.has_loose_quote:
            return STRAY_QUOTE
        # Text with tabs or bars is often written with no quoting, so there a leading quote may be just a character.
        if (self.separator == c'\t' or self.separator == c'|') and not self.quoting_is_given:
            if (row.breaks and width == 1) or (row.quotes_separator and (row.breaks or row.cells < width)):
                return AMBIGUOUS_QUOTES
        if row.cells == 1 < named and not is_plain_text(row):
            return NOT_A_ROW
        return EXTRA_CELL if row.cells > width or row.last_filled >= named else NO_PROBLEM


@cython.final
cdef class TextRows:
    """The whole rows in UTF-8 text with line feeds, without blank rows and copies of the header.

    The header has `width` cells, of which the first `named` have names. A row with fewer cells gets empty ones.
    """

    cdef readonly dict cells    # for each chosen column's position, its cells in the good rows
    cdef readonly list bad      # the line, text and RowProblem of each other row
    cdef readonly list padded   # the line of each good row that lacks a named cell
    cdef readonly int64_t lines  # how many the whole rows take
    cdef readonly bytes rest    # an unfinished row
    cdef bytes data             # keeps alive what `rows` point into
    cdef vector[RowSpan] rows   # the good ones

    def __cinit__(
        self, bytes data not None, Splitter splitter not None, bytes header not None, Py_ssize_t width,
        Py_ssize_t named, chosen,
    ):
        cdef const char* start = data
        cdef const char* stop = start + data.rfind(b"\n") + 1
        cdef RowSpan row
        cdef RowProblem problem
        self.data, self.bad, self.padded = data, [], []
        self.cells = {at: TextCells() for at in chosen}
        cdef list targets = [self.cells.get(at) for at in range(width)]
        while start < stop and splitter.scan(&row, start, stop, targets):
            start, row.line = row.stop + 1, self.lines
            self.lines += 1 + row.breaks
            if row.last_filled >= 0 and not has_text(&row, header):
                problem = splitter.problem(&row, width, named)
                if problem:
                    self.bad.append((row.line, text_of(&row), problem))
                else:
                    self.rows.push_back(row)
                    if row.cells >= named:
                        continue
                    self.padded.append(row.line)
            resize_all(targets, self.rows.size())
        resize_all(targets, self.rows.size())
        self.rest = data[start - <const char*>data:]

    def records(self):
        """Each good row's text, as an array of objects."""
        records = np.empty(self.rows.size(), dtype=object)
        cdef object[::1] items = records
        cdef size_t at
        for at in range(self.rows.size()):
            items[at] = text_of(&self.rows[at])
        return records

    def last_record(self):
        return text_of(&self.rows.back()) if self.rows.size() else ""

    def first_lines(self):
        """The line on which each good row starts."""
        lines = np.empty(self.rows.size(), dtype=np.int64)
        cdef int64_t[::1] items = lines
        cdef size_t at
        for at in range(self.rows.size()):
            items[at] = self.rows[at].line
        return lines


cdef inline int add_cell(RowSpan* row, const char* start, const char* stop, list targets) except -1:
    while start < stop and is_space(start[0]):
        start += 1
    if start < stop:
        row.last_filled = row.cells
    if row.cells < len(targets) and targets[row.cells] is not None:
        (<TextCells>targets[row.cells]).append(start, stop)
    row.cells += 1
    return 0


cdef int resize_all(list targets, size_t count) except -1:
    for target in targets:
        if target is not None:
            (<TextCells>target).resize(count)
    return 0


cdef bint is_plain_text(const RowSpan* row) noexcept:
    """Whether a row has a letter or a digit, and none of the usual separators outside quotes."""
    cdef bint has_word = False
    cdef unsigned char letter
    for letter in row.start[:row.stop - row.start]:
        if letter in b",;\t|" and row.start[0] != c'"':
            return False
        has_word = has_word or letter > 127 or isalnum(letter)
    return has_word


cdef inline bint has_text(const RowSpan* row, bytes text) noexcept:
    return row.stop - row.start == len(text) and memcmp(row.start, <char*>text, len(text)) == 0


cdef str text_of(const RowSpan* row):
    return PyUnicode_DecodeUTF8(row.start, row.stop - row.start, "replace")
