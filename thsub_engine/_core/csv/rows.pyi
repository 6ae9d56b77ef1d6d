from collections.abc import Iterable
from enum import IntEnum
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.csv.cells import TextCells

class RowProblem(IntEnum):
    NO_PROBLEM = 0
    EXTRA_CELL = 1
    NOT_A_ROW = 2
    STRAY_QUOTE = 3
    AMBIGUOUS_QUOTES = 4
    BACKSLASH_QUOTE = 5

@final
class Splitter:
    def __new__(cls, separator: str, quoting: str | None) -> Self: ...
    def first_row(self, text: str) -> tuple[str, list[str]] | None: ...
    def columns(self, records: Iterable[str], width: int) -> list[list[str]]: ...

@final
class TextRows:
    def __new__(
        cls, data: bytes, splitter: Splitter, header: bytes, width: int, named: int, chosen: Iterable[int]
    ) -> Self: ...
    @property
    def cells(self) -> dict[int, TextCells]: ...
    @property
    def bad(self) -> list[tuple[int, str, RowProblem]]: ...
    @property
    def padded(self) -> list[int]: ...
    @property
    def lines(self) -> int: ...
    @property
    def rest(self) -> bytes: ...
    def records(self) -> NDArray[np.object_]: ...
    def last_record(self) -> str: ...
    def first_lines(self) -> NDArray[np.int64]: ...
