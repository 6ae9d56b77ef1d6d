from typing import Any

import numpy as np
from numpy.typing import NDArray

def texts_of(chunked: Any, positions: NDArray[np.int64] | None = None) -> list[str | None]: ...
