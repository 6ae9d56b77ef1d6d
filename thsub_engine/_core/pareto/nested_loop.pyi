from typing import Self, final

import numpy as np
from numpy.typing import NDArray

@final
class PairTable:
    def __new__(
        cls,
        objects: NDArray[np.float64],
        first: NDArray[np.int64],
        second: NDArray[np.int64],
        relations: NDArray[np.int8],
    ) -> Self: ...
    def identify(self, points: NDArray[np.float64]) -> NDArray[np.int32]: ...

@final
class NestedLoop:
    def __new__(
        cls,
        points: NDArray[np.float64],
        table: PairTable | None,
        numbers: NDArray[np.int32] | None,
        log_room: int | None,
    ) -> Self: ...
    @property
    def compared(self) -> int: ...
    @property
    def recalled(self) -> int: ...
    def run(self) -> NDArray[np.intp]: ...
    def log(self) -> NDArray[np.int32]: ...
