import numpy as np
from numpy.typing import NDArray

from thsub_engine._core.pipeline.pipeline import Pipeline
from thsub_engine._core.table.table import Table

def note_families(pipeline: Pipeline, batch: Table) -> None: ...
def matching_positions(pipeline: Pipeline, batch: Table) -> NDArray[np.int64]: ...
