from typing import final

import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.table.table import Table

@final
class RowCopier:
    def __init__(self, pipeline: Pipeline) -> None: ...
    @property
    def is_complete(self) -> bool: ...
    def copy_piece(
        self, most: int
    ) -> tuple[NDArray[np.int32], NDArray[np.int32], Table, NDArray[np.int64], NDArray[np.uint8]]: ...
