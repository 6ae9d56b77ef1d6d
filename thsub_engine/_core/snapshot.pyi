from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.table.table import Table

def take(
    pipeline: Pipeline, with_rows: bool = True
) -> tuple[Table, NDArray[np.int64], NDArray[np.uint8], dict[str, Any]]: ...
def copy_rows(pipeline: Pipeline, chosen: NDArray[np.int32]) -> tuple[Table, NDArray[np.int64], NDArray[np.uint8]]: ...
def restore(
    pipeline: Pipeline, rows: Table, tie_breaks: NDArray[np.int64], flags: NDArray[np.uint8], facts: Mapping[str, Any]
) -> None: ...
def restore_counts(pipeline: Pipeline, facts: Mapping[str, Any]) -> None: ...
