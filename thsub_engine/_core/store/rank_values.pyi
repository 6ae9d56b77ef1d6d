from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.table.table import Table

def points_of(rows: Table, columns: Sequence[str]) -> NDArray[np.float64]: ...
def check_ranked(rows: Table, columns: Container[str], families: dict[str, int]) -> None: ...
def rank_values(rows: Table, name: str) -> NDArray[np.float64]: ...
