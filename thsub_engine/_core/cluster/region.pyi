from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Floats: TypeAlias = NDArray[np.float64]

RELATIVE_MARGIN: float
ABSOLUTE_MARGIN: float

@final
class Region:
    def __init__(self, normals: _Floats, levels: _Floats, low: _Floats, high: _Floats) -> None: ...
    def ceiling(self, weights: _Floats) -> float: ...
    def tight(self, weights: _Floats) -> list[int]: ...
