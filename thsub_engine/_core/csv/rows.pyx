"""Splits delimited text for the command line, as `csv.reader(skipinitialspace=True)` does, into only some columns."""

import numpy as np

cimport cython
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t
from libc.string cimport memcmp
from libcpp.string cimport string
from libcpp.vector cimport vector

from thsub_engine._core.csv.cells cimport TextCells, is_space


cdef struct Row:
    const char* start
    const char* stop  # at its line feed
    int64_t line  # counted from 0
    Py_ssize_t cells
    Py_ssize_t last_filled  # the last cell that is not blank, or -1
    bint has_breaks  # in a quoted cell
    bint has_loose_quote  # text follows a closing quote


@cython.final
cdef class TextRows:
    """The whole rows in UTF-8 text with line feeds.

    Blank rows and copies of the header are dropped. A row is odd if it does not have `width` cells, if any after the
    first `named` is filled, or if a stray quote has made it of several lines.
    """

    cdef readonly dict cells  # for each chosen column's position, its cells in the good rows
    cdef readonly list odd  # (line, text, whether a stray quote is the cause)
    cdef readonly int64_t lines  # how many the whole rows take
    cdef readonly bytes rest  # an unfinished row
    cdef bytes data
    cdef char separator
    cdef list targets  # for each column, its cells or None
    cdef string unquoted
    cdef vector[Row] rows

    def __cinit__(self, bytes data not None, str separator not None, bytes header not None, width, named, chosen):
        cdef const char* start = data
        cdef const char* stop = start + data.rfind(b"\n") + 1
        cdef Py_ssize_t cells = width, filled = named, header_size = len(header)
        cdef Row row
        cdef bint is_header, is_stray
        self.data, self.separator, self.odd = data, <char>ord(separator), []
        self.cells = {at: TextCells() for at in chosen}
        self.targets = [self.cells.get(at) for at in range(cells)]
        while start < stop:
            row.start, row.line = start, self.lines
            if not self.scan(&row, stop):
                self.lines = row.line
                self.take_back()
                break
            start = row.stop + 1
            is_header = row.stop - row.start == header_size and memcmp(row.start, <char*>header, header_size) == 0
            is_stray = row.has_breaks and row.has_loose_quote
            if row.last_filled < 0 or is_header:
                self.take_back()
            elif row.cells != cells or row.last_filled >= filled or is_stray:
                self.take_back()
                self.odd.append((row.line, text_of(&row), is_stray))
            else:
                self.rows.push_back(row)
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

    def places(self):
        """Each good row's first line."""
        places = np.empty(self.rows.size(), dtype=np.int64)
        cdef int64_t[::1] lines = places
        cdef size_t at
        for at in range(self.rows.size()):
            lines[at] = self.rows[at].line
        return places

    cdef void take_back(self) noexcept:
        for target in self.targets:
            if target is not None:
                (<TextCells>target).keep(self.rows.size())

    cdef int scan(self, Row* row, const char* stop) except -1:
        """Whether the row ends before `stop`. A line feed comes just before that, and ends every loop here."""
        cdef const char* at = row.start
        cdef const char* start
        cdef char separator = self.separator
        row.cells, row.last_filled, row.has_breaks, row.has_loose_quote = 0, -1, False, False
        while True:
            while at[0] == c' ':
                at += 1
            if at[0] == c'"':
                at = self.unquote(row, at + 1, stop)
                if at == NULL:
                    return False
                self.add(row, self.unquoted.data(), self.unquoted.data() + self.unquoted.size())
            else:
                start = at
                while at[0] != separator and at[0] != c'\n':
                    at += 1
                self.add(row, start, at)
            if at[0] == c'\n':
                row.stop = at
                self.lines += 1
                return True
            at += 1

    cdef const char* unquote(self, Row* row, const char* at, const char* stop) except? NULL:
        """Reads from after an opening quote to the cell's end, which it returns; or NULL if that is not in the text."""
        cdef const char* start = at
        self.unquoted.clear()
        while at[0] != c'"' or at[1] == c'"':
            if at[0] == c'"':
                at += 1
                self.unquoted.append(start, <size_t>(at - start))
                start = at + 1
            elif at[0] == c'\n':
                row.has_breaks = True
                self.lines += 1
                if at + 1 == stop:
                    return NULL
            at += 1
        self.unquoted.append(start, <size_t>(at - start))
        at += 1
        while at[0] != self.separator and at[0] != c'\n':
            row.has_loose_quote |= not is_space(at[0])
            self.unquoted.push_back(at[0])
            at += 1
        return at

    cdef inline int add(self, Row* row, const char* start, const char* stop) except -1:
        while start < stop and is_space(start[0]):
            start += 1
        if start < stop:
            row.last_filled = row.cells
        if row.cells < len(self.targets) and self.targets[row.cells] is not None:
            (<TextCells>self.targets[row.cells]).append(start, stop)
        row.cells += 1
        return 0


cdef str text_of(const Row* row):
    return PyUnicode_DecodeUTF8(row.start, row.stop - row.start, "replace")
