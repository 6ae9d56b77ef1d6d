from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import disjoint_base

_Number: TypeAlias = float | np.integer[Any] | np.floating[Any]

@disjoint_base
class IntervalIndex:
    @overload
    def add(self, low: _Number, high: _Number) -> int: ...  # type: ignore[overload-overlap]
    @overload
    def add(self, low: ArrayLike, high: ArrayLike) -> NDArray[np.int64]: ...
    def remove(self, ids: SupportsIndex | Iterable[SupportsIndex]) -> None: ...
    def stab(self, values: ArrayLike | Iterable[float | None]) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def check(self) -> None: ...
