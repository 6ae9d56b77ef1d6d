from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Typed:
    def __init__(
        self, values: NDArray[Any], nulls: NDArray[np.bool_] | None = None, zone: str | None = None
    ) -> None: ...
    @property
    def values(self) -> NDArray[Any]: ...
    @property
    def nulls(self) -> NDArray[np.bool_] | None: ...
    @property
    def zone(self) -> str | None: ...

def is_known_zone(zone: str, unit: str) -> bool: ...
