from collections.abc import Iterable
from enum import IntEnum
from typing import Self, final

import numpy as np
from numpy.typing import NDArray

FIRST_YEAR: int
LAST_YEAR: int

class Shape(IntEnum):
    OTHER = 0
    UNMARKED = 1
    ZONED = 2
    POINT = 3
    COMMA = 4
    POINT_OR_THOUSANDS = 5
    COMMA_OR_THOUSANDS = 6

@final
class TextCells:
    def __new__(cls, texts: Iterable[str] = ()) -> Self: ...
    def __len__(self) -> int: ...
    def __getitem__(self, at: int, /) -> str: ...
    def texts(self) -> NDArray[np.object_]: ...
    def is_ascii(self) -> bool: ...
    def among(self, words: Iterable[str]) -> NDArray[np.bool_]: ...
    def numbers(self) -> tuple[NDArray[np.float64], NDArray[np.uint8]]: ...
    def integers(self) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
    def dates(self, order: str | None = None) -> tuple[NDArray[np.int64], NDArray[np.uint8]]: ...
