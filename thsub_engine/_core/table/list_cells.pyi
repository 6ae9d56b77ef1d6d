from typing import Any

import numpy as np
from numpy.typing import NDArray

def split_lists(elements: list[Any], lengths: NDArray[np.int64]) -> list[list[Any] | None]: ...
